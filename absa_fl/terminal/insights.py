"""What `absa-fl insights` prints: the head of its page."""

from absa_fl.insights.result import Insights, points
from absa_fl.terminal import console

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
