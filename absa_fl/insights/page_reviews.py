"""The reviews that the page holds, and the queries by which its script finds those behind a number.

If they do not all fit, the figures take turns, so that a small figure keeps all its reviews, and a
large one a sample.
"""

import json
import math
import random
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from absa_fl.data.aspects import Span
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.findings import Finding
from absa_fl.insights.mentions import JudgedMention
from absa_fl.insights.themes import Stance

_UNSHOWN = 10  # A cell that no figure shows by itself gets its turn so many times later.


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
    complaint: bool = False  # It wants those with a complaint, in the theme if there is one.
    phrase: int | None = None  # Among the theme's complaints, and then its praise.
    review: int | None = None
    no_theme: bool = False

    @classmethod
    def of(cls, finding: Finding) -> tuple["Query", "Query"]:
        """Return the queries for a finding's own reviews, and for those of its baseline."""
        window = (finding.periods.start, finding.periods.stop) if finding.periods else None
        query = cls(
            finding.theme, finding.group, periods=window, complaint=finding.counts_complaints
        )
        if finding.is_change:
            return query, replace(query, other_periods=True)
        return query, replace(query, other_groups=True)

    def attribute(self, count: int) -> str:
        """Return the conditions as JSON, with the `count` of reviews that meet them."""
        conditions = {
            key: value
            for key, value in vars(self).items()
            if value is not None and value is not False
        }
        return json.dumps(conditions | {"count": count}, separators=(",", ":"))


class Embedded(NamedTuple):
    json: str  # It is safe inside a script element.
    reviews: int


class _InTheme(NamedTuple):
    theme: int
    stance: Stance
    phrases: list[int]


def embed_reviews(analysis: Analysis, groups: Sequence[str], most_bytes: int) -> Embedded:
    """Return the reviews and the names that the script needs, in at most so many bytes.

    `groups` has their names as the page shows them.
    """
    collection, result = analysis.collection, analysis.result
    names = {
        "themes": [theme.name for theme in result.themes],
        "groups": groups,
        "periods": collection.periods.names,
    }
    themes, records, left = _themes_by_review(analysis), {}, most_bytes - len(_json(names).encode())
    unplaced: dict[int, list[JudgedMention]] = {}
    for mention in analysis.sorted_mentions.unplaced:
        unplaced.setdefault(mention.review, []).append(mention)
    for review in _by_priority(analysis, themes):
        record = _json(_record(analysis, review, themes[review], unplaced.get(review, [])))
        if (left := left - len(record.encode()) - 1) < 0:
            break
        records[review] = record
    listed = ",".join(records[review] for review in sorted(records))
    return Embedded(f'{{"names":{_json(names)},"reviews":[{listed}]}}', len(records))


def _themes_by_review(analysis: Analysis) -> list[list[_InTheme]]:
    by_review: list[list[_InTheme]] = [[] for _ in analysis.collection.rows]
    for number, theme in enumerate(analysis.themes):
        complaints, praise, _ = analysis.highlights[number]
        phrases = [set(phrase.reviews) for phrase in (*complaints, *praise)]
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
        yield ("all", group), 1
        if not themes[review]:
            yield "no theme", 1
        for theme, stance, phrases in themes[review]:
            yield ("polarity", theme, stance.polarity), 1
            kind = theme, stance.complains
            yield ("group", kind, group), 1
            yield ("period", kind, period), 1
            yield ("both", kind, group, period), 1 if (theme, group) in named else _UNSHOWN
            yield from ((("phrase", theme, phrase), 1) for phrase in phrases)

    order, taken, turns = list(range(len(themes))), Counter[Hashable](), {}
    random.Random(0).shuffle(order)
    for review in order:
        delays = dict(figures(review))
        taken.update(delays.keys())
        earliest = min(taken[figure] * delay for figure, delay in delays.items())
        turns[review] = 0 if review in quoted else earliest
    return sorted(order, key=turns.__getitem__)


def _record(
    analysis: Analysis, review: int, themes: list[_InTheme], unplaced: list[JudgedMention]
) -> list[object]:
    """Return a review in the order in which page.js unpacks it."""

    def marks(mentions: Sequence[JudgedMention]) -> list[object]:
        return [[*mention.span, mention.polarity, _underlined(mention)] for mention in mentions]

    collection = analysis.collection
    row, day, stars = collection.rows[review], collection.dates[review], collection.stars[review]
    stances = [
        [theme, own.polarity, phrases, marks(own.mentions)] for theme, own, phrases in themes
    ]
    place = int(collection.group_of[review]), int(collection.period_of[review]), str(day or "")
    rating = "" if math.isnan(stars) else f"{stars:g}"
    return [review, row.text, row.line, row.id, *place, rating, stances, marks(unplaced)]


def _underlined(mention: JudgedMention) -> Sequence[Span]:
    """Return an opinion's words, or its sentence if it has neither words nor an aspect."""
    return mention.opinions if mention.term or mention.opinions else [mention.sentence]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
