"""Reads the mentions in a list or a mapping, whatever file or cell holds it.

Of "The soup is hot", each of these says that "soup" is positive:

    [{"term": "soup", "polarity": "positive"}]      {"term": ["soup"], "polarity": ["positive"]}
    [("soup", "FOOD#QUALITY", "positive")]          {"soup": "positive"}
    [[4, 8, "FOOD#POSITIVE"]]                       [([1], [3], "POS")]
    ["O", "B-POS", "O", "O"]                        [("FOOD#QUALITY", "4,8", "12,15", "2")]
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from absa_fl.data.aspects import Span
from absa_fl.data.columns import singular
from absa_fl.data.formats.fields import FieldReader, is_pair
from absa_fl.data.formats.literal import is_list_of
from absa_fl.data.formats.passage import OUTSIDE, Passage, at_offsets, at_span, at_words, spelt
from absa_fl.data.labels import is_absent, is_polarity, split_label
from absa_fl.data.rows import NO_VALUE, Annotation, OpinionWords, Record, cell, merge_tuples, number

# ASTE's first release numbers its aspects and opinions by repeating a letter: T, TT, and S, SS.
_TAG = re.compile(r"O|(?P<place>[BIELU]|T{1,20}|S{1,20})(?:[-_](?P<kind>\S+))?", re.IGNORECASE)
_NO_POLARITY = {"-100", "-999"}  # PyABSA's, on aspects that a block does not judge.

BROKEN_LIST = "list of aspects that does not parse"

_NO_ASPECT = {"noaspectterm", "noaspectcategory"}  # InstructABSA's files never leave a list empty.
_LONGEST_TUPLE = 8
_RANGE = re.compile(r"\s*(-?\d{1,9}), ?(-?\d{1,9})\s*")


def nested_mentions(
    line: int, value: list[Any] | dict[str, Any], passage: Passage, fields: FieldReader
) -> list[Annotation]:
    """Read the mentions in a list or a mapping. `fields` reads those that are objects."""
    if isinstance(value, dict):
        mentions = list(_NestedReader(line, passage, fields).mapping(value))
    elif are_tags(value, passage):
        mentions = tagged_mentions(line, value, passage)
    else:
        if not passage.tokens and any(map(_is_index_tuple, value)):
            passage = Passage.of_tokens(passage.text.split(), passage.text)
        items = [value] if _is_one_tuple(value) else value
        mentions = list(map(_NestedReader(line, passage, fields).item, items))
    mentions = [mention for mention in mentions if mention.aspect.strip().lower() not in _NO_ASPECT]
    if fields.columns.by_category:
        mentions = by_categories(mentions)
    # Triplets and quads repeat an aspect for each opinion and category. Spans are one each.
    repeats = is_list_of(value, list) and not any(map(_span_in, value))  # type: ignore[arg-type]
    return merge_tuples(mentions) if repeats else mentions


def by_categories(mentions: Sequence[Annotation]) -> list[Annotation]:
    """Put each mention's category, if it has one, in the place of its term."""
    return [mention.by_category() if mention.categories else mention for mention in mentions]


def has_offsets(tuples: object) -> bool:
    """Return whether tuples may count a text's characters, so that it has to stay as it is."""
    lists = [item for item in tuples if isinstance(item, list)] if isinstance(tuples, list) else []
    return any(map(_two_ranges, lists))


def is_tag(value: object) -> bool:
    """Return whether a value is a token's tag, such as `B-ASP`, `I-POS`, `T-NEG` or `O`."""
    return isinstance(value, str) and bool(_TAG.fullmatch(value))


def are_tags(values: Sequence[object], passage: Passage) -> bool:
    return 0 < len(values) == len(passage.tokens) and all(map(is_tag, values))


def tagged_mentions(
    lines: int | Sequence[int],
    tags: Sequence[str],
    passage: Passage,
    labels: Sequence[str] = (),
    opinion_tags: Sequence[str] = (),
) -> list[Annotation]:
    """Return a mention for each run of tags. `lines` is the text's line, or each token's.

    The tags hold the polarities, unless `labels` has one for each token.
    """
    opinions: dict[int, list[OpinionWords]] = {}
    for run in _runs(opinion_tags, grouped=True):
        if span := passage.token_span(run.first, run.stop):
            opinion = OpinionWords(passage.text[slice(*span)], span[0])
            opinions.setdefault(len(run.place), []).append(opinion)
    pairs = zip(tags, labels, strict=False)
    fillers = _NO_POLARITY | {label for tag, label in pairs if tag.upper() == "O"}
    mentions = []
    for run in _runs(tags):
        category, label = split_label(run.kind)
        if len(labels) == len(tags):
            label = "" if labels[run.first] in fillers else labels[run.first]
        mention = Annotation(
            lines if isinstance(lines, int) else lines[run.first],
            label=label,
            categories=(category,) if category else (),
            opinions=tuple(opinions.get(len(run.place), ())),
        )
        span = passage.token_span(run.first, run.stop)
        mentions.append(
            at_span(mention, passage, span) if span else mention._replace(fault=OUTSIDE)
        )
    return mentions


class _NestedReader:
    """Reads the items of one list or mapping."""

    def __init__(self, line: int, passage: Passage, fields: FieldReader) -> None:
        self._line, self._passage, self._fields = line, passage, fields
        self._order = fields.columns.tuple_order

    def item(self, item: object) -> Annotation:
        if isinstance(item, Record):  # An XML element, which has a line of its own.
            return self._fields.mention(item, self._passage)
        if isinstance(item, dict):
            return self._fields.inner_mention(Record.of(self._line, item), self._passage)
        if isinstance(item, list):
            return self._tuple(item)
        term, _, label = cell(item).rpartition("#")  # doccano's classes, as in "FOOD#positive".
        if term and is_polarity(label):
            return Annotation(self._line, term, label, categories=(term,))
        return Annotation(self._line, cell(item))

    def mapping(self, value: dict[str, Any]) -> Iterator[Annotation]:
        """Read a mapping whose keys are roles, or else one whose keys are aspects."""
        names = tuple(map(singular, value))
        has_roles = self._fields.columns.roles(names) & {"aspect", "label"}
        if not has_roles or all(map(self._is_label, value.values())):
            for key, entry in value.items():
                yield from self._entry(cell(key), entry)
        elif not is_list_of(list(value.values()), list):
            yield self.item(value)
        elif len(set(map(len, value.values()))) > 1:
            yield Annotation(self._line, fault="lists of unequal length")
        else:
            for values in zip(*value.values(), strict=True):
                if any(item not in ("", None) for item in values):
                    yield self.item(dict(zip(names, values, strict=True)))

    def _entry(self, key: str, value: object) -> Iterator[Annotation]:
        """Read one entry of a mapping whose keys are aspects or polarities."""
        if isinstance(value, dict):
            mention = self._fields.mention(Record.of(self._line, value), self._passage)
            yield mention if mention.aspect else mention._replace(aspect=key, record=None)
        elif isinstance(value, list) and is_polarity(key):  # As in {"positive": ["soup"]}.
            yield from (self.item(term)._replace(label=key) for term in value)
        else:
            labels = map(cell, value if isinstance(value, list) else [value])
            yield from (Annotation(self._line, key, text) for text in labels if not is_absent(text))

    def _tuple(self, items: list[Any]) -> Annotation:
        """Read a tuple, whose term, label, offsets, category and opinion come in any order."""
        line, passage = self._line, self._passage
        if _is_index_tuple(items):
            # ASTE lists every word's index, and DMASTE the first and the last.
            aspect, opinion = ((min(ids), max(ids) + 1) if ids else (-1, 0) for ids in items[:2])
            return at_words(Annotation(line, label=cell(items[-1])), passage, aspect, opinion)
        if ranges := _two_ranges(items):
            return self._quad(items, *ranges)
        span = _span_in(items)
        rest = [item for item in items if not isinstance(item, list) or is_list_of(item, str)]
        for offset in span or ():
            if offset in rest:
                rest.remove(offset)
        if not rest or len(items) > _LONGEST_TUPLE:
            return Annotation(line, fault=BROKEN_LIST)
        words = [self._fields.words(line, item) for item in rest]
        label = words.pop(self._label_place(words)) if span or len(words) > 1 else ""
        mention = Annotation(line, label=label)
        if span:
            mention = self._fields.labelled(at_offsets(Annotation(line), passage, *span), [label])
            if repeated := [word for word in words if word.strip() == mention.aspect]:
                words.remove(repeated[0])
        places = self._order.category_places(words, passage.text, has_term=not span)
        categories = [word for i, word in enumerate(words) if i in places and _is_filled(word)]
        spans = [spelt(word, passage) for i, word in enumerate(words) if i not in places]
        return mention._replace(
            aspect=mention.aspect if span else spans.pop(0),
            categories=(*mention.categories, *categories),
            opinions=tuple(map(OpinionWords, filter(_is_filled, spans))),
        )

    def _quad(self, items: list[Any], aspect: Span, opinion: Span) -> Annotation:
        """Read a tuple with two ranges as ACOS writes them, in words or else in characters."""
        line, passage = self._line, self._passage
        words = [cell(item) for item in items if not _range_in(item)]
        numbers = [word for word in words if number(word) is not None]
        label = numbers[-1] if numbers else words[self._label_place(words)]
        words.remove(label)
        label = self._fields.acos_label(line, label)
        mention = Annotation(line, label=label, categories=tuple(filter(_is_filled, words)))
        if not self._order.counts_characters([aspect, opinion], passage.text):
            tokens = passage.tokens or Passage.of_tokens(passage.text.split(), passage.text).tokens
            return at_words(mention, passage._replace(tokens=tokens), aspect, opinion)
        passage = Passage(passage.text)
        marked = at_offsets(Annotation(line), passage, *opinion)
        if marked.aspect or marked.fault:
            mention = mention._replace(opinions=(marked.as_opinion_words(),))
        return at_offsets(mention, passage, *aspect)

    def _label_place(self, words: list[str]) -> int:
        """Find a tuple's label. An opinion may be "positive" too, so the third place is first."""
        places = [*range(2, len(words)), *reversed(range(len(words))[:2])]
        return next((i for i in places if is_polarity(words[i], self._fields.labels)), -1)

    def _is_label(self, value: object) -> bool:
        label = cell(value)
        known = is_absent(label) or is_polarity(label, self._fields.labels)
        return not isinstance(value, list | dict) and (known or number(label) is not None)


def _is_one_tuple(value: list[Any]) -> bool:
    """Return whether a list is ("soup", "positive") rather than two aspects."""
    short = 2 <= len(value) <= 4 and is_list_of(value, str)
    return short and is_polarity(value[-1]) and not is_polarity(value[0])


def _is_index_tuple(item: object) -> bool:
    if not isinstance(item, list) or len(item) < 3:
        return False
    return all(words == [] or is_list_of(words, int) for words in item[:2])


def _is_filled(value: str) -> bool:
    return value.strip() not in NO_VALUE


def _range_in(item: object) -> Span | None:
    match = _RANGE.fullmatch(item) if isinstance(item, str) else None
    return (int(match[1]), int(match[2])) if match else None


def _two_ranges(items: list[Any]) -> list[Span]:
    """Return the ranges of an aspect and its opinion words, if a tuple has both and a label."""
    ranges = [*filter(None, map(_range_in, items))]
    return ranges if len(ranges) == 2 < len(items) <= _LONGEST_TUPLE else []


def _span_in(items: list[Any]) -> Span | None:
    """Find a tuple's start and end, as two of its items or as one."""
    pairs = filter(is_pair, (*map(list, pairwise(items)), *items))
    return None if _is_index_tuple(items) else next(((start, end) for start, end in pairs), None)


class _Run(NamedTuple):
    first: int
    stop: int
    place: str  # The first tag's letters.
    kind: str  # What follows them.


def _runs(tags: Sequence[str], grouped: bool = False) -> list[_Run]:
    """Return the runs of tokens that are not `O`. If `grouped`, a run is tokens with one tag."""
    runs: list[_Run] = []
    for index, tag in enumerate(tags):
        match = _TAG.fullmatch(tag)
        if not match or not match["place"]:
            continue
        place, kind = match["place"].upper(), match["kind"] or ""
        last = runs[-1] if runs and runs[-1].stop == index else None
        if grouped or place[0] == "T":
            continues = last is not None and (last.place, last.kind) == (place, kind)
        else:
            continues = last is not None and place in "IEL" and kind in ("", last.kind)
        if last and continues:
            runs[-1] = last._replace(stop=index + 1)
        else:
            runs.append(_Run(index, index + 1, place, kind))
    return runs
