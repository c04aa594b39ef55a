"""The test scores that a model card may show."""

from statistics import fmean
from typing import NamedTuple

from absa_fl.runs.figures import TITLES, figures
from absa_fl.runs.schema import POOL, Metrics

# Every owner gets a server's model, and knows their own score. So a mean of two gives the other's.
FEWEST_SITES = 3
MEAN = "Mean over the sites"


class CardScores(NamedTuple):
    dataset: str
    rows: int | None  # The labelled aspects that were scored. A mean does not tell.
    figures: dict[str, float]  # By the keys of `TITLES`, from 0 to 1.


def card_scores(metrics: Metrics) -> list[CardScores]:
    """Return each data set's scores, or for a server's run only their mean over the sites."""
    tested = [
        CardScores(name, one.test.rows, figures(one.test))
        for name, one in metrics.datasets.items()
        if one.test and one.test.rows
    ]
    if metrics.settings.engine != "deployed":
        return tested
    if POOL in metrics.datasets:  # It is a sum of three or more.
        return [
            CardScores(POOL, None, {key: round(f, 3) for key, f in one.figures.items()})
            for one in tested
        ]
    by_key = {key: [one.figures[key] for one in tested if key in one.figures] for key in TITLES}
    means = {
        key: round(fmean(all_), 3) for key, all_ in by_key.items() if len(all_) >= FEWEST_SITES
    }
    return [CardScores(MEAN, None, means)] if means else []
