"""Fills the page's template. Its figures and charts are plain HTML and SVG.

The page also holds the reviews, and its script lists those behind a number. If they do not all fit,
the figures take turns, so that a small figure keeps all its reviews, and a large one a sample.
"""

import base64
import hashlib
import json
import random
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from itertools import pairwise
from typing import NamedTuple

from absa_fl.core.arrays import Ints
from absa_fl.core.text import templates_of
from absa_fl.data.aspects import Span
from absa_fl.data.labelled import count_lines
from absa_fl.inference.results import counted_together
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.dates import Periods
from absa_fl.insights.findings import FALSE_ALARMS, FEWEST_REVIEWS, Finding
from absa_fl.insights.mentions import JudgedMention
from absa_fl.insights.result import Quote, Sentiment, points
from absa_fl.insights.themes import Stance

_PACKAGE = "absa_fl.insights"
_MAX_BYTES = 9_500_000
_MOST_CELLS = 20_000  # In the tables of groups, which would otherwise leave no room for reviews.
_SLACK = 1000  # Bytes for the sentence that says how many reviews the page holds.
_UNSHOWN = 10  # A cell that no figure shows by itself gets its turn so many times later.
# A chart's size, and the edges of its plot. Every chart has the same scale, from -100 to +100.
_WIDTH, _HEIGHT = 400, 150
_LEFT, _RIGHT, _TOP, _BOTTOM = 38, _WIDTH - 4, 8, _HEIGHT - 22


def render(analysis: Analysis, title: str, most_bytes: int = _MAX_BYTES) -> str:
    """Return the page, with as many of the reviews as fit into `most_bytes`."""
    environment = templates_of(_PACKAGE)  # Never cached, since its globals hold the reviews.
    environment.filters |= {
        "points": lambda score: points(score).replace("-", "\u2212"),
        "thousands": "{:,}".format,
        "percent": lambda share: f"{share:.0%}" if share >= 0.01 or not share else "<1%",
        "pieces": _pieces,
    }
    script = files(_PACKAGE).joinpath("page.js").read_text("utf-8")
    periods = analysis.collection.periods
    environment.globals |= {
        "analysis": analysis,
        "result": analysis.result,
        "title": title,
        "skipped": counted_together(count_lines([analysis.collection.skipped])),
        "Query": Query,
        "height_of": _height_of,
        "size": (_WIDTH, _HEIGHT),
        "edges": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "trend": lambda query: _trend(analysis.tallies[query.theme], periods, query),
        "false_alarms": FALSE_ALARMS,
        "compared": min(len(analysis.themes), _MOST_CELLS // max(len(analysis.result.groups), 1)),
        "fewest_reviews": FEWEST_REVIEWS,
        "script": script,
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "style": files(_PACKAGE).joinpath("page.css").read_text("utf-8"),
    }
    template = environment.get_template("page.html.jinja")
    room = most_bytes - len(template.render(embedded=None).encode()) - _SLACK
    return template.render(embedded=_embed_reviews(analysis, room))


@dataclass(frozen=True)
class Query:
    """The reviews behind one number, as page.js looks them up.

    They meet every condition that is set. All numbers are places in the result.
    """

    theme: int | None = None
    group: int | None = None
    other_groups: bool = False  # It wants every group but that one.
    periods: tuple[int, int] | None = None  # The first, and the one after the last.
    other_periods: bool = False  # It wants the dated reviews outside those.
    polarity: int | None = None
    phrase: int | None = None  # Among the theme's praise, and then its complaints.
    review: int | None = None
    no_theme: bool = False

    @classmethod
    def of(cls, finding: Finding) -> tuple["Query", "Query"]:
        """Return the queries for a finding's own reviews, and for those of its baseline."""
        window = (finding.periods.start, finding.periods.stop) if finding.periods else None
        query = cls(finding.theme, finding.group, periods=window)
        if finding.is_change:
            return query, replace(query, other_periods=True)
        return query, replace(query, other_groups=True)

    def attribute(self, count: int) -> str:
        """Return the conditions as JSON, with the `count` of reviews that meet them."""
        conditions = {
            key: value
            for key, value in asdict(self).items()
            if value is not None and value is not False
        }
        return json.dumps(conditions | {"count": count}, separators=(",", ":"))


def _pieces(quote: Quote) -> list[tuple[str, str]]:
    """Cut a quote into pieces, each with its role: "aspect", "opinion" or none."""
    roles = [("aspect", quote.aspect), *(("opinion", span) for span in quote.opinions)]
    edges = sorted({0, len(quote.text), *(edge for _, span in roles for edge in span)})
    return [
        (quote.text[first:after], next((role for role, (a, b) in roles if a <= first < b), ""))
        for first, after in pairwise(edges)
    ]


class _Point(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    joined: bool  # Whether a line leads here from the period before.
    period: str
    sentiment: Sentiment
    query: Query


class _Trend(NamedTuple):
    points: list[_Point]
    others: list[_Point]  # Of the other groups, where the trend is one group's.
    step: float  # The width of a period.
    window: tuple[float, float] | None  # The left edge and the width of a finding's periods.
    first: str
    last: str


def _trend(tallies: Ints, periods: Periods, query: Query) -> _Trend:
    """Draw the scores of `query`'s group, from its theme's `tallies` [groups, periods + 1, 3]."""
    step, names = (_RIGHT - _LEFT) / len(periods), periods.names

    def line(by_period: Ints, asked: Query) -> list[_Point]:
        points = []
        for index, name in enumerate(names):
            sentiment = Sentiment.of(by_period[index])
            if sentiment.score is None or not sentiment.interval:
                continue
            x = round(_LEFT + (index + 0.5) * step, 1)
            y, low, high = map(_height_of, (sentiment.score, *sentiment.interval))
            joined = index > 0 and by_period[index - 1].any() and not periods.follows_a_gap(index)
            in_period = replace(asked, periods=(index, index + 1))
            points.append(_Point(x, y, low, high, bool(joined), name, sentiment, in_period))
        return points

    whole = tallies.sum(axis=0)
    of_group = whole if query.group is None else tallies[query.group]
    window = None
    if query.periods:
        first, after = query.periods
        window = round(_LEFT + first * step, 1), round((after - first) * step, 1)
    others = line(whole - of_group, replace(query, other_groups=True))
    return _Trend(line(of_group, query), others, round(step, 1), window, names[0], names[-1])


def _height_of(score: float) -> float:
    return round(_TOP + (1 - score) / 2 * (_BOTTOM - _TOP), 1)


class _Embedded(NamedTuple):
    json: str  # It is safe inside a script element.
    reviews: int


class _InTheme(NamedTuple):
    theme: int
    stance: Stance
    phrases: list[int]


def _embed_reviews(analysis: Analysis, most_bytes: int) -> _Embedded:
    """Return the reviews and the names that the script needs, in at most so many bytes."""
    collection, result = analysis.collection, analysis.result
    names = {
        "themes": [theme.name for theme in result.themes],
        "groups": collection.groups,
        "periods": collection.periods.names,
    }
    themes, records, left = _themes_by_review(analysis), {}, most_bytes - len(_json(names).encode())
    for review in _by_priority(analysis, themes):
        record = _json(_record(analysis, review, themes[review]))
        if (left := left - len(record.encode()) - 1) < 0:
            break
        records[review] = record
    listed = ",".join(records[review] for review in sorted(records))
    return _Embedded(f'{{"names":{_json(names)},"reviews":[{listed}]}}', len(records))


def _themes_by_review(analysis: Analysis) -> list[list[_InTheme]]:
    by_review: list[list[_InTheme]] = [[] for _ in analysis.collection.rows]
    for number, theme in enumerate(analysis.themes):
        praise, complaints = analysis.highlights[number].phrases
        phrases = [set(phrase.reviews) for phrase in (*praise, *complaints)]
        for stance in theme.stances:
            places = [place for place, reviews in enumerate(phrases) if stance.review in reviews]
            by_review[stance.review].append(_InTheme(number, stance, places))
    return by_review


def _by_priority(analysis: Analysis, themes: list[list[_InTheme]]) -> list[int]:
    """Order the reviews by their earliest turn in any figure. The quoted ones come first."""
    collection = analysis.collection
    groups, periods = collection.group_of.tolist(), collection.period_of.tolist()
    named = {(finding.theme, finding.group) for finding in analysis.findings}
    quoted = {quote.review for highlights in analysis.highlights for quote in highlights.quotes}

    def figures(review: int) -> Iterator[tuple[Hashable, int]]:
        """Yield each figure that counts the review, with a factor that delays its turn."""
        group, period = groups[review], periods[review]
        if not themes[review]:
            yield "no theme", 1
        for theme, stance, phrases in themes[review]:
            yield ("polarity", theme, stance.polarity), 1
            yield ("group", theme, group), 1
            yield ("period", theme, period), 1
            yield ("both", theme, group, period), 1 if (theme, group) in named else _UNSHOWN
            yield from ((("phrase", theme, phrase), 1) for phrase in phrases)

    order, taken, turns = list(range(len(themes))), Counter[Hashable](), {}
    random.Random(0).shuffle(order)
    for review in order:
        delays = dict(figures(review))
        taken.update(delays.keys())
        earliest = min(taken[figure] * delay for figure, delay in delays.items())
        turns[review] = 0 if review in quoted else earliest
    return sorted(order, key=turns.__getitem__)


def _record(analysis: Analysis, review: int, themes: list[_InTheme]) -> list[object]:
    """Return a review in the order in which page.js unpacks it."""
    collection = analysis.collection
    row, day = collection.rows[review], collection.dates[review]
    stances = []
    for theme, stance, phrases in themes:
        marks = [
            [*mention.span, mention.polarity, _underlined(mention)] for mention in stance.mentions
        ]
        stances.append([theme, stance.polarity, phrases, marks])
    place = int(collection.group_of[review]), int(collection.period_of[review])
    return [review, row.text, row.line, row.id, *place, str(day or ""), stances]


def _underlined(mention: JudgedMention) -> Sequence[Span]:
    """Return an opinion's words, or its sentence if it has neither words nor an aspect."""
    return mention.opinions if mention.term or mention.opinions else [mention.sentence]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
