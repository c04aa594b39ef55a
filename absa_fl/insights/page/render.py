"""Fills the page's template. Its figures are plain HTML, and its script only lists reviews."""

import base64
import hashlib
from importlib.resources import files
from itertools import pairwise

from absa_fl.insights.analysis import Analysis
from absa_fl.insights.findings import FALSE_ALARMS, FEWEST_REVIEWS
from absa_fl.insights.page import trend
from absa_fl.insights.page.embedded import embed_reviews
from absa_fl.insights.page.queries import Query
from absa_fl.insights.result import Quote, points
from absa_fl.prediction.notes import with_languages_together
from absa_fl.storage.templates import templates_of

MAX_BYTES = 9_500_000

_PACKAGE = "absa_fl.insights.page"
_MOST_CELLS = 20_000  # In the tables of groups, which would otherwise leave no room for reviews.
_SLACK = 1000  # For the sentence that says how many reviews the page holds.


def render(analysis: Analysis, title: str, most_bytes: int = MAX_BYTES) -> str:
    """Return the page, with as many of the reviews as fit into `most_bytes`."""
    environment = templates_of(_PACKAGE)
    environment.filters |= {
        "points": lambda score: points(score).replace("-", "\u2212"),
        "thousands": "{:,}".format,
        "percent": lambda share: f"{share:.0%}" if share >= 0.01 or not share else "<1%",
        "pieces": _pieces,
    }
    script, style = (
        files(_PACKAGE).joinpath(n).read_text("utf-8") for n in ("page.js", "page.css")
    )
    periods = analysis.collection.periods
    environment.globals |= {
        "analysis": analysis,
        "result": analysis.result,
        "title": title,
        "skipped": with_languages_together(analysis.collection.skipped),
        "Query": Query,
        "frame": trend,
        "trend": lambda query: trend.trend(analysis.tallies[query.theme], periods, query),
        "false_alarms": FALSE_ALARMS,
        "compared": min(len(analysis.themes), _MOST_CELLS // max(len(analysis.result.groups), 1)),
        "fewest_reviews": FEWEST_REVIEWS,
        "script": script,
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "style": style,
    }
    template = environment.get_template("page.html.jinja")
    room = most_bytes - len(template.render(embedded=None).encode()) - _SLACK
    return template.render(embedded=embed_reviews(analysis, room))


def _pieces(quote: Quote) -> list[tuple[str, str]]:
    """Cut a quote into pieces, each with its role: "aspect", "opinion" or none."""
    roles = [("aspect", quote.aspect), *(("opinion", span) for span in quote.opinions)]
    edges = sorted({0, len(quote.text), *(edge for _, span in roles for edge in span)})
    return [
        (quote.text[first:after], next((role for role, (a, b) in roles if a <= first < b), ""))
        for first, after in pairwise(edges)
    ]
