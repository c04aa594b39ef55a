"""Fills the page's template. Its figures and charts are plain HTML and SVG."""

import base64
import hashlib
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from itertools import pairwise
from os.path import commonprefix

import numpy as np

from absa_fl.core.text import templates_of
from absa_fl.data.labelled import count_lines
from absa_fl.data.reviews import unused_name
from absa_fl.inference.results import counted_together
from absa_fl.insights import charts
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.causes import Cause, headline
from absa_fl.insights.findings import FALSE_ALARMS
from absa_fl.insights.page_reviews import Query, embed_reviews
from absa_fl.insights.result import Quote, Rate, percent, points
from absa_fl.insights.tallies import FEWEST_REVIEWS

_PACKAGE = "absa_fl.insights"
_MAX_BYTES = 9_500_000
_MOST_CELLS = 20_000  # In the tables of groups, which would otherwise leave no room for reviews.
_SLACK = 1000  # Bytes for the sentence that says how many reviews the page holds.
_LONGEST_NAME, _FEW_GROUPS = 70, 15


def render(analysis: Analysis, title: str, most_bytes: int = _MAX_BYTES) -> str:
    """Return the page, with as many of the reviews as fit into `most_bytes`."""
    environment = templates_of(_PACKAGE)  # Never cached, since its globals hold the reviews.
    environment.filters |= {
        "points": lambda score: points(score).replace("-", "\u2212"),
        "stars": lambda stars: f"{stars:z.1f}".replace("-", "\u2212"),
        "thousands": "{:,}".format,
        "percent": percent,
        "pieces": _pieces,
    }
    script, collection = files(_PACKAGE).joinpath("page.js").read_text("utf-8"), analysis.collection
    groups = short_names(collection.groups)
    shown = dict(zip(collection.groups, groups, strict=True))
    environment.globals |= {
        "analysis": analysis,
        "result": analysis.result,
        "title": title,
        "groups": groups,
        "listed_groups": _listed_groups(analysis),
        "mean_stars": _mean_stars(analysis),
        "headline": lambda finding, also=(): headline(
            Cause(finding, [*also]), analysis.themes, collection, shown.__getitem__
        ),
        "skipped": counted_together(count_lines([collection.skipped])),
        "Query": Query,
        "Rate": Rate,
        "charts": charts,
        "chart_of": partial(charts.chart_of, analysis),
        "false_alarms": FALSE_ALARMS,
        "compared": min(len(analysis.themes), _MOST_CELLS // max(len(groups), 1)),
        "fewest_reviews": FEWEST_REVIEWS,
        "script": script,
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "style": files(_PACKAGE).joinpath("page.css").read_text("utf-8"),
    }
    template = environment.get_template("page.html.jinja")
    room = most_bytes - len(template.render(embedded=None).encode()) - _SLACK
    return template.render(embedded=embed_reviews(analysis, groups, room))


def short_names(names: Sequence[str]) -> list[str]:
    """Shorten each long name to its start, and the place where it first differs from all others."""
    half, ordered = _LONGEST_NAME // 2, sorted(names)
    shared = dict.fromkeys(names, 0)
    for pair in pairwise(ordered):
        for name in pair:
            shared[name] = max(shared[name], len(commonprefix(pair)))  # noqa: RUF071
    short: list[str] = []
    for name in names:
        if len(name) > _LONGEST_NAME:
            first = max(min(shared[name] - half // 2, len(name) - half), half)
            gap, rest = "\u2026" * (first > half), "\u2026" * (first + half < len(name))
            name = f"{name[:half]}{gap}{name[first : first + half]}{rest}"
        short.append(unused_name(name, short))
    return short


def _listed_groups(analysis: Analysis) -> list[tuple[int, str, int]]:
    """Return the number, name and size of each group. Of many, the largest come first."""
    sizes = enumerate(analysis.result.groups.items())
    listed = [(group, name, size) for group, (name, size) in sizes if size]
    return sorted(listed, key=lambda item: -item[2]) if len(listed) > _FEW_GROUPS else listed


def _mean_stars(analysis: Analysis) -> list[float | None]:
    """Return each group's mean rating."""
    collection = analysis.collection
    rated, size = ~np.isnan(collection.stars), len(collection.groups)
    sums, counts = (
        np.bincount(collection.group_of[rated], weights, size).tolist()
        for weights in (collection.stars[rated], None)
    )
    return [total / count if count else None for total, count in zip(sums, counts, strict=True)]


def _pieces(quote: Quote) -> list[tuple[str, str]]:
    """Cut a quote into pieces, each with its role: "aspect", "opinion" or none."""
    roles = [("aspect", quote.aspect), *(("opinion", span) for span in quote.opinions)]
    edges = sorted({0, len(quote.text), *(edge for _, span in roles for edge in span)})
    return [
        (quote.text[first:after], next((role for role, (a, b) in roles if a <= first < b), ""))
        for first, after in pairwise(edges)
    ]
