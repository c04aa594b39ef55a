"""Divides the reviews' dates into days, weeks, months, quarters or years."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

from absa_fl.insights.dates import MONTHS, UNITS, Reading, Unit

_MOST_PERIODS = 26
_ENOUGH_REVIEWS = 100  # In a period, on average. With fewer, a theme's trend is mostly noise.
_NEARLY_ALL = 0.95
_FEWEST_PERIODS = 6  # A coarser unit is not worth going below this.


@dataclass(frozen=True)
class Periods:
    """The periods that have a review, by their first days and in order."""

    unit: Unit
    starts: list[date]

    @classmethod
    def of(cls, dates: Sequence[Reading]) -> "Periods":
        """Choose the finest unit whose periods are few enough to draw, and full enough to read.

        Most dates must be exact enough for it. One that is not, such as "2026", is in no period.
        """
        counts = Counter(dates)
        fitting = [[one for one in counts if one.lies_in_one(unit)] for unit in UNITS]
        options = [
            cls(unit, sorted({start_of(one.day, unit) for one in own}))
            for unit, own in zip(UNITS, fitting, strict=True)
        ]
        for (option, coarser), own in zip(pairwise(options), fitting, strict=False):
            dated = sum(counts[one] for one in own)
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
        month = f"{MONTHS[start.month - 1][:3].title()} {start.year}"
        return {
            "day": f"{start.day} {month}",
            "week": f"week of {start.day} {month}",
            "month": month,
            "quarter": f"Q{(start.month + 2) // 3} {start.year}",
            "year": str(start.year),
        }[self.unit]


def start_of(day: date, unit: Unit) -> date:
    """Return the first day of the period that holds `day`. A week begins on Monday."""
    if unit in ("day", "week"):
        return day - timedelta(days=day.weekday() if unit == "week" else 0)
    months = {"month": 1, "quarter": 3, "year": 12}[unit]
    return date(day.year, day.month - (day.month - 1) % months, 1)
