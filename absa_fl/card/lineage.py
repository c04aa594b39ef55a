"""The runs that a model has come through, and the public data that they used."""

import math
from collections.abc import Iterable

from absa_fl.config.manifest import Lineage, PrivateRun, TrainingRun
from absa_fl.data.pinned import BENCHMARKS, PUBLIC_START, SPAN_BENCHMARKS, Credit, credits_of
from absa_fl.runs.schema import Metrics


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
