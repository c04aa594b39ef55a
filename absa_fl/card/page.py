"""Writes the card from its template. No path and no example is among the facts that it gets."""

import re
from pathlib import Path

from huggingface_hub import EvalResult, ModelCardData

from absa_fl.card.lineage import benchmark_credits, lineage_after
from absa_fl.card.scores import FEWEST_SITES, MEAN, CardScores, card_scores
from absa_fl.config.manifest import CARD, Manifest, runs_of
from absa_fl.data.pinned import credits_of
from absa_fl.runs.figures import TITLES
from absa_fl.runs.schema import Metrics
from absa_fl.runs.topics import CORPUS, SAMPLE_TEXT
from absa_fl.storage.files import replacing
from absa_fl.storage.sealed import sealed
from absa_fl.storage.templates import templates_of
from absa_fl.storage.text import printable


def write_card(folder: Path, metrics: Metrics | None) -> None:
    """Write the card of the model in `folder`, from the `metrics` of its run if they are known."""
    with replacing(folder / CARD) as partial:
        partial.write_bytes(card(Manifest.read(folder), metrics))


def card(manifest: Manifest, metrics: Metrics | None) -> bytes:
    environment = templates_of("absa_fl.card", escape=False)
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
