"""Text with a tag for each token: BIO columns, and `word=TAG` lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from absa_fl.data.annotated import AnnotatedText
from absa_fl.data.formats.fields import FieldReader
from absa_fl.data.formats.passage import Passage
from absa_fl.data.formats.tags import is_tag, tagged_mentions
from absa_fl.data.labels import is_polarity, split_label
from absa_fl.data.rows import TOO_LONG, check_length, is_too_long

_DIVIDER = "####"
_COMMENTS = ("-DOCSTART-", "# ")
_CERTAIN_TAG = re.compile(r"[OB]|[BIEST][-_]\S+")  # "I" and "o" are words too.
_MOST_COLUMNS = 8


class _Block(NamedTuple):
    lines: Sequence[int]
    tokens: Sequence[str]
    tags: Sequence[str]  # It is empty if no column holds a tag for every token.
    labels: Sequence[str]  # It is empty if the tags hold the polarities.


def is_bio(lines: Sequence[str]) -> bool:
    """Say whether most lines have one number of cells, with a tag after their token."""
    rows = [line.split(maxsplit=_MOST_COLUMNS) for line in lines]
    widths = Counter(len(row) for row in rows if any(map(_CERTAIN_TAG.fullmatch, row[1:])))
    return any(width <= _MOST_COLUMNS and 2 * count > len(rows) for width, count in widths.items())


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
            one
            for block in blocks
            for one in tagged_mentions(block.lines, block.tags, passage, block.labels)
        ]
        labelled = {one.start for one in mentions if one.label}
        unlabelled = {one.start: one for one in reversed(mentions) if one.start not in labelled}
        kept = [one for one in mentions if one.label or unlabelled.get(one.start) is one]
        if tagged := [block for block in blocks if block.tags]:
            yield AnnotatedText(tagged[0].lines[0], passage.text, kept)
        for block in blocks:
            if not block.tags:
                yield AnnotatedText(block.lines[0], fault="text with a token that has no tag")


def _word_tags(part: str) -> list[tuple[str, str]]:
    pairs = [pair.rpartition("=") for pair in part.split()]
    valid = all(equals and is_tag(tag) for _, equals, tag in pairs)
    return [(word, tag) for word, _, tag in pairs] if valid else []


def _blocks(lines: Iterable[str]) -> Iterator[_Block]:
    for filled, group in groupby(enumerate(lines, start=1), key=lambda item: bool(item[1].strip())):
        rows: dict[int, list[str]] = {}
        for number, line in group if filled else ():
            if rows or not line.startswith(_COMMENTS) or (line[0] == "#" and is_bio([line])):
                rows[number] = line.split()
        if rows:
            yield _block(rows)


def _block(rows: dict[int, list[str]]) -> _Block:
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    # A line that is one cell short and opens with a tag had a space for its token.
    rows = {n: row for n, row in rows.items() if len(row) != width - 1 or not is_tag(row[0])}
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
