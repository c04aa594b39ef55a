"""Text with the aspect marked in it: the three-line `$T$` format, and PyABSA's lines."""

import re
from collections.abc import Iterable, Iterator

from absa_fl.data.annotated import AnnotatedText, Annotation
from absa_fl.data.formats.treebank import detokenize
from absa_fl.data.rows import TOO_LONG, is_too_long, numbered_lines

PLACEHOLDER = re.compile(r"\$T\$", re.IGNORECASE)
ASPECT_MARK = re.compile(r"\[(?:[BE]-)?ASP\]", re.IGNORECASE)

_LABEL_MARK = re.compile(r"\$LABEL\$|!sent!", re.IGNORECASE)
_STAND_IN = "\0"  # No text file contains it, and no detokenising rule touches it.


def three_line_texts(lines: Iterable[str]) -> Iterator[AnnotatedText]:
    """Read examples of three lines: the sentence with `$T$`, the aspect, the polarity.

    Each `$T$` line starts an example, so a missing or extra line costs one example and not all
    those after it.
    """
    group: list[tuple[int, str]] = []
    for number, line in numbered_lines(lines):
        if group and (len(group) == 3 or PLACEHOLDER.search(line)):
            yield _three_lines(group)
            group = []
        group.append((number, line))
    if group:
        yield _three_lines(group)


def pyabsa_texts(lines: Iterable[str]) -> Iterator[AnnotatedText]:
    """Read `The [B-ASP]soup[E-ASP] was hot $LABEL$ Positive`, with a label for each mark.

    One label for several marks of one term is one example, which points to the first.
    """
    for number, line in numbered_lines(lines):
        if is_too_long(line):  # Before any slow pattern meets it.
            yield AnnotatedText(number, fault=TOO_LONG)
            continue
        sentence, *tail = _LABEL_MARK.split(line, maxsplit=1)
        parts = ASPECT_MARK.split(sentence)
        if len(parts) % 2 == 0:
            yield AnnotatedText(number, fault="aspect mark without its pair")
            continue
        if len(parts) == 1:
            yield AnnotatedText(number, sentence, [Annotation(number)])
        places, labels = range(1, len(parts), 2), tail[0].split(",") if tail else []
        if len(labels) == 1 == len({parts[place].strip().casefold() for place in places}):
            places = places[:1]
        elif len(labels) != len(places):
            labels = [""] * len(places)
        for place, label in zip(places, labels, strict=True):
            term = parts[place].strip()
            marked = [*parts[:place], parts[place].replace(term, _STAND_IN, 1), *parts[place + 1 :]]
            yield _filled(number, "".join(marked), term, label)


def _three_lines(group: list[tuple[int, str]]) -> AnnotatedText:
    sentence, aspect, label = [*(line for _, line in group), "", ""][:3]
    if is_too_long(sentence, aspect):
        return AnnotatedText(group[0][0], fault=TOO_LONG)
    if not PLACEHOLDER.search(sentence):
        return AnnotatedText(group[0][0], fault="sentence without $T$")
    return _filled(group[0][0], PLACEHOLDER.sub(_STAND_IN, sentence), aspect, label)


def _filled(line: int, sentence: str, aspect: str, label: str) -> AnnotatedText:
    """Put the aspect in the place of every mark. The mention points to the first."""
    aspect, marked = detokenize(aspect), detokenize(sentence)
    mention = Annotation(line, aspect, label, str(marked.index(_STAND_IN)))
    return AnnotatedText(line, marked.replace(_STAND_IN, aspect), [mention])
