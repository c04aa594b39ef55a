"""The one place where nested values become mentions, whatever file or cell held them.

All of these say that "soup" is positive:

    [{"term": "soup", "polarity": "positive"}]      {"term": ["soup"], "polarity": ["positive"]}
    [("soup", "FOOD#QUALITY", "positive")]          {"soup": "positive"}
    [[4, 8, "FOOD#POSITIVE"]]                       [([1], [3], "POS")]
    ["O", "B-POS", "O", "O"]
"""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise, zip_longest
from typing import Any

from absa_fl.data import aspects
from absa_fl.data.annotated import Annotation, Opinion, Record, merged
from absa_fl.data.columns import Columns, side_places, singular
from absa_fl.data.formats.passage import OUTSIDE, Passage, join_tokens
from absa_fl.data.formats.tags import is_tag, tagged_mention, tagged_spans
from absa_fl.data.labels import is_absent, is_polarity, split_label
from absa_fl.data.rows import NO_VALUE, cell, check_length, number, offsets
from absa_fl.errors import AbsaError

BROKEN_LIST = "list of aspects that does not parse"

_NO_ASPECT = {"noaspectterm", "noaspectcategory"}  # InstructABSA's files never leave a list empty.


class MentionReader:
    """With `by_offsets`, an object without a term is the span between its start and its end."""

    def __init__(
        self, columns: Columns, labels: Mapping[str, str], by_offsets: bool = False
    ) -> None:
        self._columns, self._labels, self._by_offsets = columns, labels, by_offsets

    def one(self, record: Record, passage: Passage) -> Annotation:
        """Read a mention from named values: a table's row, an object, or an XML element."""
        values, side = record.values, side_places(record.names)
        places = self._columns.choose(record.names).items()
        given = {role: values[index] for role, index in places if index < len(values)}
        term, start, label = given.get("aspect"), given.get("start"), given.get("label")
        if isinstance(term, dict):  # As in {"aspect": {"term": ..., "from": ...}, "label": ...}.
            fields = {name: value for name, value in record.fields().items() if value is not term}
            return self._object(Record.of(record.line, term | fields), passage)
        if is_span := is_pair(term):  # As in {"span": [4, 8]}.
            term, start = None, term
        mention = Annotation(
            record.line,
            self._words(record.line, term),
            cell(label),
            "-".join(map(cell, start)) if isinstance(start, list) else cell(start),
            cell(given.get("ordinal")),
            cell(given.get("id")),
            record=record,
        )
        if self._columns.names_places:
            self._check_places(mention)
        beside = {kind: values[index] for kind, index in side if index < len(values)}
        if category := cell(beside.get("category")).strip():
            mention = mention._replace(categories=(category,))
        if "opinion" in beside:
            mention = mention._replace(opinions=self._opinions(record.line, beside["opinion"]))
        if isinstance(label, list):
            mention = self._with_labels(mention, label)
        if mention.aspect:
            return _at_token(mention, passage) if passage.tokens else mention
        first, end = offsets(mention.start)
        end = offsets(cell(beside.get("end")))[0] if end is None else end
        if (self._by_offsets or is_span) and first is not None and end:
            return self._with_labels(_at_span(mention, passage, first, end), [mention.label])
        return mention

    def many(self, line: int, value: Any, passage: Passage) -> list[Annotation]:
        """Read the mentions in a list or a mapping."""
        if isinstance(value, dict):
            mentions = list(self._mapping(line, value, passage))
        elif value and len(value) == len(passage.tokens) and all(map(is_tag, value)):
            mentions = [tagged_mention(line, span, passage) for span in tagged_spans(value)]
        else:
            items = [value] if self._is_one_tuple(value) else value
            if not passage.tokens and any(map(_is_index_tuple, items)):
                passage = Passage.of_tokens(passage.text.split(), passage.text)
            mentions = [self._item(line, item, passage) for item in items]
        mentions = [one for one in mentions if one.aspect.strip().lower() not in _NO_ASPECT]
        if self._columns.by_category:
            mentions = [one if one.record else _as_category(one) for one in mentions]
        # Triplets and quads repeat an aspect for each opinion and category. Spans are one each.
        tuples = isinstance(value, list) and _are(value, list) and not any(map(_span_in, value))
        return merged(mentions) if tuples else mentions

    def _item(self, line: int, item: object, passage: Passage) -> Annotation:
        if isinstance(item, Record):  # It has a line of its own.
            return self.one(item, passage)
        if isinstance(item, dict):
            return self._object(Record.of(line, item), passage)
        if isinstance(item, list):
            return self._tuple(line, item, passage)
        term, _, label = cell(item).rpartition("#")  # doccano's classes, as in "FOOD#positive".
        if term and is_polarity(label):
            return Annotation(line, term, label, categories=(term,))
        return Annotation(line, cell(item))

    def _object(self, record: Record, passage: Passage) -> Annotation:
        if "text" in record.names and "aspect" not in self._columns.roles(record.names):
            # Beside the review's text, an aspect's own "text" is its term.
            record = record._replace(
                names=tuple("span" if n == "text" else n for n in record.names)
            )
        return self.one(record, passage)

    def _mapping(self, line: int, value: dict[str, Any], passage: Passage) -> Iterator[Annotation]:
        by_aspect = all(map(self._is_verdict, value.values()))
        if not by_aspect and self._columns.roles(list(map(singular, value))) & {"aspect", "label"}:
            if not _are(list(value.values()), list):
                yield self._item(line, value, passage)
                return
            lists = {singular(name): items for name, items in value.items()}
            if len(set(map(len, lists.values()))) > 1:
                yield Annotation(line, fault="lists of unequal length")
                return
            for values in zip_longest(*lists.values()):
                if any(map(cell, values)):
                    yield self._object(Record(line, tuple(lists), values), passage)
            return
        for key, held in value.items():
            name = cell(key)
            if isinstance(held, dict):
                one = self.one(Record.of(line, held), passage)
                yield one if one.aspect else one._replace(aspect=name, record=None)
            elif isinstance(held, list) and is_polarity(name):  # As in {"positive": ["soup"]}.
                yield from (self._item(line, one, passage)._replace(label=name) for one in held)
            else:
                labels = map(cell, held if isinstance(held, list) else [held])
                yield from (Annotation(line, name, one) for one in labels if not is_absent(one))

    def _tuple(self, line: int, items: list[Any], passage: Passage) -> Annotation:
        if _is_index_tuple(items):
            # ASTE lists every word's index, and DMASTE the first and the last.
            aspect, opinion = ((min(w), max(w) + 1) if w else (-1, 0) for w in items[:2])
            return word_mention(line, passage, aspect, opinion, cell(items[-1]))
        span = _span_in(items)
        rest = [item for item in items if not isinstance(item, list) or _are(item, str)]
        if span and span[0] in rest:
            del rest[rest.index(span[0]) : rest.index(span[0]) + 2]
        words = [self._words(line, item) for item in rest]
        if not words:
            return Annotation(line, fault=BROKEN_LIST)
        # An opinion word may be "positive" too, so the third place, the usual one, comes first.
        order = [*range(2, len(words)), *reversed(range(len(words))[:2])]
        polar = [index for index in order if is_polarity(words[index], self._labels)]
        label = words.pop(polar[0] if polar else -1) if span or len(words) > 1 else ""
        if span:
            mention = _at_span(Annotation(line), passage, *span)
            mention = self._with_labels(mention, [label])
            words = [word for word in words if word.strip() != mention.aspect]
        else:
            term = words.pop(int("#" in words[0] and len(words) > 1 and "#" not in words[1]))
            mention = Annotation(line, _spelt(term, passage), label)
        others = [word for word in words if word.strip() not in NO_VALUE]
        spelt = {word: _spelt(word, passage) for word in others}
        said = {word for word in others if "#" not in word and spelt[word] in passage.text}
        return mention._replace(
            categories=mention.categories + tuple(word for word in others if word not in said),
            opinions=tuple(Opinion(spelt[word]) for word in others if word in said),
        )

    def _with_labels(self, mention: Annotation, labels: list[Any]) -> Annotation:
        """Find the polarity among a span's labels, such as "FOOD#POSITIVE". The rest is category."""
        parts = [split_label(cell(label), self._labels) for label in labels]
        polar = [label for _, label in parts if is_polarity(label, self._labels)]
        others = [category or label for category, label in parts if category or label not in polar]
        if not polar:
            return mention._replace(label=", ".join(others))
        label = ", ".join(dict.fromkeys(polar))  # Two polarities make an unknown label.
        return mention._replace(label=label, categories=(*mention.categories, *others))

    def _words(self, line: int, value: object) -> str:
        if not isinstance(value, list):
            return cell(value)
        tokens = list(map(cell, value))
        check_length(f"{self._columns.file}: line {line}", "".join(tokens))
        return join_tokens(tokens)

    def _opinions(self, line: int, value: object) -> tuple[Opinion, ...]:
        words = self._words(line, value.get("term") if isinstance(value, dict) else value).strip()
        return () if words in NO_VALUE else (Opinion(words),)

    def _check_places(self, mention: Annotation) -> None:
        for role, value in (("start", mention.start), ("ordinal", mention.ordinal)):
            parses = is_absent(value) or re.fullmatch(r"[\W1]*", value) or number(value) is not None
            if role in self._columns.named and not parses and offsets(value)[0] is None:
                error = AbsaError(
                    f"{self._columns.file}: line {mention.line} has no number in the column that "
                    f"--columns names as {role}. Write one, as in 4 or 4-7, or name another column."
                )
                error.add_note(f"It has {value[:30]!r}.")
                raise error

    def _is_verdict(self, value: object) -> bool:
        if isinstance(value, list | dict):
            return False
        label = cell(value)
        return is_absent(label) or is_polarity(label, self._labels) or number(label) is not None

    def _is_one_tuple(self, value: list[Any]) -> bool:
        if not 2 <= len(value) <= 4 or not _are(value, str):
            return False
        return is_polarity(value[-1]) and not is_polarity(value[0])


def word_mention(
    line: int, passage: Passage, aspect: tuple[int, int], opinion: tuple[int, int], label: str
) -> Annotation:
    """Make a mention of two ranges of tokens. A range that starts at -1 is implicit."""
    mention = Annotation(line, label=label)
    if span := passage.token_span(*opinion):
        mention = mention._replace(opinions=(Opinion(passage.text[slice(*span)], span[0]),))
    if span := passage.token_span(*aspect):
        return mention._replace(aspect=passage.text[slice(*span)], start=str(span[0]))
    return mention if aspect[0] < 0 else mention._replace(fault=OUTSIDE)


def is_pair(value: Any) -> bool:
    """Say whether a value is a start and an end."""
    return _are(value, int) and len(value) == 2


def _at_span(mention: Annotation, passage: Passage, start: int, end: int) -> Annotation:
    if start < 0 or start == end == 0:  # The two usual ways to mark an implicit aspect.
        return mention
    span, note = passage.offset_span(start, end)
    if not span:
        return mention._replace(fault=OUTSIDE)
    return mention._replace(aspect=passage.text[slice(*span)], start=str(span[0]), note=note)


def _at_token(mention: Annotation, passage: Passage) -> Annotation:
    """Turn a start that counts tokens into one that counts characters, if the term stands there."""
    first, term = offsets(mention.start)[0], mention.aspect
    if first is None or aspects.at_offset(passage.text, term.strip(), first):
        return mention if first is not None else mention._replace(aspect=_spelt(term, passage))
    wanted = _letters(term)
    for stop in range(first + 1, min(first + len(term), len(passage.tokens)) + 1):
        span = passage.token_span(first, stop)
        found = passage.text[slice(*span)] if span else ""
        if span and aspects.at_offset(passage.text, term.strip(), span[0]):
            return mention._replace(start=str(span[0]))
        if span and _letters(found) == wanted:
            return mention._replace(aspect=found, start=str(span[0]))
        if not wanted.startswith(_letters(found)):
            break
    return mention._replace(aspect=_spelt(term, passage))


def _spelt(term: str, passage: Passage) -> str:
    """Undo a term's tokenisation, where its text's has been undone."""
    fits = not passage.tokens or len(term) > 2 * len(passage.text) or term in passage.text
    return term if fits else join_tokens(term.split())


def _as_category(mention: Annotation) -> Annotation:
    return mention.by_category() if mention.categories else mention


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _are(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is kind for item in value)


def _is_index_tuple(item: object) -> bool:
    if not isinstance(item, list) or len(item) < 3:
        return False
    return all(words == [] or _are(words, int) for words in item[:2])


def _span_in(items: list[Any]) -> tuple[int, int] | None:
    """Find a tuple's start and end, as two of its items or as one."""
    if _is_index_tuple(items):
        return None
    pairs = filter(is_pair, (*map(list, pairwise(items)), *items))
    return next(((start, end) for start, end in pairs), None)
