"""Turns records into texts with their mentions, under one layout."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any

from absa_fl.data.annotated import AnnotatedText, Annotation, Record
from absa_fl.data.columns import ASPECT_LISTS, Columns, plain_name, side_places
from absa_fl.data.formats.fields import FieldReader
from absa_fl.data.formats.literal import is_list_of, is_nested, unpacked
from absa_fl.data.formats.passage import Passage
from absa_fl.data.formats.span_tools import is_doccanos, with_choices_on_spans
from absa_fl.data.formats.table import NO_ROWS
from absa_fl.data.labels import SKIP, is_absent, label_key
from absa_fl.data.layout.lists import ListReader
from absa_fl.data.layout.text_columns import TextColumns
from absa_fl.data.rows import NOT_LABELLED, TOO_LONG, TooLong, cell, check_length

FLAT = ""  # As `Layout.key`: each record is one mention, whatever lists it holds.

_TOTALS = {"total", "totals", "grand total", "sum"}  # As the text of a wide table's last row.
_PLAIN_ROLES = ("text", "aspect", "label", "start", "ordinal", "id", "category")


@dataclass(frozen=True)
class Layout:
    """Where records keep their mentions. The default looks in each for the usual names."""

    key: str | None = None  # The column that holds the mentions.
    by_offsets: bool = False  # A mention has a start and an end, and no term.
    wide: frozenset[str] = frozenset()  # Each of these columns is an aspect, and holds its label.
    absent: frozenset[str] = frozenset()  # Further labels by which they say "not mentioned".
    review: TextColumns | None = None  # Each record is one raw review, in these columns.


class RecordReader:
    def __init__(self, columns: Columns, labels: Mapping[str, str], layout: Layout) -> None:
        self.columns, self.layout = columns, layout
        self._labels = labels
        self._flat = FieldReader(columns, labels, layout.by_offsets)
        self._lists: dict[str, ListReader] = {}
        self._plain_names: tuple[str, ...] | None = None  # All rows of a table share one tuple.
        self._plain_cells: Callable[[tuple[Any, ...]], Any] = tuple
        self._absent = layout.absent | {label for label in labels if labels[label] == SKIP}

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
            unlabelled = record.submitted is False and not any(one.label for one in text.mentions)
            if unlabelled and "label" in self.columns.needs:
                text = text._replace(mentions=(), fault=NOT_LABELLED)
            yield text

    def _review(self, record: Record, text_columns: TextColumns) -> AnnotatedText:
        """Read a raw review. A labelled file's aspect is kept, to tell its repeats from reviews."""
        row = self.columns.row(record.line, record.names, record.values)
        text, parts = text_columns.review_in(record)
        mention = Annotation(row.line, row.aspect, row.label, row.start)
        return AnnotatedText(row.line, text, [mention], row.id, record=record, parts=parts)

    def _texts(self, record: Record) -> Iterator[AnnotatedText]:
        line, columns = record.line, self.columns
        if record.names is self._plain_names and (text := self._plain_text(record)):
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
            self._note_plain_names(record)
            if self.layout.by_offsets and mentions[0].aspect:
                columns.found("aspect", columns.used.get("start", ""))
        elif not passage.text and (group := self._group(record.fields().get(key))):
            inner = (text for item in group for text in self._texts(Record.of(line, item)))
            yield from (text._replace(id=text_id or text.id) for text in inner)
            return
        else:
            if key not in self._lists:
                self._lists[key] = ListReader(key, columns, self._labels, self.layout.by_offsets)
                columns.lists.add(key.strip())
            mentions = self._lists[key].mentions(record, passage)
            categories = self._lists[key].categories(record, passage)
        yield AnnotatedText(
            line, passage.text, mentions, text_id, categories, note=record.note, record=record
        )

    def _note_plain_names(self, record: Record) -> None:
        """Prepare the short way for further rows under this header, if it has nothing to unpack."""
        if not record.of_cells or self.layout.by_offsets or self.columns.names_places:
            return
        side = dict(side_places(record.names))
        if side.keys() <= {"end", "category"}:
            places: dict[str, int] = side | dict(self.columns.places(record.names).items())
            self._plain_names = record.names
            self._plain_cells = itemgetter(*(places.get(role, -1) for role in _PLAIN_ROLES))

    def _plain_text(self, record: Record) -> AnnotatedText | None:
        """Read a table's row of plain cells, as the general way does but in half the time."""
        line, names, values, fault, note, *_ = record
        if fault or len(values) < len(names):
            return None
        text, aspect, label, start, ordinal, text_id, category = self._plain_cells((*values, ""))
        if is_nested(aspect):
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
                held = values[place] if place < len(values) else None
                # Beside an aspect, "opinions" that are not objects are its opinion words.
                opinions = index < len(values) and plain_name(names[place]) == "opinions"
                if isinstance(held, list) and not (opinions and not is_list_of(held, dict)):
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
                    self.columns.found("text", names[index])
        if not is_list_of(tokens, str):
            return Passage(text, from_a_browser=is_doccanos(names)), text_id
        words = list(map(cell, tokens))
        check_length(f"{self.columns.file}: line {line}", text, "".join(w or " " for w in words))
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


@lru_cache(maxsize=256)
def _list_places(names: tuple[str, ...]) -> list[int]:
    """Return where the usual names of a list of mentions stand. "opinions" comes last."""
    places = [index for index, name in enumerate(names) if plain_name(name) in ASPECT_LISTS]
    return sorted(places, key=lambda index: plain_name(names[index]) == "opinions")
