"""A text with its mentions, which is what every format yields in the end."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from absa_fl.data.rows import NO_OPINION, NO_VALUE, Part, Row, cell


class Record(NamedTuple):
    """A table's row or an object, as names and values whose roles are not known yet.

    A record with one value and no name is a bare text. `fault` says why there are no values, and
    `note` what was doubtful about them.
    """

    line: int
    names: tuple[str, ...] = ()
    values: Sequence[object] = ()
    fault: str = ""
    note: str = ""
    of_cells: bool = False  # It is a table's row, so its values are all strings.
    submitted: bool | None = None  # Whether a labelling tool says that someone has labelled it.

    @classmethod
    def of(cls, line: int, fields: Mapping[Any, object]) -> "Record":
        return cls(line, tuple(map(cell, fields)), list(fields.values()))

    def fields(self) -> dict[str, object]:
        return dict(zip(self.names, self.values, strict=False))  # A row may end early.


class OpinionWords(NamedTuple):
    """The words that carry a polarity. `start` is their offset, if the file gives it."""

    text: str
    start: int | None = None


class Annotation(NamedTuple):
    """One mention as its file gives it. `start` counts characters of the text that holds it."""

    line: int
    aspect: str = ""
    label: str = ""
    start: str = ""
    ordinal: str = ""
    id: str = ""
    categories: tuple[str, ...] = ()
    opinions: tuple[OpinionWords, ...] = ()
    fault: str = ""
    note: str = ""
    record: Record | None = None  # The row or object that it was read from, if there is one.
    merged_from: tuple[Any, ...] = ()  # The annotations that show which words have which category.

    @property
    def implicit(self) -> bool:
        """Whether it judges something that no word of the text names."""
        return self.aspect.strip() in NO_VALUE and bool(self.label) and not self.fault

    def by_category(self) -> "Annotation":
        """Return the mention with its category in the place of its term."""
        category = self.categories[0] if self.categories else ""
        return self if category == self.aspect else self._replace(aspect=category, start="")


class AnnotatedText(NamedTuple):
    """A text without `mentions` has no aspect. `fault` says why nothing could be read."""

    line: int
    text: str = ""
    mentions: Sequence[Annotation] = ()
    id: str = ""
    categories: Sequence[Annotation] = ()  # Labelled for the whole text, as in SemEval 2014.
    fault: str = ""
    note: str = ""
    record: Record | None = None
    row: int = 0  # Which of its file's data rows holds it, counted from 0.
    person: str = ""
    parts: tuple[Part, ...] = ()

    def rows(self) -> Iterator[Row]:
        """Yield a row for each mention, or else one that says why there is none."""
        if not self.mentions:
            fault = self.fault or NO_OPINION
            yield Row(
                self.line, self.text, id=self.id, fault=fault, row=self.row, person=self.person
            )
        for one in self.mentions:
            cells = self.text, one.aspect, one.label, one.start, one.ordinal, self.id or one.id
            yield Row(
                one.line, *cells, one.fault, one.note or self.note, self.row, person=self.person
            )


def merged(mentions: Iterable[Annotation]) -> list[Annotation]:
    """Make one mention of the tuples that differ only in their opinion or their category."""
    groups: dict[tuple[str, ...], list[Annotation]] = {}
    for one in mentions:
        groups.setdefault((one.aspect, one.start, one.label, one.fault), []).append(one)
    return [
        group[0]._replace(
            categories=tuple(dict.fromkeys(name for one in group for name in one.categories)),
            opinions=tuple(dict.fromkeys(opinion for one in group for opinion in one.opinions)),
            merged_from=tuple(group),
        )
        for group in groups.values()
    ]
