"""The model card: a README.md for the Hugging Face hub, with a model's scores and lineage.

Others get the card, so it shows no path and no example. A server's shows no site's own score.
"""

import math
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Template

from absa_fl.config.manifest import CARD, Lineage, Manifest, PrivateRun, TrainingRun, training_runs
from absa_fl.core.files import replacing
from absa_fl.core.text import printable, templates_of
from absa_fl.data.base_data import PUBLIC_SETS
from absa_fl.data.pinned import BENCHMARKS, SPAN_BENCHMARKS, Credit, credits_of
from absa_fl.privacy.options import SHARED_NOISE_TRUST
from absa_fl.runs.metrics import (
    CORPUS,
    POOL,
    SAMPLE_TEXT,
    SCORE_KEYS,
    SCORE_TITLES,
    Metrics,
    named_scores,
)
from absa_fl.runs.ownership import sealed
from absa_fl.runs.tables import whole_opinion_notes

# Every owner gets a server's model, and knows their own score. So a mean of two gives the other's.
_FEWEST_SITES = 3
_MEAN = "Mean over the sites"


class _ScoreRow(NamedTuple):
    dataset: str
    aspects: int | None  # The labelled aspects that were scored. A server's card withholds them.
    scores: dict[str, float]  # By the keys of `SCORE_TITLES`, from 0 to 1.


def write_card(folder: Path, metrics: Metrics | None) -> None:
    """Write the card of the model in `folder`, from the `metrics` of its run if they are known."""
    manifest = Manifest.read(folder)
    if metrics and manifest.lineage == [None]:  # The metrics know what the model does not record.
        manifest.lineage = lineage_after(None, metrics)
    with replacing(folder / CARD) as partial:
        partial.write_bytes(card(manifest, metrics))


def card(manifest: Manifest, metrics: Metrics | None) -> bytes:
    """Return the card's content, with the checksum that shows whether a user has edited it."""
    runs = training_runs(manifest.lineage)
    rows = _score_rows(metrics) if metrics else []
    scored = {key for row in rows for key in row.scores}
    origin = metrics.topics.origin if metrics and metrics.topics else None
    text = _template().render(
        front_matter=_front_matter(manifest, rows),
        model=manifest,
        lineage=manifest.lineage,
        runs=runs,
        last=runs[-1],
        own_runs=[run for run in runs[:-1] if not (run and run.base_data)] + runs[-1:],
        metrics=metrics,
        rows=rows,
        shared_noise_trust=SHARED_NOISE_TRUST,
        titles={key: title for key, title in SCORE_TITLES.items() if key in scored},
        whole_opinion_notes=whole_opinion_notes(
            [kind for kind, key in SCORE_KEYS.items() if key in scored], "sentences"
        ),
        fewest_sites=_FEWEST_SITES,
        mean=_MEAN,
        credits=_benchmark_credits(runs),
        topic_credits=credits_of(["topic_corpus/"]) if origin == CORPUS else [],
        topics_of_sample=origin == SAMPLE_TEXT,
    )
    return sealed(text)


def lineage_after(earlier: Lineage | None, metrics: Metrics) -> Lineage:
    """Add the run of `metrics` to the lineage of the model that it may have started from."""
    settings = metrics.settings
    deployed = settings.engine == "deployed"
    source = "own" if deployed else metrics.data.source
    run = TrainingRun(
        absa_fl=metrics.absa_fl,
        secure=settings.mode == "secure",
        deployed=deployed,
        finds_aspects=metrics.finds_aspects,
        sample=source == "sample",
        benchmarks=[*metrics.datasets] if source == "benchmarks" else [],
        base_data=[*metrics.datasets] if source == "base" else [],
        privacy=_weakest_guarantee(metrics),
        public_start=settings.public_start and not earlier,  # A base has an entry of its own.
        word_tables=settings.train_word_tables,
    )
    return [*(earlier or [None]), run] if earlier or settings.start_from else [run]


def _weakest_guarantee(metrics: Metrics) -> PrivateRun | None:
    if not metrics.privacy:
        return None
    guarantees = metrics.privacy.nodes.values()
    return PrivateRun(
        epsilon=math.ceil(100 * max(guarantee.epsilon for guarantee in guarantees)) / 100,
        delta=max(guarantee.delta for guarantee in guarantees),
        by_person=all(guarantee.unit == "person" for guarantee in guarantees),
        every_node=len(guarantees) == len(metrics.nodes),
        start=metrics.privacy.start,
        shared_noise=any(guarantee.shared_noise for guarantee in guarantees),
    )


def _benchmark_credits(runs: Iterable[TrainingRun | None]) -> dict[str, list[Credit]]:
    """Return the makers and terms of each public data set that some run has trained on."""
    files: dict[str, list[str]] = {}
    for run in filter(None, runs):
        if run.public_start or (run.privacy and run.privacy.start == "public"):
            files["Public start"] = ["spans/mams/", "spans/dmaste/"]
        for name in filter(PUBLIC_SETS.__contains__, run.base_data):
            files[name] = [PUBLIC_SETS[name].train]
        for name in run.benchmarks:
            if run.finds_aspects:
                used = [f"spans/{file}" for file in SPAN_BENCHMARKS.get(name, ())]
            else:
                used = [f"benchmarks/{file}" for file in BENCHMARKS.get(name, ())]
            files.setdefault(name, []).extend(used)
    return {name: credits_of(used) for name, used in files.items()}


def _score_rows(metrics: Metrics) -> list[_ScoreRow]:
    """Return each data set's test scores, or for a server's run only their mean over the sites."""
    rows = [
        _ScoreRow(name, result.test.rows, named_scores(result.test))
        for name, result in metrics.datasets.items()
        if result.test and named_scores(result.test)
    ]
    if metrics.settings.engine != "deployed":
        return rows
    # The pool's scores are already those of three or more sites together.
    name, fewest = (POOL, 1) if POOL in metrics.datasets else (_MEAN, _FEWEST_SITES)
    columns = {key: [row.scores[key] for row in rows if key in row.scores] for key in SCORE_TITLES}
    means = {
        key: round(fmean(column), 3) for key, column in columns.items() if len(column) >= fewest
    }
    return [_ScoreRow(name, None, means)] if means else []


def _front_matter(manifest: Manifest, rows: list[_ScoreRow]) -> str:
    task = "token-classification" if manifest.extraction else "text-classification"
    results = [
        EvalResult(
            task_type=task,
            task_name="Aspect-based sentiment analysis",
            dataset_type=_hub_id(row.dataset),
            dataset_name=_one_line(row.dataset),
            dataset_split="test",
            metric_type=key,
            metric_name=SCORE_TITLES[key],
            metric_value=round(value, 4),
        )
        for row in rows
        for key, value in row.scores.items()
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


@cache  # Compiling takes longer than a short run's training.
def _template() -> Template:
    environment = templates_of("absa_fl.runs", escape=False)
    environment.filters |= {"code": _code, "cell": lambda text: _code(text).replace("|", "\\|")}
    return environment.get_template("card.md.jinja")
