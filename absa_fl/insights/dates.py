"""Reads a column of dates as spreadsheets and databases write them, and divides them into periods.

The order of day and month is never guessed. A date counts as it is written, so its time of day and
its time zone are dropped.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple

from absa_fl.core.errors import AbsaError

DateOrder = Literal["dmy", "mdy", "ymd"]
Unit = Literal["day", "week", "month", "quarter", "year"]

ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
_UNITS: tuple[Unit, ...] = ("day", "week", "month", "quarter", "year")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)

_YEARS = range(1971, 2070)  # Databases write 1900-01-01 and 1970-01-01 where there is no date.
_LONGEST = 80
_SERIAL_ZERO, _UNIX_ZERO = date(1899, 12, 30), date(1970, 1, 1)
_TIME = re.compile(r"(?:[t\s,]|\bat\b)+\d{1,2}(?::\d\d|\.\d\d(?!\S)|\s?[ap]m\b).*")
_YEAR_LAST = re.compile(r"^[a-z ]+\d\d? \d\d:\d\d.*( \d{4})$")  # As in Wed Mar 25 10:00:00 2026.
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_PARTS = re.compile(r"([0-9]+)(?:st|nd|rd|th)?|([a-z]+)")
_NUMBER = re.compile(r"([0-9]{5,})(?:[.,][0-9]+)?")
_WORDED = re.compile(
    r"(?<![\w/.-])(?:(\d\d?)(?:st|nd|rd|th|er|\.)?[ -]+(?:(?:of|de) )?)?([^\W\d_]{3,})\.?"
    r"(?: (\d\d?)(?:st|nd|rd|th)?)?,?[ -]+(?:del? )?(\d{4})(?![\d/-])"
)
# No two of these give one name to different months, as Croatian and Polish do.
_LANGUAGES = "ca da de el es fi fr id it nb nl pl pt ro ru sv tr uk".split()
_RELATIVE = re.compile(
    r"today|yesterday|just now|(?:edited |about )?(?:(?P<count>\d{1,3})|an?) "
    r"(?P<unit>second|minute|hour|day|week|month|year)s? ago"
)
_IN_A_DAY = {"second": 86_400, "minute": 1440, "hour": 24}


_MOST_PERIODS = 26
_ENOUGH_REVIEWS = 100  # In a period, on average. With fewer, a theme's trend is mostly noise.
_NEARLY_ALL = 0.95
_FEWEST_PERIODS = 6  # A coarser unit is not worth going below this.


class ParsedDate(NamedTuple):
    day: date
    unit: Unit = "day"  # How much the cell says. A month or a quarter stands as its first day.

    def lies_in_one(self, unit: Unit) -> bool:
        return _UNITS.index(self.unit) <= _UNITS.index(unit)


@dataclass(frozen=True)
class Periods:
    """The periods that have a review, by their first days and in order."""

    unit: Unit
    starts: list[date]

    @classmethod
    def of(cls, dates: Sequence[ParsedDate]) -> "Periods":
        """Choose the finest unit whose periods are few enough to draw, and full enough to read.

        Most dates must be exact enough for it. One that is not, such as "2026", is in no period.
        """
        counts = Counter(dates)
        fitting = [[parsed for parsed in counts if parsed.lies_in_one(unit)] for unit in _UNITS]
        options = [
            cls(unit, sorted({start_of(parsed.day, unit) for parsed in exact_enough}))
            for unit, exact_enough in zip(_UNITS, fitting, strict=True)
        ]
        for (option, coarser), exact_enough in zip(pairwise(options), fitting, strict=False):
            dated = sum(counts[parsed] for parsed in exact_enough)
            is_full = dated >= max(_ENOUGH_REVIEWS * len(option), _NEARLY_ALL * len(dates))
            fits = len(option) <= _MOST_PERIODS and 2 * dated >= len(dates)
            if fits and (is_full or len(coarser) < _FEWEST_PERIODS):
                return option
        return options[-1]

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def names(self) -> list[str]:
        return [self._name(start) for start in self.starts]

    def follows_a_gap(self, index: int) -> bool:
        """Return whether the period before this one has no review."""
        before = start_of(self.starts[index] - timedelta(days=1), self.unit)
        return index > 0 and self.starts[index - 1] != before

    def _name(self, start: date) -> str:
        month = f"{_MONTHS[start.month - 1][:3].title()} {start.year}"
        return {
            "day": f"{start.day} {month}",
            "week": f"week of {start.day} {month}",
            "month": month,
            "quarter": f"Q{(start.month + 2) // 3} {start.year}",
            "year": str(start.year),
        }[self.unit]


def read_dates(
    cells: Mapping[str, int], order: DateOrder | None, column: str
) -> dict[str, ParsedDate]:
    """Parse each cell that is a date.

    `cells` has the column's distinct values, each with its first line, and `column` names it in
    errors. Without an `order`, it is the only one that fits every date.
    """
    options = {cell: by_order for cell in cells if (by_order := parse_by_order(cell))}

    def shown(cell: str) -> str:
        return f"{cell!r} in line {cells[cell]}"

    misfits = {
        candidate: next((c for c in options if candidate not in options[c]), None)
        for candidate in ORDERS
    }
    fitting = [candidate for candidate in ORDERS if misfits[candidate] is None]
    if order and (misfit := misfits[order]):
        raise AbsaError(
            f"{column}: {shown(misfit)} does not fit --date-order {order}. Correct one."
        )
    if not fitting:
        raise AbsaError(
            f"{column} mixes two orders: {shown(misfits['dmy'] or '')} is not day first, and "
            f"{shown(misfits['mdy'] or '')} is not month first. Write them all as 2026-03-31."
        )

    def years(candidate: DateOrder) -> int:
        return len({by_order[candidate].day.year for by_order in options.values()})

    # 25/03/24 could be in 2025. That counts only if the column then has no more years.
    if "ymd" in fitting and years("ymd") > min(map(years, fitting)):
        fitting.remove("ymd")
    for cell, by_order in () if order else options.items():
        if len(days := {by_order[candidate].day: candidate for candidate in reversed(fitting)}) > 1:
            choices = [
                f"--date-order {name} for {day.day} {_MONTHS[day.month - 1].title()} {day.year}"
                for day, name in reversed(days.items())
            ]
            raise AbsaError(f"{column}: which date is {shown(cell)}? Add {', or '.join(choices)}.")
    return {cell: by_order[order or fitting[0]] for cell, by_order in options.items()}


def parse_by_order(cell: str) -> dict[DateOrder, ParsedDate]:
    """Return what a cell `without_time` means under each order that can read it."""
    by_order, cell = {}, _in_english(cell)
    for order in ORDERS:
        with suppress(ValueError, OverflowError):
            if (parsed := _parse(cell, order)).day.year in _YEARS:
                by_order[order] = parsed
    return by_order


def without_time(cell: str) -> str:
    """Return a cell in lower case and without its time, so that a column has few distinct ones."""
    plain = unicodedata.normalize("NFKC", cell.strip()[:_LONGEST]).lower()
    year = _YEAR_LAST.search(plain)
    return _TIME.sub(year[1] if year else "", plain).strip()


def is_relative(cell: str) -> bool:
    return bool(_RELATIVE.fullmatch(cell))


def counted_back(cell: str, origin: date) -> ParsedDate | None:
    """Read a cell such as "3 days ago". "2 months ago" names a month, and no day."""
    if not (match := _RELATIVE.fullmatch(cell)):
        return None
    count = int(match["count"]) if match["count"] else int(cell not in ("today", "just now"))
    if match["unit"] == "year":
        return ParsedDate(date(max(origin.year - count, 1), 1, 1), "year")
    if match["unit"] == "month":
        year, month = divmod(12 * origin.year + origin.month - 1 - count, 12)
        return ParsedDate(date(year, month + 1, 1), "month")
    if match["unit"] == "week":
        return ParsedDate(origin - timedelta(weeks=count), "week")
    return ParsedDate(origin - timedelta(count // _IN_A_DAY.get(match["unit"], 1)))


def start_of(day: date, unit: Unit) -> date:
    """Return the first day of the period that holds `day`. A week begins on Monday."""
    if unit in ("day", "week"):
        return day - timedelta(days=day.weekday() if unit == "week" else 0)
    months = {"month": 1, "quarter": 3, "year": 12}[unit]
    return date(day.year, day.month - (day.month - 1) % months, 1)


def _in_english(cell: str) -> str:
    """Take a date with a month's name out of the words around it, and name the month in English."""
    for day, word, later_day, year in () if is_relative(cell) else _WORDED.findall(cell):
        is_english = any(name.startswith(word) for name in _MONTHS)
        if month := word if is_english else _foreign_months().get(word):
            return f"{day or later_day} {month} {year}"
    return cell


@cache
def _foreign_months() -> dict[str, str]:
    from babel.dates import get_month_names

    return {
        name.lower().rstrip("."): _MONTHS[number - 1]
        for language in _LANGUAGES
        for width in ("abbreviated", "wide")
        for context in ("format", "stand-alone")
        for number, name in get_month_names(width, context, language).items()
    }


def _parse(cell: str, order: DateOrder) -> ParsedDate:
    if whole := _NUMBER.fullmatch(cell):
        return _from_number(whole[1])
    parts = _PARTS.findall(_WEEKDAY.sub("", cell))
    numbers = [number for number, _ in parts if number]
    words = [word for _, word in parts if word not in ("", "of")]
    if words == ["q"]:
        quarter, year = sorted(numbers, key=len)
        return ParsedDate(date(_year(year), 3 * int(quarter) - 2, 1), "quarter")
    if words:
        (word,) = words
        (month,) = (n for n, name in enumerate(_MONTHS, 1) if name.startswith(word) and word[2:])
        if len(numbers) == 1:
            if len(numbers[0]) == 2 and (parts[0][0] or not re.search("[-']", cell)):
                raise ValueError("A day and a month, as in 15-Mar or March 15, lack their year.")
            return ParsedDate(date(_year(numbers[0]), month, 1), "month")
        day, year = numbers[::-1] if len(numbers[:1] and numbers[0]) == 4 else numbers
        return ParsedDate(date(_year(year), month, int(day)))
    if len(numbers) == 3:
        fields = dict(zip("ymd" if len(numbers[0]) == 4 else order, numbers, strict=True))
        if len(fields["d"]) > 2:
            raise ValueError("The year stands elsewhere.")
        return ParsedDate(date(_year(fields["y"]), int(fields["m"]), int(fields["d"])))
    if len(numbers) == 2:
        month_number, year = sorted(numbers, key=len)
        return ParsedDate(date(int(year), int(month_number), 1), "month")
    (year,) = numbers
    return ParsedDate(date(int(year), 1, 1), "year")


def _from_number(digits: str) -> ParsedDate:
    """Read a spreadsheet's count of days, 202603, 20260331, or Unix time down to nanoseconds."""
    if len(digits) == 5:
        return ParsedDate(_SERIAL_ZERO + timedelta(days=int(digits)))
    if len(digits) == 6:
        return ParsedDate(date(int(digits[:4]), int(digits[4:]), 1), "month")
    if len(digits) in (8, 14):
        return ParsedDate(date.fromisoformat(digits[:8]))
    if len(digits) not in (10, 13, 16, 19):
        raise ValueError("No date has so many digits.")
    return ParsedDate(_UNIX_ZERO + timedelta(seconds=int(digits[:10])))


def _year(digits: str) -> int:
    if len(digits) != 2:
        return int(digits)
    return int(digits) + (2000 if 2000 + int(digits) in _YEARS else 1900)
