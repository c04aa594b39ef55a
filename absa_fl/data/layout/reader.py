"""Turns records into texts with their mentions, under one layout."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from absa_fl.data.annotated import AnnotatedText, Annotation, Opinion, Record
from absa_fl.data.columns import Columns, plain_name, side_places, singular
from absa_fl.data.formats.literal import is_nested, parse_literal, unpacked
from absa_fl.data.formats.nested import BROKEN_LIST, MentionReader, is_pair
from absa_fl.data.formats.passage import Passage, join_tokens
from absa_fl.data.formats.span_tools import with_relations
from absa_fl.data.formats.table import NO_ROWS
from absa_fl.data.labels import SKIP, is_absent, label_key
from absa_fl.data.rows import cell, check_length, offsets
from absa_fl.errors import AbsaError

ASPECT_LISTS = ("aspects", "aspectterms", "targets", "terms", "spans", "annotations", "opinions")
CATEGORY_LISTS = ("aspectcategories", "categories")
FLAT = ""  # As `Layout.key`: each record is one mention, whatever lists it holds.


@dataclass(frozen=True)
class Layout:
    """The default finds the mentions of each record by their usual names."""

    key: str | None = None  # The column that holds the mentions.
    by_offsets: bool = False  # A mention has a start and an end, and no term.
    wide: tuple[str, ...] = ()  # Each of these columns is an aspect, and holds its label.
    absent: frozenset[str] = frozenset()  # Further labels by which they say "not mentioned".


class RecordReader:
    def __init__(self, columns: Columns, labels: Mapping[str, str], layout: Layout) -> None:
        self.columns, self.layout = columns, layout
        self._labels = labels
        self._flat = MentionReader(columns, labels, layout.by_offsets)
        self._inner: dict[str, MentionReader] = {}
        self._wide = frozenset(layout.wide)
        self._absent = layout.absent | {label for label in labels if labels[label] == SKIP}

    def texts(self, record: Record) -> Iterator[AnnotatedText]:
        """Yield the record's text. A record that only groups others yields each of theirs."""
        line, columns = record.line, self.columns
        if record.fault:
            if record.names and not self._wide and not self.layout.key:
                columns.choose(record.names)
            if record.fault != NO_ROWS:
                yield AnnotatedText(line, fault=record.fault)
            return
        if not record.names:
            columns.used.setdefault("text", "")
            yield AnnotatedText(line, cell(record.values[0]), [Annotation(line)])
            return
        key = None if self._wide else self._key(record)
        if not key and not self._wide:
            columns.choose(record.names)
        passage, text_id = self._passage(record)
        held = record.fields().get(key) if key else None
        if key and not passage.text and self._are_records(held):
            for item in held:  # type: ignore[union-attr]
                for text in self.texts(Record.of(line, item)):
                    yield text._replace(id=text_id or text.id)
            return
        categories: list[Annotation] = []
        if self._wide:
            mentions = self._wide_mentions(record)
        elif key:
            mentions = self._nested(record, key, passage)
            categories = self._categories(record, key, passage)
        else:
            mentions = [self._flat.one(record, passage)]
            if self.layout.by_offsets and mentions[0].aspect:
                columns.found("aspect", columns.used.get("start", ""))
        yield AnnotatedText(
            line, passage.text, mentions, text_id, categories, "", record.note, record
        )

    def _key(self, record: Record) -> str | None:
        """Return the name of the value that holds the mentions, or nothing if the record is one."""
        if self.layout.key is not None:
            return self.layout.key
        names, values = record.names, record.values
        index = self.columns.places(names).get("aspect", len(values))
        own = index < len(values) and not isinstance(values[index], list | dict)
        nested = index < len(values) and is_nested(values[index])
        if not (nested and "aspect" in self.columns.named):
            for place in _list_places(names):
                held = values[place] if place < len(values) else None
                # Beside an aspect, "opinions" that are not objects are its opinion words.
                words = own and plain_name(names[place]) == "opinions"
                if isinstance(held, list) and not (words and not self._are_objects(held)):
                    return names[place]
        return names[index] if nested else None

    def _passage(self, record: Record) -> tuple[Passage, str]:
        line, names, values = record.line, record.names, record.values
        places = self.columns.choose(names, ("text", "id")).items()
        given = {role: values[index] for role, index in places if index < len(values)}
        text, tokens = cell(given.get("text")), given.get("text")
        for kind, index in side_places(names):
            if kind == "tokens" and index < len(values) and not isinstance(tokens, list):
                tokens = unpacked(values[index], self.columns.file, line)
                if _are_words(tokens):
                    self.columns.found("text", names[index])
        if not _are_words(tokens):
            return Passage(text), cell(given.get("id"))
        words = list(map(cell, tokens))  # type: ignore[call-overload]
        check_length(f"{self.columns.file}: line {line}", text, "".join(words))
        return Passage.of_tokens(words, text), cell(given.get("id"))

    def _nested(self, record: Record, key: str, passage: Passage) -> list[Annotation]:
        line, fields, columns = record.line, record.fields(), self.columns
        value = unpacked(fields.get(key), columns.file, line)
        if not isinstance(value, list | dict):
            return [self._unreadable(line, key, fields.get(key))]
        if _is_one_term(record, key, value, passage, columns):
            values = [value if name == key else held for name, held in fields.items()]
            return [self._flat.one(Record(line, tuple(fields), values), passage)]
        if _are_words(value) and (beside := self._lists_beside(record, key)):
            value = {"aspect": value} | beside
        mentions = self._reader(key).many(line, value, passage)
        if "relations" in fields:
            mentions = with_relations(mentions, fields["relations"])
        if key != "opinions" and self._are_objects(opinions := fields.get("opinions")):
            mentions = self._with_opinions(mentions, line, opinions, passage)
        if any(one.aspect for one in mentions):
            columns.found("aspect", key)
        if columns.by_category and any(one.categories for one in mentions):
            columns.used.setdefault("aspect", key)
        if any(one.label for one in mentions):
            columns.found("label", key)
        return mentions

    def _unreadable(self, line: int, key: str, value: object) -> Annotation:
        if is_absent(cell(value)):
            return Annotation(line)
        if self.columns.role_named(key):
            raise AbsaError(
                f"{self.columns.file}: line {line} has a {BROKEN_LIST}, in a column that "
                "--columns names. Correct its quotes and brackets."
            )
        return Annotation(line, fault=BROKEN_LIST)

    def _lists_beside(self, record: Record, key: str) -> dict[str, Any]:
        """Return the lists of labels and offsets that run parallel to a list of terms."""
        lists, file = {}, self.columns.file
        for name, held in record.fields().items():
            if name != key and self.columns.roles([singular(name)]) & {"label", "start", "ordinal"}:
                value = parse_literal(held, file, record.line) if isinstance(held, str) else held
                if isinstance(value, list):
                    lists[name] = value
        return lists

    def _with_opinions(
        self, mentions: list[Annotation], line: int, opinions: Any, passage: Passage
    ) -> list[Annotation]:
        """Give each aspect the opinions that share its "index"."""
        reader, tied = self._unnamed_reader(), {}  # type: ignore[var-annotated]
        for fields in (one for one in opinions if isinstance(one, dict) and "index" in one):
            words = reader.one(Record.of(line, fields), passage)
            opinion = Opinion(words.aspect, offsets(words.start)[0])
            tied.setdefault(cell(fields["index"]), []).append(opinion)
        indices = [cell(one.record.fields().get("index")) if one.record else "" for one in mentions]
        return [
            one._replace(opinions=(*one.opinions, *tied.get(index, ())))
            for one, index in zip(mentions, indices, strict=True)
        ]

    def _categories(self, record: Record, key: str, passage: Passage) -> list[Annotation]:
        for name, held in record.fields().items():
            if (
                name != key
                and isinstance(held, list)
                and held
                and plain_name(name) in CATEGORY_LISTS
            ):
                found = self._unnamed_reader().many(record.line, held, passage)
                return [one.by_category() if one.categories else one for one in found]
        return []

    def _wide_mentions(self, record: Record) -> list[Annotation]:
        labels = (
            (name, cell(value))
            for name, value in zip(record.names, record.values, strict=False)
            if name in self._wide
        )
        return [
            Annotation(record.line, cell(name), label, categories=(cell(name).strip(),))
            for name, label in labels
            if not is_absent(label) and label_key(label) not in self._absent
        ]

    def _reader(self, key: str) -> MentionReader:
        if key not in self._inner:
            inside = self.columns.inside(key)
            self._inner[key] = MentionReader(inside, self._labels, self.layout.by_offsets)
        return self._inner[key]

    def _unnamed_reader(self) -> MentionReader:
        """Return a reader for lists beside the mentions, which fill none of the file's roles."""
        return MentionReader(Columns(self.columns.file, {}, ()), self._labels)

    def _are_objects(self, value: object) -> bool:
        return isinstance(value, list) and any(isinstance(item, dict | Record) for item in value)

    def _are_records(self, value: object) -> bool:
        return (
            isinstance(value, list)
            and bool(value)
            and all(isinstance(item, dict) and item for item in value)
            and {"text", "aspect"} <= self.columns.roles(list(value[0]))
        )


@lru_cache(maxsize=256)
def _list_places(names: tuple[str, ...]) -> list[int]:
    """Return where the usual names of a list of mentions stand. "opinions" comes last."""
    places = [index for index, name in enumerate(names) if plain_name(name) in ASPECT_LISTS]
    return sorted(places, key=lambda index: plain_name(names[index]) == "opinions")


def _are_words(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(one, str) for one in value)


def _is_one_term(record: Record, key: str, value: Any, passage: Passage, columns: Columns) -> bool:
    """Say whether `value` is one aspect, with its label beside it, and no list of several.

    A label beside several aspects is the whole review's, and none of them may inherit it.
    """
    fields, places = record.fields(), columns.places(record.names)
    if places.get("aspect") != record.names.index(key) or _list_of_mentions(key, fields[key]):
        return False
    if "label" in places and is_nested(fields.get(record.names[places["label"]])):
        return False
    if isinstance(value, dict):
        return "label" in places and columns.roles(list(value)) & {"aspect", "label"} == {"aspect"}
    if is_pair(value):
        return True
    if not _are_words(value) or "".join(value)[len(passage.text) + 200 :]:
        return False
    singular_name = singular(key) == key
    in_text = singular_name and join_tokens(value).casefold() in passage.text.casefold()
    return in_text or (len(value) == 1 and "label" in places)


def _list_of_mentions(key: str, value: object) -> bool:
    return isinstance(value, list) and plain_name(key) in ASPECT_LISTS
