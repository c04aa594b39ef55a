"""The result as CSV: one table of all figures, and one of the reviews in each theme."""

import csv
from collections.abc import Iterator
from typing import TextIO

from absa_fl.core import console
from absa_fl.data.document import POLARITIES
from absa_fl.data.prose import words_at
from absa_fl.inference.tables import kept_cell, row_writer
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.result import Insights, Sentiment, ThemeResult, points

# MERGED absa_fl.insights.tables:
# (the docstring above is this part's)

_FIGURES = (
    *("kind", "theme", "group", "period", "reviews", "share"),
    *(*POLARITIES, "score", "low", "high", "text"),
)
_REVIEWS = (
    *("row", "line", "id", "group", "date", "period"),
    *("theme", "polarity", "aspects", "opinions", "text"),
)

_LONGEST_CELL = 32_000  # Excel takes no more.

_Cells = dict[str, object]  # By the name of their column.


def write_figures(result: Insights, stream: TextIO) -> None:
    """Write a row for each figure of the page. Its `kind` says what it is."""
    csv.writer(stream).writerow(_FIGURES)
    write_row = row_writer(stream)
    for cells in _figures(result):
        cells["group"] = kept_cell(cells.get("group"))
        write_row(map(cells.get, _FIGURES))


def write_reviews(analysis: Analysis, stream: TextIO) -> None:
    """Write a row for each theme of each review, and one for a review that is in none."""
    collection = analysis.collection
    themed: list[list[list[object]]] = [[] for _ in collection.rows]
    for theme in analysis.themes:
        for review, polarity, mentions in theme.stances:
            text = collection.rows[review].text
            aspects = "; ".join(one.term for one in mentions)
            opinions = "; ".join(words_at(text, span) for one in mentions for span in one.opinions)
            themed[review].append([theme.name, POLARITIES[polarity], aspects, opinions or None])
    csv.writer(stream).writerow(_REVIEWS)
    write_row = row_writer(stream)
    groups, periods = [*collection.groups, None], [*collection.periods.names, None]
    for place, (row, day) in enumerate(zip(collection.rows, collection.dates, strict=True)):
        group, period = groups[collection.group_of[place]], periods[collection.period_of[place]]
        where = [row.row, row.line, row.id or None, kept_cell(group), day and str(day), period]
        for cells in themed[place] or [[None] * 4]:
            write_row([*where, *cells, row.text])


def _figures(result: Insights) -> Iterator[_Cells]:
    yield {"kind": "all", "reviews": result.reviews}
    for change in result.changes:
        names = change.periods or []
        period = " to ".join(dict.fromkeys(names[:1] + names[-1:])) or None
        place = {"theme": change.theme, "group": change.group, "period": period}
        yield {"kind": change.kind, **place, **_sentiment(change), "text": change.text}
        yield {"kind": "baseline", **place, **_sentiment(change.baseline)}
    for theme in result.themes:
        yield from ({"theme": theme.name, **cells} for cells in _of_theme(theme))


def _of_theme(theme: ThemeResult) -> Iterator[_Cells]:
    yield {
        "kind": "theme",
        **_sentiment(theme),
        "share": theme.share,
        "text": "; ".join(theme.terms)[:_LONGEST_CELL],
    }
    for kind, parts in (("group", theme.groups), ("period", theme.periods)):
        yield from ({"kind": kind, kind: name, **_sentiment(one)} for name, one in parts.items())
    for kind, phrases in (("praise", theme.praise), ("complaint", theme.complaints)):
        for one in phrases:
            words = f"{one.term}: {one.opinion}" if one.opinion else one.term
            yield {"kind": kind, "reviews": one.reviews, "text": words}
    for quote in theme.quotes:
        yield {"kind": f"{quote.polarity} quote", "text": quote.text}


def _sentiment(sentiment: Sentiment) -> _Cells:
    low, high = sentiment.interval or (None, None)
    counts = {name: getattr(sentiment, name) for name in ("reviews", *POLARITIES)}
    return counts | {"score": sentiment.score, "low": low, "high": high}


# MERGED absa_fl.terminal.insights:
# What `absa-fl insights` prints: the head of its page.

_CHANGES, _THEMES, _TERMS = 5, 10, 3


def show_insights(result: Insights) -> None:
    for change in result.changes[:_CHANGES]:
        console.say(
            f"{change.text}: {points(change.score)} in {change.reviews:,} reviews, against "
            f"{points(change.baseline.score)} in {change.baseline.reviews:,}."
        )
    if more := len(result.changes[_CHANGES:]):
        console.say(f"Further findings: {more:,}.")
    if not result.changes and (result.by or result.date):
        console.say("No change or difference is larger than chance could explain.")
    rows = [
        [
            *(theme.name, f"{theme.reviews:,}", f"{theme.share:.0%}", points(theme.score)),
            " to ".join(map(points, theme.interval or ())),
            ", ".join(theme.other_terms[:_TERMS]),
        ]
        for theme in result.themes[:_THEMES]
    ]
    if rows:
        console.show_table(["theme", "reviews", "share", "score", "range", "also"], rows, (0, 5))
    console.say(
        f"Of {result.reviews:,} reviews, {result.reviews - result.without_theme:,} are in "
        f"{len(result.themes)} theme{'s' * (len(result.themes) != 1)}."
    )
