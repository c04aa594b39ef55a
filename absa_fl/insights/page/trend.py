"""Where the marks of a trend go. Every chart has the same scale, from -100 to +100."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from absa_fl.arrays import Ints
from absa_fl.insights.page.queries import Query
from absa_fl.insights.periods import Periods
from absa_fl.insights.result import Sentiment

WIDTH, HEIGHT = 400, 150
LEFT, RIGHT, TOP, BOTTOM = 38, WIDTH - 4, 8, HEIGHT - 22


class Point(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    joined: bool  # Whether a line leads here from the period before.
    period: str
    sentiment: Sentiment
    query: Query


@dataclass(frozen=True)
class Trend:
    points: list[Point]
    others: list[Point]  # Of the other groups, where the trend is one group's.
    step: float  # The width of a period.
    window: tuple[float, float] | None  # The left edge and the width of a finding's periods.
    first: str
    last: str


def height_of(score: float) -> float:
    return round(TOP + (1 - score) / 2 * (BOTTOM - TOP), 1)


def trend(tallies: Ints, periods: Periods, query: Query) -> Trend:
    """Draw the scores of `query`'s group, from its theme's `tallies` [groups, periods + 1, 3]."""
    step, names = (RIGHT - LEFT) / len(periods), periods.names

    def line(by_period: Ints, asked: Query) -> list[Point]:
        points = []
        for index, name in enumerate(names):
            sentiment = Sentiment.of(by_period[index])
            if sentiment.score is not None and sentiment.interval:
                joined = (
                    index > 0 and by_period[index - 1].any() and not periods.follows_a_gap(index)
                )
                y, low, high = map(height_of, (sentiment.score, *sentiment.interval))
                x, own = (
                    round(LEFT + (index + 0.5) * step, 1),
                    replace(asked, periods=(index, index + 1)),
                )
                points.append(Point(x, y, low, high, bool(joined), name, sentiment, own))
        return points

    whole = tallies.sum(axis=0)
    own = whole if query.group is None else tallies[query.group]
    window = None
    if query.periods:
        first, after = query.periods
        window = round(LEFT + first * step, 1), round((after - first) * step, 1)
    others = line(whole - own, replace(query, other_groups=True))
    return Trend(line(own, query), others, round(step, 1), window, names[0], names[-1])
