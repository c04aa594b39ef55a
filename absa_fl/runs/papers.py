"""The two papers' test macro-F1, in points, as they print it."""

from dataclasses import dataclass

from absa_fl.config.settings import Settings
from absa_fl.data.pinned import BENCHMARKS

# Qin et al. 2021, by setting and BERT's size: the headline run, and the mean of five seeds.
_TM_FL: dict[tuple[str, str], tuple[tuple[float, ...], tuple[float, ...]]] = {
    ("single", "base"): ((73.40, 76.26, 71.02), (73.15, 76.02, 70.70)),
    ("union", "base"): ((76.87, 78.68, 74.80), (76.21, 78.30, 74.40)),
    ("fl", "base"): ((75.11, 76.95, 73.32), (74.90, 76.51, 72.42)),
    ("tm-fl-random", "base"): ((75.57, 77.01, 73.39), ()),
    ("tm-fl", "base"): ((76.78, 77.58, 73.54), (76.45, 76.99, 72.69)),
    ("single", "large"): ((74.73, 77.80, 72.38), (73.98, 77.47, 71.98)),
    ("union", "large"): ((79.87, 80.09, 76.15), (79.60, 79.50, 75.90)),
    ("fl", "large"): ((78.21, 78.28, 73.46), (77.77, 78.04, 72.95)),
    ("tm-fl-random", "large"): ((78.52, 78.75, 73.49), ()),
    ("tm-fl", "large"): ((79.25, 79.00, 73.63), (79.00, 78.76, 73.44)),
}
_ABSA_DEBERTA = (79.36, 83.42)  # Silva and Marcacini 2021, who leave out TWITTER.

_TITLES = {
    "single": "single",
    "union": "union",
    "fl": "FL",
    "tm-fl-random": "TM-FL with a random matrix",
    "tm-fl": "TM-FL",
}
_BY_MEMORY = {"off": "fl", "random": "tm-fl-random", "pretrained": "tm-fl"}


@dataclass(frozen=True)
class Published:
    """A row of a paper's table."""

    title: str
    headline: dict[str, float]  # By benchmark.
    mean: dict[str, float]  # Of five seeds. Not every row has one.


def published(setting: str, preset: str) -> Published | None:
    """Return the row for one of `reproduce`'s settings, if a paper has one."""
    if setting == "absa-deberta":
        return Published("ABSA-DeBERTa", _by_benchmark(_ABSA_DEBERTA), {})
    if setting not in _TITLES:
        return None
    size = "large" if "large" in preset else "base"
    return Published(
        f"{_TITLES[setting]} on BERT-{size}", *map(_by_benchmark, _TM_FL[setting, size])
    )


def nearest(settings: Settings, datasets: int) -> Published:
    """Return the row to show beside a run on this number of benchmarks."""
    if settings.preset == "deberta":
        setting = "absa-deberta"
    elif datasets == 1:
        setting = "single"
    elif settings.federation.nodes == 1 and settings.model.memory == "off":
        setting = "union"
    else:
        setting = _BY_MEMORY[settings.model.memory]
    row = published(setting, settings.preset)
    assert row
    return row


def _by_benchmark(figures: tuple[float, ...]) -> dict[str, float]:
    return dict(zip(BENCHMARKS, figures, strict=False))
