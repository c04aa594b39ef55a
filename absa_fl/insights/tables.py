"""The result as tables: all figures and all reviews as CSV, and an overview in the terminal."""

from collections.abc import Callable, Iterator
from typing import TextIO

from absa_fl.core import console
from absa_fl.data.document import POLARITIES
from absa_fl.data.prose import words_at
from absa_fl.inference.tables import csv_writer, kept_cell
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.result import (
    Complaint,
    Insights,
    Rate,
    Sentiment,
    ThemeResult,
    percent,
    points,
)

_FIGURES = (
    *("kind", "theme", "group", "period", "reviews", "share"),
    *(*POLARITIES, "score", "low", "high", "text", "stars_lost"),
)
_REVIEWS = (
    *("row", "line", "id", "group", "date", "period"),
    *("theme", "polarity", "aspects", "opinions", "text"),
)

_LONGEST_CELL = 32_000  # Excel takes no more.
_CHANGES, _COMPLAINTS = 5, 10  # The terminal shows so many.

_Cells = dict[str, object]  # By the name of their column.


def write_figures(result: Insights, stream: TextIO) -> None:
    """Write a row for each figure of the page. Its `kind` says what it is."""
    write_row = csv_writer(stream, _FIGURES)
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
            aspects = "; ".join(mention.term for mention in mentions if mention.term)
            opinions = "; ".join(
                words_at(text, span) for mention in mentions for span in mention.opinions
            )
            themed[review].append(
                [theme.name, POLARITIES[polarity], aspects or None, opinions or None]
            )
    write_row = csv_writer(stream, _REVIEWS)
    groups, periods = [*collection.groups, None], [*collection.periods.names, None]
    for place, (row, day) in enumerate(zip(collection.rows, collection.dates, strict=True)):
        group, period = groups[collection.group_of[place]], periods[collection.period_of[place]]
        where = [row.row, row.line, row.id or None, kept_cell(group), day and str(day), period]
        for cells in themed[place] or [[None] * 4]:
            write_row([*where, *cells, row.text])


def show_insights(analysis: Analysis) -> None:
    """Print the top complaints and the first findings."""
    result, are_named = analysis.result, analysis.sorted_mentions.are_named
    columns: dict[str, Callable[[Complaint], str]] = {
        "complaint": lambda item: item.theme + " (not on your list)" * item.candidate,
        "reviews": lambda item: f"{item.reviews:,}",
        "share": lambda item: percent(item.share),
    }
    if result.stars:
        columns["stars lost"] = _cost
    if result.by:
        columns["concentrated in"] = lambda item: item.concentrated_in or ""
    if rows := [[cell(item) for cell in columns.values()] for item in result.complaints]:
        console.show_table(
            [*columns], rows[:_COMPLAINTS], (0, len(columns) - 1) if result.by else (0,)
        )
    for change in result.changes[:_CHANGES]:
        if change.counts_complaints:
            rate, before = change.complaints, change.baseline_complaints
            figures = f"{percent(rate.share)} of {rate.among:,} reviews, against "
            figures += f"{percent(before.share)} of {before.among:,}"
        else:
            figures = f"{points(change.score)} in {change.reviews:,} reviews, against "
            figures += f"{points(change.baseline.score)} in {change.baseline.reviews:,}"
        console.say(f"{change.text}: {figures}.")
    if more := len(result.changes[_CHANGES:]):
        console.say(f"Further findings: {more:,}.")
    has_opinions = any(theme.reviews for theme in result.themes)
    if has_opinions and not result.changes and (result.by or result.date):
        console.say("No change or difference is larger than chance could explain.")
    about = " about these aspects" if are_named else ""
    console.say(
        f"Reviews read: {result.reviews:,}. With a complaint{about}: {result.with_complaint:,}. "
        f"Themes: {len(result.themes)}. Reviews in none: {result.without_theme:,}."
    )


def _cost(complaint: Complaint) -> str:
    if not complaint.stars_lost_interval:
        return ""
    low, high = complaint.stars_lost_interval
    return f"{complaint.stars_lost:z.1f} ({low:z.1f} to {high:z.1f})"


def _figures(result: Insights) -> Iterator[_Cells]:
    yield {"kind": "all", "reviews": result.reviews}
    for complaint in result.complaints:
        low, high = complaint.stars_lost_interval or (None, None)
        cost = {"stars_lost": complaint.stars_lost, "low": low, "high": high}
        place: _Cells = {"theme": complaint.theme, "group": complaint.concentrated_in}
        yield {
            "kind": "top complaint",
            **place,
            **_rate(complaint),
            **cost,
            "text": complaint.trend,
        }
    for change in result.changes:
        names = change.periods or []
        period = " to ".join(dict.fromkeys(names[:1] + names[-1:])) or None
        place = {"theme": change.theme, "group": change.group, "period": period}
        if change.counts_complaints:
            own, baseline = _rate(change.complaints), _rate(change.baseline_complaints)
        else:
            own, baseline = _sentiment(change), _sentiment(change.baseline)
        yield {"kind": change.kind, **place, **own, "text": change.text}
        yield {"kind": "baseline", **place, **baseline}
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
        yield from ({"kind": kind, kind: name, **_sentiment(part)} for name, part in parts.items())
    for kind, phrases in (("praise", theme.praise), ("complaint", theme.complaints)):
        for phrase in phrases:
            words = ": ".join(filter(None, (phrase.term, phrase.opinion)))
            yield {"kind": kind, "reviews": phrase.reviews, "text": words}
    for quote in theme.quotes:
        yield {"kind": f"{quote.polarity} quote", "text": quote.text}


def _rate(rate: Rate) -> _Cells:
    return {"reviews": rate.reviews, "share": rate.share}


def _sentiment(sentiment: Sentiment) -> _Cells:
    low, high = sentiment.interval or (None, None)
    counts = {name: getattr(sentiment, name) for name in ("reviews", *POLARITIES)}
    return counts | {"score": sentiment.score, "low": low, "high": high}
