"""Reads one mention from named values: a table's row, an object, or an XML element's attributes."""

import re
from collections.abc import Sequence
from typing import Any

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import Columns, side_places
from absa_fl.data.formats.literal import is_list_of, unpacked
from absa_fl.data.formats.passage import Passage, at_offsets, at_token, join_tokens
from absa_fl.data.labels import ACOS_LABELS, LABELS_EXAMPLE, is_absent, is_polarity, split_label
from absa_fl.data.rows import (
    NO_VALUE,
    Annotation,
    OpinionWords,
    Record,
    cell,
    check_length,
    number,
    offsets,
)

_NO_PLACE = re.compile(r"\W*(?:-1\W*)*")  # Such as "-", "[]" or "-1,-1".
_VALENCE = re.compile(r"\d(?:\.\d+)?#\d(?:\.\d+)?")  # DimABSA's score, with the arousal after it.


class FieldReader:
    """Reads one mention from a record's values.

    With `by_offsets`, a mention without a term is the span between its start and its end.
    """

    def __init__(self, columns: Columns, by_offsets: bool = False) -> None:
        self.columns, self.labels, self._by_offsets = columns, columns.labels, by_offsets

    def mention(self, record: Record, passage: Passage) -> Annotation:
        """Return the mention that a record holds, placed in the text of `passage`."""
        line, names, values = record.line, record.names, record.values
        places = self.columns.choose(names).items()
        cells = {role: values[index] for role, index in places if index < len(values)}
        term, start, label = cells.get("aspect"), cells.get("start"), cells.get("label")
        if isinstance(term, dict):  # As in {"aspect": {"term": ..., "from": ...}, "label": ...}.
            fields = {name: value for name, value in record.fields().items() if value is not term}
            return self.inner_mention(Record.of(line, term | fields), passage)
        if (spans := _terms_with_places(term)) is not None:
            term, start = spans[0] if spans else ("", "")
        if is_span := is_pair(term):  # As in {"span": [4, 8]}.
            term, start = None, term
        beside = {kind: values[index] for kind, index in side_places(names) if index < len(values)}
        if isinstance(term, str) and "\\n" in term and term not in passage.text:
            term = term.replace("\\n", "\n")  # That is how Label Studio writes a line break.
        category = cells.get("category", beside.get("category"))
        listed = unpacked(category, self.columns.file, line)
        categories = (
            cell(name).strip() for name in (listed if isinstance(listed, list) else [category])
        )
        mention = Annotation(
            line,
            self.words(line, term),
            cell(label).partition("#")[0] if _VALENCE.fullmatch(cell(label)) else cell(label),
            ":".join(map(cell, start)) if isinstance(start, list) else cell(start),
            cell(cells.get("ordinal")),
            cell(cells.get("id")),
            tuple(filter(None, categories)),
            self._opinions(line, beside["opinion"]) if "opinion" in beside else (),
            record=record,
        )
        if self.columns.names_places:
            self._check_places(mention)
        if isinstance(label, list):
            mention = self.labelled(mention, label)
        if mention.aspect and not passage.tokens:
            return mention
        first, end = offsets(mention.start)
        end = offsets(cell(beside.get("end")))[0] if end is None else end
        if mention.aspect:
            # A span as long as its term counts characters, even beside a list of tokens.
            counts_characters = first is not None and end == first + len(mention.aspect) > first + 1
            return mention if counts_characters else at_token(mention, passage)
        if (self._by_offsets or is_span) and first is not None and end is not None:
            return self.labelled(at_offsets(mention, passage, first, end), [mention.label])
        return mention

    def inner_mention(self, record: Record, passage: Passage) -> Annotation:
        """Read an object that stands beside the review's text. Its own "text" is its term."""
        if "text" in record.names and "aspect" not in self.columns.roles(record.names):
            names = tuple("span" if name == "text" else name for name in record.names)
            record = record._replace(names=names)
        return self.mention(record, passage)

    def labelled(self, mention: Annotation, labels: Sequence[object]) -> Annotation:
        """Find the polarity among a span's labels, as in "FOOD#POSITIVE". The rest is category."""
        parts = [split_label(cell(label), self.labels) for label in labels]
        polar = dict.fromkeys(label for _, label in parts if is_polarity(label, self.labels))
        others = [category or label for category, label in parts if category or label not in polar]
        if not polar:
            return mention._replace(label=", ".join(others))
        label = ", ".join(polar)  # Two polarities make an unknown label.
        return mention._replace(label=label, categories=(*mention.categories, *others))

    def acos_label(self, line: int, label: str) -> str:
        """Read the 0, 1 or 2 that stands beside ranges such as "4,8", unless `--labels` does."""
        if number(label) is None or any(number(key) is not None for key in self.labels):
            return label
        if label not in ACOS_LABELS:
            raise AbsaError(
                f"{self.columns.file}: line {line} has a number as its label that ACOS does not "
                f"use. Give a mapping for each, as in --labels {LABELS_EXAMPLE}"
            )
        return ACOS_LABELS[label]

    def words(self, line: int, value: object) -> str:
        """Return a term that is given as a string or as a list of tokens."""
        if not isinstance(value, list):
            return cell(value)
        tokens = list(map(cell, value))
        check_length(f"{self.columns.file}: line {line}", "".join(tokens))
        return join_tokens(tokens)

    def _opinions(self, line: int, value: object) -> tuple[OpinionWords, ...]:
        if (spans := _terms_with_places(value)) is not None:
            return tuple(OpinionWords(words, offsets(place)[0]) for words, place in spans)
        words = self.words(line, value.get("term") if isinstance(value, dict) else value).strip()
        return () if words in NO_VALUE else (OpinionWords(words),)

    def _check_places(self, mention: Annotation) -> None:
        """Refuse a start or an ordinal that is no number, in a column that the user has named."""
        for role, value in (("start", mention.start), ("ordinal", mention.ordinal)):
            if role not in self.columns.named or offsets(value)[0] is not None:
                continue
            if not (is_absent(value) or number(value) or _NO_PLACE.fullmatch(value[:20])):
                error = AbsaError(
                    f"{self.columns.file}: line {mention.line} has no number in the column that "
                    f"--columns names as {role}. Write one, as in 4 or 4-7, or name another column."
                )
                error.add_note(f"It has {value[:30]!r}.")
                raise error


def is_pair(value: Any) -> bool:
    """Return whether a value is a start and an end."""
    return is_list_of(value, int) and len(value) == 2


def _terms_with_places(value: Any) -> list[tuple[str, str]] | None:
    """Read SemEval-2022's `[["soup"], ["4:8"]]`. Return None for a value of any other shape."""
    if not (is_list_of(value, list) and len(value) == 2 and len(value[0]) == len(value[1])):
        return None
    return [(cell(words), cell(place)) for words, place in zip(*value, strict=True)]
