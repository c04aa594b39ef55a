"""Lays out the page's charts: a theme's score by period, or the share of reviews that complain."""

from dataclasses import replace
from typing import NamedTuple

from absa_fl.core.arrays import Ints
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.page_reviews import Query
from absa_fl.insights.result import Rate, Sentiment, percent, points

WIDTH, HEIGHT = 400, 150
LEFT, RIGHT, TOP, BOTTOM = 42, WIDTH - 4, 8, HEIGHT - 22  # The edges of the plot.

_APART = 3  # Two lines stand so far to either side, so that neither hides the other's points.
_TOPS = (0.01, 0.02, 0.04, 0.06, 0.1, 0.16, 0.2, 0.3, 0.4, 0.6, 0.8, 1)  # Of a scale of shares.


class Point(NamedTuple):
    x: float
    y: float
    range: tuple[float, float] | None  # The heights of a score's interval.
    target: tuple[float, float]  # The left edge and the width of the area that selects it.
    joined: bool  # Whether a line leads here from the period before.
    title: str
    query: Query
    reviews: int


class Chart(NamedTuple):
    own: list[Point]
    others: list[Point]  # Of the other groups, where the chart is one group's.
    levels: list[tuple[float, str]]  # The height and the label of each rule.
    window: tuple[float, float] | None  # The left edge and the width of a finding's periods.


class _Value(NamedTuple):
    value: float
    interval: list[float] | None
    words: str
    reviews: int


def chart_of(analysis: Analysis, query: Query) -> Chart:
    """Draw what the `query` asks for. Scores all have one scale, and shares begin at 0."""
    periods, theme = analysis.collection.periods, query.theme or 0
    step = (RIGHT - LEFT) / len(periods)

    def lines_of(counts: Ints) -> list[Ints]:
        whole = counts.sum(axis=0)[:-1]
        own = whole if query.group is None else counts[query.group, :-1]
        return [own, whole - own]

    if query.complaint:
        pairs = zip(lines_of(analysis.complaints[theme]), lines_of(analysis.reviews), strict=True)
        lines = [[*map(_share, *pair)] for pair in pairs]
        highest = max((item.value for line in lines for item in line if item), default=0)
        low, high = 0.0, next(top for top in _TOPS if top >= highest)
        labels = {level: f"{100 * level:g}%" for level in (low, high / 2, high)}
    else:
        lines = [[*map(_score, line)] for line in lines_of(analysis.tallies[theme])]
        low, high, labels = -1, 1, {level: points(level) for level in (-1, -0.5, 0, 0.5, 1)}

    def height(value: float) -> float:
        return round(BOTTOM - (value - low) / (high - low) * (BOTTOM - TOP), 1)

    def drawn(line: list[_Value | None], asked: Query, side: int) -> list[Point]:
        """With two lines, each has its `side` of a period's column, which is -1 or 1."""
        drawn = []
        for index, item in enumerate(line):
            if item:
                middle, width = LEFT + (index + 0.5) * step, step / (2 if side else 1)
                ends = item.interval and (height(item.interval[0]), height(item.interval[1]))
                point = Point(
                    x=round(middle + side * _APART, 1),
                    y=height(item.value),
                    range=ends or None,
                    target=(round(middle - step / 2 * (side < 1), 1), round(width, 1)),
                    joined=bool(index and line[index - 1] and not periods.follows_a_gap(index)),
                    title=f"{periods.names[index]}: {item.words}",
                    query=replace(asked, periods=(index, index + 1)),
                    reviews=item.reviews,
                )
                drawn.append(point)
        return drawn

    window = None
    if query.periods:
        first, after = query.periods
        window = round(LEFT + first * step, 1), round((after - first) * step, 1)
    return Chart(
        drawn(lines[0], query, side=int(any(lines[1]))),
        drawn(lines[1], replace(query, other_groups=True), side=-1),
        [(height(level), label) for level, label in labels.items()],
        window,
    )


def _share(complaints: int, reviews: int) -> _Value | None:
    rate = Rate.of(complaints, reviews)
    words = f"{percent(rate.share)}, {rate.reviews:,} of {rate.among:,} reviews"
    return _Value(rate.share, None, words, rate.reviews) if reviews else None


def _score(tally: Ints) -> _Value | None:
    sentiment = Sentiment.of(tally)
    if sentiment.score is None or not sentiment.interval:
        return None
    span = " to ".join(map(points, sentiment.interval))
    words = f"{points(sentiment.score)} ({span}) in {sentiment.reviews:,}"
    return _Value(sentiment.score, sentiment.interval, words, sentiment.reviews)
