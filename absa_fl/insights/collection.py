"""The reviews of a file, each with its group and its period."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from absa_fl.arrays import Ints
from absa_fl.data.columns import plain_name
from absa_fl.data.labelled import Lines, name_lines
from absa_fl.data.reviews import Review
from absa_fl.data.rows import EMPTY_ROW, NO_VALUE, Row, cell
from absa_fl.errors import AbsaError
from absa_fl.insights.dates import DateOrder, Reading, read_dates, without_time
from absa_fl.insights.periods import Periods, start_of

MAX_GROUPS = 500
NO_GROUP = "(empty)"

_LONGEST_GROUP = 200
_BAD_DATES = 0.01  # Up to this share, cells that fail as dates are taken for slips.
_REPEATED = "same id and text as an earlier row"


@dataclass(frozen=True)
class Request:
    """What the user asks of a file. `by` and `date` name its columns."""

    file: str
    by: str | None = None
    date: str | None = None
    date_order: DateOrder | None = None


@dataclass(frozen=True)
class Collection:
    """R reviews. Without `--by` they form one group, and without `--date` there is no period."""

    request: Request
    rows: list[Row]
    groups: list[str]  # It is empty without `--by`.
    group_of: Ints  # [R]
    periods: Periods
    period_of: Ints  # [R] An undated review has the number after the last period's.
    dates: list[date | None]
    skipped: Lines
    warnings: list[str]

    def without(self, places: Sequence[int], reason: str) -> "Collection":
        """Skip the reviews at these places too."""
        kept = np.setdiff1d(np.arange(len(self.rows)), places).tolist()
        return replace(
            self,
            rows=[self.rows[place] for place in kept],
            group_of=self.group_of[kept],
            period_of=self.period_of[kept],
            dates=[self.dates[place] for place in kept],
            skipped=self.skipped | {reason: [self.rows[place].line for place in places]},
        )


def collect(reviews: Iterable[Review], request: Request) -> Collection:
    """Read all reviews, and refuse groups and dates that cannot be used."""
    rows: list[Row] = []
    skipped: Lines = {}
    seen: set[tuple[str, str, str, str]] = set()
    by = _Column(request.file, "--by", request.by)
    when = _Column(request.file, "--date", request.date)
    for review in reviews:
        row, group, day = review.row, by.value(review), when.value(review)
        reason = row.unusable(needs_aspect=False)
        if not reason and row.id:  # Two exports that overlap would count their reviews twice.
            reason = _REPEATED if (identity := (row.id, row.text, group, day)) in seen else ""
            seen.add(identity)
        if not reason:
            rows.append(Row(row.line, row.text, id=row.id, row=row.row))
            by.cells.append(group)
            when.cells.append(day)
        elif reason != EMPTY_ROW:
            skipped.setdefault(reason, []).append(row.line)
    if not rows:
        reasons = "".join(f" ({why}: {name_lines(lines)})" for why, lines in skipped.items())
        raise AbsaError(f"{request.file} has no review{reasons}. Name a file with some.")
    by.require()
    when.require()

    groups, group_of = _groups(by) if request.by else ([], [0] * len(rows))
    dates, warnings = _dates(when, rows, request) if request.date else ([None] * len(rows), [])
    periods = Periods.of([one for one in dates if one])
    numbers = {start: number for number, start in enumerate(periods.starts)}
    period_of = [numbers[start_of(one.day, periods.unit)] if one else len(periods) for one in dates]
    days = [one.day if one else None for one in dates]
    return Collection(
        request,
        rows,
        groups,
        np.array(group_of),
        periods,
        np.array(period_of),
        days,
        skipped,
        warnings,
    )


class _Column:
    """The column that a flag names, whatever its letter case and punctuation."""

    def __init__(self, file: str, flag: str, name: str | None) -> None:
        self.cells: list[str] = []
        self.place = f"{file}, column {name}"
        self._file, self._flag, self._name = file, flag, name
        self._seen: dict[str, None] = {}
        self._found = False

    def value(self, review: Review) -> str:
        if not self._name:
            return ""
        columns = review.columns
        if self._name in columns:
            matches = [self._name]
        else:
            matches = [one for one in columns if plain_name(one) == plain_name(self._name)]
        if len(matches) > 1 or (matches and f"{matches[0]} (2)" in columns):
            raise AbsaError(f"{self._file} has two columns called {self._name}. Rename one.")
        if not matches:
            self._seen |= dict.fromkeys(columns)
            return ""
        self._found = True
        if isinstance(held := columns[matches[0]], list | dict):
            raise AbsaError(
                f"{self.place}: line {review.row.line} holds several values. Give {self._flag} a "
                "column with one value in each row."
            )
        written = " ".join(cell(held).split())
        return "" if written in NO_VALUE or written.lower() == NO_GROUP else written

    def require(self) -> None:
        if self._name and not self._found:
            others = ", ".join(repr(name[:30]) for name in list(self._seen)[:20]) or "none"
            raise AbsaError(
                f"{self._file} has no column {self._name!r} for {self._flag}. Beside the text and "
                f"the id, it has {others}."
            )


def _groups(column: _Column) -> tuple[list[str], list[int]]:
    """Return the groups in order, each in its commonest spelling, and each review's number."""
    names: dict[str, str] = {}
    keys: dict[str, str] = {}
    for name, _ in Counter(column.cells).most_common():
        keys[name] = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        names.setdefault(keys[name], name or NO_GROUP)
    if len(names) > MAX_GROUPS or max(map(len, names)) > _LONGEST_GROUP:
        raise AbsaError(
            f"{column.place} has {len(names):,} different values, of up to "
            f"{max(map(len, names)):,} characters. --by compares up to {MAX_GROUPS} groups with "
            f"names of up to {_LONGEST_GROUP}. Name another column, such as a region."
        )
    # Digits are padded, so that "store 9" comes before "store 10".
    order = sorted(names, key=lambda key: (not key, re.sub(r"\d+", lambda m: m[0].zfill(20), key)))
    numbers = {key: number for number, key in enumerate(order)}
    return [names[key] for key in order], [numbers[keys[name]] for name in column.cells]


def _dates(
    column: _Column, rows: Sequence[Row], request: Request
) -> tuple[list[Reading | None], list[str]]:
    """Return each review's date, and a warning about those that have none."""
    cells = [*map(without_time, column.cells)]
    first_lines: dict[str, int] = {}
    for written, row in zip(cells, rows, strict=True):
        first_lines.setdefault(written, row.line)
    known = read_dates(first_lines, request.date_order, column.place)
    undated = [place for place, written in enumerate(cells) if written not in known]
    failed = [place for place in undated if not _means_no_date(cells[place])]
    if not known or len(failed) > max(1, _BAD_DATES * len(rows)):
        first = (failed or undated)[0]
        raise AbsaError(
            f"{column.place}: {column.cells[first][:40]!r} in line {rows[first].line} is no date "
            f"that can be read, and {len(failed or undated):,} cells in all are not. Write them as "
            "2026-03-31, or give --date another column."
        )
    lines = name_lines([rows[place].line for place in undated])
    warning = f"Reviews without a readable date are in no trend: {lines}."
    return [*map(known.get, cells)], [warning] if undated else []


def _means_no_date(written: str) -> bool:
    """Return whether a cell is a word such as "unknown", or a database's date for "none"."""
    zeros = ("0000-00-00", "0001-01-01", "1899-12-3", "1900-01-0", "1970-01-01", "9999-12-31")
    return written.startswith(zeros) or not re.search("[1-9]", written)
