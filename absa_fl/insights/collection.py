"""Reads the reviews that `insights` analyses, and gives each its group, period and stars."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import compress

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import is_counter, plain_name
from absa_fl.data.labelled import Lines, name_lines
from absa_fl.data.layout.text_columns import TextColumns, with_paths
from absa_fl.data.rows import EMPTY_ROW, NO_VALUE, Row, cell
from absa_fl.inference.results import ExtractedText
from absa_fl.insights.copies import ComparedReview, copies_among
from absa_fl.insights.dates import (
    DateOrder,
    ParsedDate,
    Periods,
    counted_back,
    is_relative,
    parse_by_order,
    read_dates,
    start_of,
    without_time,
)
from absa_fl.insights.stars import read_stars

_MAX_GROUPS = 500
NO_GROUP = "(empty)"

_LONGEST_GROUP = 200  # If most rows have a longer name of their own, the column holds texts.
_BAD_DATES = 0.01  # Up to this share, cells that fail as dates are taken for slips.
_COPY = "copy of an earlier review"


@dataclass(frozen=True)
class ColumnChoices:
    """What the user asks of a file. `by`, `date` and `stars` name its columns."""

    file: str
    by: str | None = None
    date: str | None = None
    date_order: DateOrder | None = None
    as_of: str | None = None  # The date, or the column of dates, from which "3 days ago" counts.
    stars: str | None = None


@dataclass(frozen=True)
class Collection:
    """R reviews. Without `--by` they form one group, and without `--date` there is no period."""

    choices: ColumnChoices
    rows: list[Row]
    places: Ints  # [R] among all the rows that were read
    groups: list[str]  # It is empty without `--by`.
    group_of: Ints  # [R]
    periods: Periods
    period_of: Ints  # [R] An undated review has the number after the last period's.
    dates: list[date | None]
    stars: Floats  # [R] NaN for a review without a rating
    skipped: Lines
    warnings: list[str]
    text_columns: TextColumns | None = None
    saved: Sequence[ExtractedText] = ()  # Each review's result, if the input was an extraction.

    def without(self, reasons: Sequence[str]) -> "Collection":
        """Return the collection less those reviews that have one of the `reasons` to be skipped."""
        kept = [place for place, why in enumerate(reasons) if not why]
        skipped = {why: [*lines] for why, lines in self.skipped.items()}
        for row, why in zip(self.rows, reasons, strict=True):
            if why:
                skipped.setdefault(why, []).append(row.line)
        return replace(
            self,
            rows=[self.rows[place] for place in kept],
            places=self.places[kept],
            saved=[self.saved[place] for place in kept if self.saved],
            stars=self.stars[kept],
            group_of=self.group_of[kept],
            period_of=self.period_of[kept],
            dates=[self.dates[place] for place in kept],
            skipped=skipped,
        )


def collect_reviews(reviews: Iterable[Row], choices: ColumnChoices) -> Collection:
    """Read all reviews but for their copies, and refuse groups and dates that cannot be used."""
    rows: list[Row] = []
    places: list[int] = []
    compared: list[ComparedReview] = []
    skipped: Lines = {}
    as_of_is_date = choices.as_of and parse_by_order(without_time(choices.as_of))
    columns = by, when, as_of, rating = (
        _Column(choices.file, "--by", choices.by),
        _Column(choices.file, "--date", choices.date),
        _Column(choices.file, "--as-of", None if as_of_is_date else choices.as_of),
        _Column(choices.file, "--stars", choices.stars),
    )
    for place, review in enumerate(reviews):
        cells = [column.value(review) for column in columns]
        if not (reason := review.unusable(needs_aspect=False)):
            # The other columns can be far larger than the review, so only their digest is kept.
            line, text, others = review.line, review.text, _digest(review.columns)
            rows.append(Row(line, text, id=review.id, row=review.row, parts=review.parts))
            places.append(place)
            compared.append(ComparedReview(text, review.id, others, day=cells[1]))
            for column, value in zip(columns, cells, strict=True):
                column.cells.append(value)
        elif reason != EMPTY_ROW:
            skipped.setdefault(reason, []).append(review.line)
    if not rows:
        reasons = "".join(f" ({why}: {name_lines(lines)})" for why, lines in skipped.items())
        raise AbsaError(f"{choices.file} has no review{reasons}. Name a file with some.")
    copies = copies_among(compared)
    if any(copies):
        skipped[_COPY] = [row.line for row in compress(rows, copies)]
    kept = [not copy for copy in copies]
    rows = list(compress(rows, kept))
    for column in columns:
        column.require()
        column.cells = list(compress(column.cells, kept))

    groups, group_of = _groups(by) if choices.by else ([], np.zeros(len(rows), dtype=np.int64))
    origins = [choices.as_of or ""] * len(rows) if as_of_is_date else as_of.cells
    periods, days = _periods(
        _dates(when, origins, rows, choices.date_order) if choices.date else [None] * len(rows)
    )
    numbers = {start: number for number, start in enumerate(periods.starts)}
    period_of = [numbers[start_of(day, periods.unit)] if day else len(periods) for day in days]
    undated = [row.line for row, day in zip(rows, days, strict=True) if not day]
    warnings = []
    if choices.date and undated:
        warnings.append(
            f"Reviews without a readable date that names their {periods.unit} are in no trend: "
            f"{name_lines(undated)}."
        )
    stars, lines = np.full(len(rows), np.nan), [row.line for row in rows]
    if choices.stars:
        stars = read_stars(rating.cells, lines, rating.place)
        if unrated := [*compress(lines, np.isnan(stars))]:
            warnings.append(f"Reviews without a rating are in no cost: {name_lines(unrated)}.")
    return Collection(
        choices=choices,
        rows=rows,
        places=np.array(places)[kept],
        groups=groups,
        group_of=group_of,
        periods=periods,
        period_of=np.array(period_of),
        dates=days,
        stars=stars,
        skipped=skipped,
        warnings=warnings,
    )


def _digest(columns: Mapping[str, object]) -> int:
    return hash(tuple(str(value) for name, value in columns.items() if not is_counter(name)))


def _periods(dates: Sequence[ParsedDate | None]) -> tuple[Periods, list[date | None]]:
    """Return the periods, and each review's day unless its date is too vague for them."""
    periods = Periods.of(list(filter(None, dates)))
    return periods, [d.day if d and d.lies_in_one(periods.unit) else None for d in dates]


class _Column:
    """The column that a flag names, whatever its letter case and punctuation."""

    def __init__(self, file: str, flag: str, name: str | None) -> None:
        self.cells: list[str] = []
        self.place = f"{file}, column {name}"
        self._file, self._flag, self._name = file, flag, name
        self._seen: dict[str, None] = {}  # The names of the other columns, for an error.
        self._exists = False

    def value(self, review: Row) -> str:
        """Return the review's cell, or "" if it has no value."""
        if not self._name:
            return ""
        columns: Mapping[str, object] = review.columns
        if self._name not in columns:  # It may lie in an inner object, as "dates.published" does.
            columns = dict(with_paths(columns))
        if self._name in columns:
            matches = [self._name]
        else:
            matches = [name for name in columns if plain_name(name) == plain_name(self._name)]
        if len(matches) > 1 or (matches and f"{matches[0]} (2)" in columns):
            raise AbsaError(f"{self._file} has two columns called {self._name}. Rename one.")
        if not matches:
            self._seen |= dict.fromkeys(columns)
            return ""
        self._exists = True
        if isinstance(value := columns[matches[0]], list | dict):
            raise AbsaError(
                f"{self.place}: line {review.line} holds several values. Give {self._flag} a "
                "column with one value in each row."
            )
        text = " ".join(cell(value).split())
        return "" if text in NO_VALUE or text.lower() == NO_GROUP else text

    def require(self) -> None:
        """Refuse the name if no review has had such a column."""
        if self._name and not self._exists:
            others = ", ".join(repr(name[:30]) for name in list(self._seen)[:20]) or "none"
            raise AbsaError(
                f"{self._file} has no column {self._name!r} for {self._flag}. Beside the text and "
                f"the id, it has {others}."
            )


def _groups(column: _Column) -> tuple[list[str], Ints]:
    """Return the groups in order, each in its commonest spelling, and each review's number."""
    names: dict[str, str] = {}
    keys: dict[str, str] = {}
    for name, _ in Counter(column.cells).most_common():
        keys[name] = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        names.setdefault(keys[name], name or NO_GROUP)
    are_texts = 2 * sum(len(key) > _LONGEST_GROUP for key in names) > max(len(column.cells), 2)
    if len(names) > _MAX_GROUPS or are_texts:
        raise AbsaError(
            f"{column.place} has {len(names):,} different values, of up to "
            f"{max(map(len, names)):,} characters. --by compares up to {_MAX_GROUPS} groups by "
            "their names. Name another column, such as a region."
        )
    # Digits are padded, so that "store 9" comes before "store 10".
    order = sorted(names, key=lambda key: (not key, re.sub(r"\d+", lambda m: m[0].zfill(20), key)))
    numbers = {key: number for number, key in enumerate(order)}
    return [names[key] for key in order], np.array([numbers[keys[name]] for name in column.cells])


def _dates(
    column: _Column, origins: Sequence[str], rows: Sequence[Row], order: DateOrder | None
) -> list[ParsedDate | None]:
    """Return each review's date. A cell such as "3 days ago" counts from its row's origin."""
    cells, origins = [*map(without_time, column.cells)], [*map(without_time, origins)]
    first_lines: dict[str, int] = {}
    for row, *both in zip(rows, cells, origins, strict=True):
        for text in both:
            first_lines.setdefault(text, row.line)
    known = read_dates(first_lines, order, column.place)
    dates = [
        known.get(text) or (counted_back(text, known[origin].day) if origin in known else None)
        for text, origin in zip(cells, origins, strict=True)
    ]
    undated = [place for place, parsed in enumerate(dates) if not parsed]
    failed = [place for place in undated if not _means_no_date(cells[place])]
    if len(undated) == len(rows) or len(failed) > max(1, _BAD_DATES * len(rows)):
        first = (failed or undated)[0]
        remedy = "Write them as 2026-03-31, or give --date another column."
        if is_relative(cells[first]):
            remedy = "Give --as-of the day that they count from, or the column that has it."
        raise AbsaError(
            f"{column.place}: {column.cells[first][:40]!r} in line {rows[first].line} is no date "
            f"that can be read, and {len(failed or undated):,} cells in all are not. {remedy}"
        )
    return dates


def _means_no_date(text: str) -> bool:
    """Return whether a cell is a word such as "unknown", or a database's date for "none"."""
    zeros = ("0000-00-00", "0001-01-01", "1899-12-3", "1900-01-0", "1970-01-01", "9999-12-31")
    return text.startswith(zeros) or not (re.search("[1-9]", text) or is_relative(text))
