"""Turns records into texts with their mentions, under one layout."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import (
    ASPECT_LISTS,
    CATEGORY_LISTS,
    Columns,
    plain_name,
    side_places,
    singular,
)
from absa_fl.data.formats.fields import FieldReader, is_pair
from absa_fl.data.formats.labelling_tools import is_doccanos, with_choices_on_spans, with_relations
from absa_fl.data.formats.literal import is_list_of, is_nested, parse_literal, unpacked
from absa_fl.data.formats.nested import (
    BROKEN_LIST,
    are_tags,
    by_categories,
    nested_mentions,
    tagged_mentions,
)
from absa_fl.data.formats.passage import Passage
from absa_fl.data.formats.table import NO_ROWS
from absa_fl.data.labels import SKIP, is_absent, label_key
from absa_fl.data.layout.text_columns import TextColumns
from absa_fl.data.rows import (
    NOT_LABELLED,
    TOO_LONG,
    AnnotatedText,
    Annotation,
    OpinionWords,
    Record,
    TooLong,
    cell,
    check_length,
)

FLAT = ""  # As `Layout.key`: each record is one mention, whatever lists it holds.

_TOTALS = {"total", "totals", "grand total", "sum"}  # As the text of a wide table's last row.
# A list of terms may have lists of these beside it.
_PARALLEL_ROLES = {"label", "start", "ordinal"}
_FAST_ROLES = ("text", "aspect", "label", "start", "ordinal", "id", "category")


@dataclass(frozen=True)
class Layout:
    """Where records keep their mentions. The default looks in each for the usual names."""

    key: str | None = None  # The column that holds the mentions.
    by_offsets: bool = False  # A mention has a start and an end, and no term.
    wide: frozenset[str] = frozenset()  # Each of these columns is an aspect, and holds its label.
    absent: frozenset[str] = frozenset()  # Further labels by which they say "not mentioned".
    review: TextColumns | None = None  # Each record is one raw review, in these columns.


class RecordReader:
    """Reads the records of one file under one layout."""

    def __init__(self, columns: Columns, layout: Layout) -> None:
        self.columns, self.layout = columns, layout
        self._flat = FieldReader(columns, layout.by_offsets)
        self._lists: dict[str, _ListReader] = {}
        self._fast_names: tuple[str, ...] | None = None  # All rows of a table share one tuple.
        self._fast_cells: Callable[[tuple[Any, ...]], Any] = tuple
        skipped = {label for label, meaning in columns.labels.items() if meaning == SKIP}
        self._absent = layout.absent | skipped

    def texts(self, record: Record) -> Iterator[AnnotatedText]:
        """Yield the record's text. A record that only groups others yields each of theirs."""
        if self.layout.review and record.names and not record.fault:
            yield self._review(record, self.layout.review)
            return
        try:
            texts = list(self._texts(with_choices_on_spans(record, self.columns.file)))
        except TooLong:
            texts = [AnnotatedText(record.line, fault=TOO_LONG)]
        for text in texts:
            awaits_labels = record.submitted is False and "label" in self.columns.needs
            if awaits_labels and not any(mention.label for mention in text.mentions):
                text = text._replace(mentions=(), fault=NOT_LABELLED)
            yield text

    def _review(self, record: Record, text_columns: TextColumns) -> AnnotatedText:
        """Read a raw review. A labelled file's aspect is kept, to tell its repeats from reviews."""
        row = self.columns.row(record)
        text, parts = text_columns.review_in(record)
        mention = Annotation(row.line, row.aspect, row.label, row.start)
        return AnnotatedText(row.line, text, [mention], row.id, record=record, parts=parts)

    def _texts(self, record: Record) -> Iterator[AnnotatedText]:
        line, columns = record.line, self.columns
        if record.names is self._fast_names and (text := self._fast_text(record)):
            yield text
            return
        key = self._key(record) if self.layout.key is None else self.layout.key
        if not key and not self.layout.wide:
            columns.choose(record.names)
        if record.fault:
            if record.fault != NO_ROWS:
                yield AnnotatedText(line, fault=record.fault)
            return
        if not record.names:
            columns.used.setdefault("text", "")
            yield AnnotatedText(line, cell(record.values[0]), [Annotation(line)])
            return
        passage, text_id = self._passage(record)
        categories: list[Annotation] = []
        if self.layout.wide and passage.text.strip(" :").lower() in _TOTALS:
            yield AnnotatedText(line, fault="row of totals")
            return
        if self.layout.wide:
            mentions = self._wide_mentions(record)
        elif not key:
            mentions = [self._flat.mention(record, passage)]
            self._prepare_fast_path(record)
            if self.layout.by_offsets and mentions[0].aspect:
                columns.fill("aspect", columns.used.get("start", ""))
        elif not passage.text and (group := self._group(record.fields().get(key))):
            inner = (text for item in group for text in self._texts(Record.of(line, item)))
            yield from (text._replace(id=text_id or text.id) for text in inner)
            return
        else:
            if key not in self._lists:
                self._lists[key] = _ListReader(key, columns, self.layout.by_offsets)
                columns.lists.add(key.strip())
            mentions = self._lists[key].mentions(record, passage)
            categories = self._lists[key].categories(record, passage)
        yield AnnotatedText(
            line, passage.text, mentions, text_id, categories, note=record.note, record=record
        )

    def _prepare_fast_path(self, record: Record) -> None:
        """Prepare `_fast_text` for further rows under this header, if it has nothing to unpack."""
        if not record.of_cells or self.layout.by_offsets or self.columns.names_places:
            return
        side = dict(side_places(record.names))
        if side.keys() <= {"end", "category"}:
            places: dict[str, int] = side | dict(self.columns.places(record.names).items())
            self._fast_names = record.names
            self._fast_cells = itemgetter(*(places.get(role, -1) for role in _FAST_ROLES))

    def _fast_text(self, record: Record) -> AnnotatedText | None:
        """Read a table's row of plain cells, as `_texts` does but in half the time."""
        line, names, values, fault, note, *_ = record
        if fault or len(values) < len(names):
            return None
        text, aspect, label, start, ordinal, text_id, category = self._fast_cells((*values, ""))
        if is_nested(aspect) or is_nested(category):
            return None
        categories = (category.strip(),) if category.strip() else ()
        mention = Annotation(
            line, aspect, label, start, ordinal, text_id, categories, record=record
        )
        return AnnotatedText(line, text, [mention], text_id, note=note, record=record)

    def _key(self, record: Record) -> str:
        """Return the usual name under which a record holds its mentions, if it has one."""
        names, values = record.names, record.values
        if self.layout.wide:
            return FLAT
        index = self.columns.places(names).get("aspect", len(values))
        nested = index < len(values) and is_nested(values[index])
        if not (nested and "aspect" in self.columns.named):
            for place in _list_places(names):
                value = values[place] if place < len(values) else None
                # Beside an aspect, "opinions" that are not objects are its opinion words.
                opinions = index < len(values) and plain_name(names[place]) == "opinions"
                if isinstance(value, list) and not (opinions and not is_list_of(value, dict)):
                    return names[place]
        return names[index] if nested else FLAT

    def _passage(self, record: Record) -> tuple[Passage, str]:
        """Return the record's text, with its tokens if it lists them, and its id."""
        line, names, values = record.line, record.names, record.values
        places, count = self.columns.choose(names, ("text", "id")), len(values)
        text_place, id_place = places.get("text", count), places.get("id", count)
        tokens: Any = values[text_place] if text_place < count else None
        text, text_id = cell(tokens), cell(values[id_place]) if id_place < count else ""
        for kind, index in side_places(names):
            if kind == "tokens" and index < count and not isinstance(tokens, list):
                tokens = unpacked(values[index], self.columns.file, line)
                if is_list_of(tokens, str):
                    self.columns.fill("text", names[index])
        if not is_list_of(tokens, str):
            return Passage(text, from_a_browser=is_doccanos(names)), text_id
        words = list(map(cell, tokens))
        check_length(
            f"{self.columns.file}: line {line}", text, "".join(word or " " for word in words)
        )
        return Passage.of_tokens(words, text), text_id

    def _group(self, value: Any) -> list[dict[str, Any]]:
        """Return the objects in a list, if each has a text of its own beside its aspect."""
        whole = is_list_of(value, dict) and {"text", "aspect"} <= self.columns.roles(list(value[0]))
        return [item for item in value if item] if whole else []

    def _wide_mentions(self, record: Record) -> list[Annotation]:
        pairs = zip(record.names, record.values, strict=False)
        labels = ((name, cell(value)) for name, value in pairs if name in self.layout.wide)
        return [
            Annotation(record.line, name, label, categories=(name.strip(),))
            for name, label in labels
            if not is_absent(label) and label_key(label) not in self._absent
        ]


class _ListReader:
    """Reads the list of mentions under one `key`, together with the lists that stand beside it."""

    def __init__(self, key: str, columns: Columns, by_offsets: bool) -> None:
        self._key, self._columns = key, columns
        self._outer = FieldReader(columns)
        self._inner = FieldReader(columns.inside(key), by_offsets)
        # Opinions and categories fill none of the file's roles.
        self._beside = FieldReader(Columns(columns.file, (), {}, columns.labels))

    def mentions(self, record: Record, passage: Passage) -> list[Annotation]:
        line, key, fields, columns = record.line, self._key, record.fields(), self._columns
        value = unpacked(fields.get(key), columns.file, line)
        if not isinstance(value, list | dict):
            return [self._unreadable(line, fields.get(key))]
        if self._is_one_term(record, value, passage):
            return [self._outer.mention(Record.of(line, fields | {key: value}), passage)]
        parallel = self._parallel(record) if is_list_of(value, str) else {}
        if parallel and isinstance(value, list) and are_tags(value, passage):
            labels = [cell(label) for label in next(iter(parallel.values()))]
            mentions = tagged_mentions(line, value, passage, labels=labels)
        else:
            whole = {"aspect": value} | parallel if parallel else value
            mentions = nested_mentions(line, whole, passage, self._inner)
        if "relations" in fields:
            mentions = with_relations(mentions, fields["relations"])
        if key != "opinions" and is_list_of(opinions := fields.get("opinions"), dict):
            mentions = list(self._with_opinions(mentions, line, opinions, passage))
        if any(mention.aspect for mention in mentions):
            columns.fill("aspect", key)
        if columns.by_category and any(mention.categories for mention in mentions):
            columns.used.setdefault("aspect", key)
        if any(mention.label for mention in mentions):
            columns.fill("label", key)
        return mentions

    def categories(self, record: Record, passage: Passage) -> list[Annotation]:
        """Return the categories that a second list labels for the whole text."""
        for name, value in record.fields().items():
            if isinstance(value, list) and name != self._key and plain_name(name) in CATEGORY_LISTS:
                return by_categories(nested_mentions(record.line, value, passage, self._beside))
        return []

    def _unreadable(self, line: int, value: object) -> Annotation:
        if is_absent(cell(value)):
            return Annotation(line)
        if self._columns.role_named(self._key):
            raise AbsaError(
                f"{self._columns.file}: line {line} has a {BROKEN_LIST}, in a column that "
                "--columns names. Correct its quotes and brackets."
            )
        return Annotation(line, fault=BROKEN_LIST)

    def _is_one_term(self, record: Record, value: Any, passage: Passage) -> bool:
        """Return whether `value` spells one aspect, whose label stands beside it in the record.

        A label beside a list of aspects is the whole review's, and none of them may inherit it.
        """
        key, fields = self._key, record.fields()
        holders = {role: record.names[i] for role, i in self._columns.places(record.names).items()}
        usual_list = isinstance(fields[key], list) and plain_name(key) in ASPECT_LISTS
        if holders.get("aspect") != key or usual_list:
            return False
        has_label = "label" in holders and not is_nested(fields.get(holders["label"]))
        if isinstance(value, dict):
            inner_roles = self._columns.roles(list(value))
            return has_label and "aspect" in inner_roles and "label" not in inner_roles
        if not is_list_of(value, str) or ("label" in holders and not has_label):
            return is_pair(value)
        if len(value) == 1:
            return has_label and "#" not in value[0]
        words = self._outer.words(record.line, value)
        return singular(key) == key and words.casefold() in passage.text.casefold()

    def _parallel(self, record: Record) -> dict[str, list[Any]]:
        """Return the lists of labels and offsets that run beside a list of terms or tags."""
        lists, columns = {}, self._columns
        for name, value in record.fields().items():
            if name != self._key and columns.roles([singular(name)]) & _PARALLEL_ROLES:
                if isinstance(value, str):
                    value = parse_literal(value, columns.file, record.line)
                if isinstance(value, list):
                    lists[name] = value
        return lists

    def _with_opinions(
        self, mentions: list[Annotation], line: int, opinions: Any, passage: Passage
    ) -> Iterator[Annotation]:
        """Give each aspect the opinions that share its "index"."""
        tied: dict[str, list[OpinionWords]] = {}
        for fields in (opinion for opinion in opinions if "index" in opinion):
            words = self._beside.mention(Record.of(line, fields), passage)
            tied.setdefault(cell(fields["index"]), []).append(words.as_opinion_words())
        for mention in mentions:
            index = cell(mention.record.fields().get("index")) if mention.record else ""
            if index in tied:
                mention = mention._replace(opinions=tuple(tied[index]), merged_from=())
            yield mention


@lru_cache(maxsize=256)
def _list_places(names: tuple[str, ...]) -> list[int]:
    """Return where the usual names of a list of mentions stand. "opinions" comes last."""
    places = [index for index, name in enumerate(names) if plain_name(name) in ASPECT_LISTS]
    return sorted(places, key=lambda index: plain_name(names[index]) == "opinions")
