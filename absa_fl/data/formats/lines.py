"""Reads the line formats of research data sets.

marks in the text     the three-line `$T$` format, and PyABSA's lines
tuples after it       ASTE, DMASTE, M-ABSA and ACOS
a tag for each token  BIO columns, and `word=TAG` lines
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from absa_fl.data.formats.fields import FieldReader
from absa_fl.data.formats.literal import parse_literal
from absa_fl.data.formats.nested import (
    BROKEN_LIST,
    has_offsets,
    is_tag,
    nested_mentions,
    tagged_mentions,
)
from absa_fl.data.formats.passage import Passage, at_words, detokenize, is_tokenised
from absa_fl.data.labels import is_polarity, split_label
from absa_fl.data.rows import (
    TOO_LONG,
    AnnotatedText,
    Annotation,
    check_length,
    is_too_long,
    merge_tuples,
    numbered_lines,
)

PLACEHOLDER = re.compile(r"\$T\$", re.IGNORECASE)
ASPECT_MARK = re.compile(r"\[(?:[BE]-)?ASP\]", re.IGNORECASE)

_LABEL_MARK = re.compile(r"\$LABEL\$|!sent!", re.IGNORECASE)
_STAND_IN = "\0"  # No text file contains it, and no detokenising rule touches it.

_DIVIDER = "####"
_COMMENTS = ("-DOCSTART-", "# ")
_CERTAIN_TAG = re.compile(r"[OB]|[BIEST][-_]\S+")  # "I" and "o" are words too.
_MOST_COLUMNS = 8

_LIST = re.compile(r"####\s*(?=\[\s*[\[\](])")
_INDEX_TUPLE = re.compile(r"\[\s*[\[(]\s*\[")
_WORD_RANGE = r"(-?\d{1,9}),(-?\d{1,9})"
_QUAD = re.compile(rf"{_WORD_RANGE}\s+(\S+)\s+(\S+)\s+{_WORD_RANGE}")
_QUOTED = re.compile(r'"(?! ).*(?<! )"')


def three_line_texts(lines: Iterable[str]) -> Iterator[AnnotatedText]:
    """Read examples of three lines: the sentence with `$T$`, the aspect, the polarity.

    Each `$T$` line starts an example, so a missing or extra line costs one example and not all
    those after it.
    """
    group: list[tuple[int, str]] = []
    for line_number, line in numbered_lines(lines):
        if group and (len(group) == 3 or PLACEHOLDER.search(line)):
            yield _three_line_text(group)
            group = []
        group.append((line_number, line))
    if group:
        yield _three_line_text(group)


def pyabsa_texts(lines: Iterable[str]) -> Iterator[AnnotatedText]:
    """Read `The [B-ASP]soup[E-ASP] was hot $LABEL$ Positive`, with a label for each mark.

    One label for several marks of one term is one example, which points to the first.
    """
    for line_number, line in numbered_lines(lines):
        if is_too_long(line):  # Before any slow pattern meets it.
            yield AnnotatedText(line_number, fault=TOO_LONG)
            continue
        sentence, *tail = _LABEL_MARK.split(line, maxsplit=1)
        parts = ASPECT_MARK.split(sentence)
        if len(parts) % 2 == 0:
            yield AnnotatedText(line_number, fault="aspect mark without its pair")
            continue
        if len(parts) == 1:
            yield AnnotatedText(line_number, sentence, [Annotation(line_number)])
        places, labels = range(1, len(parts), 2), tail[0].split(",") if tail else []
        if len(labels) == 1 == len({parts[place].strip().casefold() for place in places}):
            places = places[:1]
        elif len(labels) != len(places):
            labels = [""] * len(places)
        for place, label in zip(places, labels, strict=True):
            term = parts[place].strip()
            marked = [*parts[:place], parts[place].replace(term, _STAND_IN, 1), *parts[place + 1 :]]
            yield _with_aspect(line_number, "".join(marked), term, label)


def is_tuple_line(line: str) -> bool:
    return bool(_LIST.search(line))


def tuple_text(line: int, written: str, fields: FieldReader) -> AnnotatedText:
    """Read `Hot soup .####[([1], [0], 'POS')]`, or tuples of terms. A domain may follow."""
    if written.startswith('"') and written.endswith(']"'):  # As a spreadsheet saves it.
        written = written[1:-1].replace('""', '"')
    file, (text, *tail) = fields.columns.file, _LIST.split(written, maxsplit=1)
    if not tail:
        return AnnotatedText(line, fault="line without #### and a list")
    check_length(f"{file}: line {line}", text)
    tuples = parse_literal(tail[0][: tail[0].rfind("]") + 1], file, line)
    if has_offsets(tuples):
        passage = Passage(text)
    elif _INDEX_TUPLE.match(tail[0]) or is_tokenised(text):
        passage = Passage.of_tokens(text.split())
    else:
        passage = Passage(text.lstrip())
    broken = [Annotation(line, fault=BROKEN_LIST)]
    mentions = broken if tuples is None else nested_mentions(line, tuples, passage, fields)
    return AnnotatedText(line, passage.text, mentions)


def is_acos_line(line: str) -> bool:
    return any(map(_QUAD.fullmatch, _acos_cells(line)[1:]))


def acos_text(line: int, written: str, fields: FieldReader) -> AnnotatedText:
    """Read a text, and after each tab a quad such as `1,2 FOOD#QUALITY 2 0,1`.

    A range of words leaves out its end, and -1,-1 is an implicit aspect or opinion.
    """
    columns, (text, *cells) = fields.columns, _acos_cells(written)
    if not any(cells) or _QUAD.fullmatch(text):
        return AnnotatedText(line, fault="line without a text and a quad")
    check_length(f"{columns.file}: line {line}", text)
    passage, mentions = Passage.of_tokens(text.split()), []
    for quad in map(_QUAD.fullmatch, filter(None, cells)):
        if not quad:
            mentions.append(Annotation(line, fault="quad that does not parse"))
            continue
        first, stop, category, label, opinion_first, opinion_stop = quad.groups()
        words = (int(first), int(stop)), (int(opinion_first), int(opinion_stop))
        label = fields.acos_label(line, label)
        mention = at_words(Annotation(line, label=label, categories=(category,)), passage, *words)
        mentions.append(mention.by_category() if columns.by_category else mention)
    return AnnotatedText(line, passage.text, merge_tuples(mentions))


def is_bio(lines: Sequence[str]) -> bool:
    """Return whether most lines have one number of cells, with a tag after their token."""
    rows = [line.split(maxsplit=_MOST_COLUMNS) for line in lines]
    widths = Counter(len(row) for row in rows if any(map(_CERTAIN_TAG.fullmatch, row[1:])))
    return any(width <= _MOST_COLUMNS and 2 * count > len(rows) for width, count in widths.items())


def bio_texts(lines: Iterable[str]) -> Iterator[AnnotatedText]:
    """Read a token a line, as in `soup B-ASP Positive` or `soup B-POS`, and a text a block.

    PyABSA repeats a text for each aspect, and labels one aspect each time. That is one text.
    """
    for tokens, repeats in groupby(_blocks(lines), key=lambda block: block.tokens):
        if is_too_long("".join(tokens)):
            yield AnnotatedText(next(repeats).lines[0], fault=TOO_LONG)
            continue
        blocks, passage = list(repeats), Passage.of_tokens(tokens)
        mentions = [
            mention
            for block in blocks
            for mention in tagged_mentions(block.lines, block.tags, passage, block.labels)
        ]
        # An aspect that no block labels is kept once.
        labelled = {mention.start for mention in mentions if mention.label}
        first = {mention.start: mention for mention in reversed(mentions)}
        kept = [
            mention
            for mention in mentions
            if mention.label or (mention.start not in labelled and first[mention.start] is mention)
        ]
        if tagged := [block for block in blocks if block.tags]:
            yield AnnotatedText(tagged[0].lines[0], passage.text, kept)
        for block in blocks:
            if not block.tags:
                yield AnnotatedText(block.lines[0], fault="text with a token that has no tag")


def is_word_tag_line(line: str) -> bool:
    return _DIVIDER in line and bool(_word_tags(line.split(_DIVIDER)[-1]))


def word_tag_text(line: int, written: str, fields: FieldReader) -> AnnotatedText:
    """Read `Hot soup.####Hot=O soup=T-POS .=O`. A third part may tag the opinions."""
    text, *parts = written.split(_DIVIDER)
    if not parts or not (pairs := _word_tags(parts[0])):
        return AnnotatedText(line, fault="line without word=TAG pairs")
    tokens, tags = zip(*pairs, strict=True)
    check_length(f"{fields.columns.file}: line {line}", text, "".join(tokens))
    passage = Passage.of_tokens(tokens, "" if text.split() == list(tokens) else text)
    opinion_tags = [tag for _, tag in _word_tags(parts[1])] if parts[1:] else []
    mentions = tagged_mentions(line, tags, passage, opinion_tags=opinion_tags)
    return AnnotatedText(line, passage.text, mentions)


def _three_line_text(group: list[tuple[int, str]]) -> AnnotatedText:
    sentence, aspect, label = [*(line for _, line in group), "", ""][:3]
    if is_too_long(sentence, aspect):
        return AnnotatedText(group[0][0], fault=TOO_LONG)
    if not PLACEHOLDER.search(sentence):
        return AnnotatedText(group[0][0], fault="sentence without $T$")
    return _with_aspect(group[0][0], PLACEHOLDER.sub(_STAND_IN, sentence), aspect, label)


def _with_aspect(line: int, sentence: str, aspect: str, label: str) -> AnnotatedText:
    """Put the aspect in the place of every mark. The mention points to the first."""
    aspect, marked = detokenize(aspect), detokenize(sentence)
    mention = Annotation(line, aspect, label, str(marked.index(_STAND_IN)))
    return AnnotatedText(line, marked.replace(_STAND_IN, aspect), [mention])


def _acos_cells(line: str) -> list[str]:
    """Split a line at its tabs, and drop a spreadsheet's quotes. A text's own are spaced tokens."""
    cells = [cell.strip() for cell in line.split("\t")]
    return [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]


def _word_tags(part: str) -> list[tuple[str, str]]:
    pairs = [pair.rpartition("=") for pair in part.split()]
    valid = all(equals and is_tag(tag) for _, equals, tag in pairs)
    return [(word, tag) for word, _, tag in pairs] if valid else []


class _Block(NamedTuple):
    lines: Sequence[int]
    tokens: Sequence[str]
    tags: Sequence[str]  # It is empty if no column holds a tag for every token.
    labels: Sequence[str]  # It is empty if the tags hold the polarities.


def _blocks(lines: Iterable[str]) -> Iterator[_Block]:
    for filled, group in groupby(enumerate(lines, start=1), key=lambda item: bool(item[1].strip())):
        rows: dict[int, list[str]] = {}
        for line_number, line in group if filled else ():
            if rows or not line.startswith(_COMMENTS) or (line[0] == "#" and is_bio([line])):
                rows[line_number] = line.split()
        if rows:
            yield _block(rows)


def _block(rows: dict[int, list[str]]) -> _Block:
    """Find the tags and labels among the columns of one text. `rows` has its cells by line."""
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    # A line that is one cell short and opens with a tag had a space for its token.
    rows = {line: row for line, row in rows.items() if len(row) != width - 1 or not is_tag(row[0])}
    tokens = [" ".join(row[: max(1, len(row) - width + 1)]) for row in rows.values()]
    columns = []
    if all(len(row) >= width for row in rows.values()):
        columns = [[row[index] for row in rows.values()] for index in range(1 - width, 0)]
    tagged = [index for index, column in enumerate(columns) if all(map(is_tag, column))]
    if not tagged:
        return _Block(list(rows), tokens, (), ())
    polar = [i for i in tagged if any(is_polarity(split_label(tag)[1]) for tag in columns[i])]
    index = (polar or tagged)[-1]
    labels = columns[index + 1] if not polar and index + 1 < len(columns) else []
    return _Block(list(rows), tokens, columns[index], labels)
