"""Writes the card from its template. No path and no example is among the facts that it gets."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from huggingface_hub import EvalResult, ModelCardData

from absa_fl.config.manifest import CARD, Lineage, Manifest, PrivateRun, TrainingRun, runs_of
from absa_fl.core.files import replacing
from absa_fl.core.text import printable, templates_of
from absa_fl.data.pinned import BENCHMARKS, PUBLIC_START, SPAN_BENCHMARKS, Credit, credits_of
from absa_fl.runs.metrics import POOL, TITLES, Metrics, figures
from absa_fl.runs.ownership import sealed
from absa_fl.training.topics import CORPUS, SAMPLE_TEXT

# MERGED absa_fl.card.lineage:
# The runs that a model has come through, and the public data that they used.


def lineage_after(earlier: Lineage | None, metrics: Metrics) -> Lineage:
    """Add the run of `metrics` to the lineage of the model that it may have started from."""
    deployed, source = metrics.settings.engine == "deployed", metrics.data.source
    public = not deployed and source in ("benchmarks", "sample")
    run = TrainingRun(
        absa_fl=metrics.absa_fl,
        secure=metrics.settings.mode == "secure",
        deployed=deployed,
        finds_aspects=metrics.finds_aspects,
        sample=public and source == "sample",
        benchmarks=[name for name in metrics.datasets if public and source == "benchmarks"],
        public_start=metrics.settings.public_start,
        word_tables=metrics.settings.mode == "split" and metrics.settings.train_word_tables,
    )
    if privacy := metrics.privacy:
        run.privacy = PrivateRun(
            epsilon=math.ceil(100 * max(one.epsilon for one in privacy.nodes.values())) / 100,
            delta=max(one.delta for one in privacy.nodes.values()),
            by_person=all(one.unit == "person" for one in privacy.nodes.values()),
            every_node=len(privacy.nodes) == len(metrics.nodes),
            start=privacy.start,
        )
    return [*(earlier or [None]), run] if earlier or metrics.settings.start_from else [run]


def benchmark_credits(runs: Iterable[TrainingRun | None]) -> dict[str, list[Credit]]:
    """Return the makers and terms of each public data set that some run has trained on."""
    files: dict[str, list[str]] = {}
    for run in filter(None, runs):
        if run.public_start or (run.privacy and run.privacy.start == "public"):
            files["Public start"] = list(PUBLIC_START)
        for name in run.benchmarks:
            if run.finds_aspects:
                used = [f"spans/{file}" for file in SPAN_BENCHMARKS.get(name, ())]
            else:
                used = [f"benchmarks/{file}" for file in BENCHMARKS.get(name, ())]
            files.setdefault(name, []).extend(used)
    return {name: credits_of(used) for name, used in files.items()}


# MERGED absa_fl.card.scores:
# The test scores that a model card may show.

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


# MERGED absa_fl.card.page:
# (the docstring above is this part's)


def write_card(folder: Path, metrics: Metrics | None) -> None:
    """Write the card of the model in `folder`, from the `metrics` of its run if they are known."""
    with replacing(folder / CARD) as partial:
        partial.write_bytes(card(Manifest.read(folder), metrics))


def card(manifest: Manifest, metrics: Metrics | None) -> bytes:
    environment = templates_of("absa_fl.runs", escape=False)
    environment.filters |= {"code": _code, "cell": lambda text: _code(text).replace("|", "\\|")}
    lineage = manifest.lineage or (lineage_after(None, metrics) if metrics else [None])
    runs = runs_of(lineage)
    scores = card_scores(metrics) if metrics else []
    origin = metrics.topics.origin if metrics and metrics.topics else None
    text = environment.get_template("card.md.jinja").render(
        front_matter=_front_matter(manifest, scores),
        model=manifest,
        lineage=lineage,
        runs=runs,
        last=runs[-1],
        metrics=metrics,
        scores=scores,
        titles={key: TITLES[key] for key in TITLES if any(key in one.figures for one in scores)},
        fewest_sites=FEWEST_SITES,
        mean=MEAN,
        credits=benchmark_credits(runs),
        topic_credits=credits_of(["topic_corpus/"]) if origin == CORPUS else [],
        topics_of_sample=origin == SAMPLE_TEXT,
    )
    return sealed(text)


def _front_matter(manifest: Manifest, scores: list[CardScores]) -> str:
    task = "token-classification" if manifest.extraction else "text-classification"
    results = [
        EvalResult(
            task_type=task,
            task_name="Aspect-based sentiment analysis",
            dataset_type=_hub_id(one.dataset),
            dataset_name=_one_line(one.dataset),
            dataset_split="test",
            metric_type=key,
            metric_name=TITLES[key],
            metric_value=round(value, 4),
        )
        for one in scores
        for key, value in one.figures.items()
    ]
    return ModelCardData(
        model_name=f"absa-fl-{manifest.preset}",
        base_model=manifest.base_encoder.name if manifest.base_encoder else None,
        language=manifest.languages or None,
        library_name="absa-fl",
        pipeline_tag=task,
        tags=["aspect-based-sentiment-analysis", "federated-learning"],
        inference=False,  # The hub's own pipelines cannot run it.
        eval_results=results or None,
    ).to_yaml()


def _hub_id(name: str) -> str:
    """Write a data set's name with only the signs that the hub allows in an id."""
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-") or "data"


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _code(text: str) -> str:
    """Return a name as a code span, in which no Markdown or HTML has any effect."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * ("`" in text)
    return f"{fence}{space}{_one_line(text)}{space}{fence}"
