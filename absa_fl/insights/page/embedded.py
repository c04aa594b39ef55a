"""The reviews that a page holds, so that a reader can go from a number to its reviews.

If they do not all fit, every figure's reviews take turns, so that a small figure keeps all of its
own and a large one a random sample.
"""

import json
import random
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from absa_fl.insights.analysis import Analysis
from absa_fl.insights.themes import Stance

_UNSHOWN = 10  # A cell that no figure shows by itself gets its turn so many times later.


class Embedded(NamedTuple):
    json: str  # It is safe inside a script element.
    reviews: int


class _InTheme(NamedTuple):
    theme: int
    stance: Stance
    phrases: list[int]


def embed_reviews(analysis: Analysis, most_bytes: int) -> Embedded:
    """Return the reviews and the names that the script needs, in at most so many bytes."""
    collection, result = analysis.collection, analysis.result
    names = {
        "themes": [theme.name for theme in result.themes],
        "groups": collection.groups,
        "periods": collection.periods.names,
    }
    themes, records, left = _themes_by_review(analysis), {}, most_bytes - len(_json(names).encode())
    for review in _in_turn(analysis, themes):
        record = _json(_record(analysis, review, themes[review]))
        if (left := left - len(record.encode()) - 1) < 0:
            break
        records[review] = record
    listed = ",".join(records[review] for review in sorted(records))
    return Embedded(f'{{"names":{_json(names)},"reviews":[{listed}]}}', len(records))


def _themes_by_review(analysis: Analysis) -> list[list[_InTheme]]:
    by_review: list[list[_InTheme]] = [[] for _ in analysis.collection.rows]
    for number, (theme, chosen) in enumerate(
        zip(analysis.themes, analysis.highlights, strict=True)
    ):
        phrases = [set(phrase.reviews) for side in chosen.phrases for phrase in side]
        for stance in theme.stances:
            said = [place for place, reviews in enumerate(phrases) if stance.review in reviews]
            by_review[stance.review].append(_InTheme(number, stance, said))
    return by_review


def _in_turn(analysis: Analysis, themes: list[list[_InTheme]]) -> list[int]:
    """Order the reviews by their earliest turn in any figure. The quoted ones come first."""
    collection = analysis.collection
    groups, periods = collection.group_of.tolist(), collection.period_of.tolist()
    named = {(one.theme, one.group) for one in analysis.findings}
    quoted = {one.review for chosen in analysis.highlights for one in chosen.quotes}

    def figures(review: int) -> Iterator[tuple[Hashable, int]]:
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
        own = list(figures(review))
        taken.update(figure for figure, _ in own)
        turns[review] = 0 if review in quoted else min(taken[one] * delay for one, delay in own)
    return sorted(order, key=turns.__getitem__)


def _record(analysis: Analysis, review: int, themes: list[_InTheme]) -> list[object]:
    """Return a review in the order in which page.js unpacks it."""
    collection = analysis.collection
    row, day = collection.rows[review], collection.dates[review]
    stances = [
        [
            theme,
            stance.polarity,
            phrases,
            [[*m.span, m.polarity, m.opinions] for m in stance.mentions],
        ]
        for theme, stance, phrases in themes
    ]
    place = int(collection.group_of[review]), int(collection.period_of[review])
    return [review, row.text, row.line, row.id, *place, str(day or ""), stances]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
