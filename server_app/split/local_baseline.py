"""Was it worth joining? A data set trains alone, with the federation's settings and start."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from absa_fl.errors import AbsaError
from absa_fl.report.page import write_results
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.schema import LocalBaseline, Metrics
from absa_fl.runtime import events
from absa_fl.tasks.span_metrics import USUAL_THRESHOLD
from absa_fl.tasks.verdict import compare
from server_app.federation import Federation
from server_app.split.training import SplitTraining


def train_alone(
    dataset: str, federation: Federation, folder: RunFolder, start: Callable[[Path], SplitTraining]
) -> None:
    """Train on one data set, and add the result to metrics.json at once, so that none is lost.

    `start` takes a checkpoint's path, and returns the training on whatever is pooled then.
    """
    metrics = Metrics.read(folder.metrics)
    if federation.fingerprints != metrics.fingerprints:
        raise AbsaError(
            f"The nodes' data has changed since the run in {folder.path}, so the scores would not "
            "compare. Put it back as it was, or start a new run in another folder."
        )
    result = metrics.datasets[dataset]
    if not (result.test and federation.holders(dataset) <= federation.manager.present):
        events.warn(f"{dataset} is away. Once it is back, --resume trains its model alone.")
        return
    checkpoint = folder.alone / f"{list(metrics.datasets).index(dataset)}.safetensors"
    with federation.only(dataset):
        training = start(checkpoint)
        if checkpoint.exists():
            training.resume()
        with training.saving_when_stopped(folder):
            training.run()
            test = training.test().by_dataset()[dataset]
            threshold = getattr(result.test, "threshold", USUAL_THRESHOLD)
            paired = training.against(folder.model, threshold)[dataset]
    comparison = compare(paired.reversed(), federation.task.classes)
    best = training.state.history.best
    result.alone = LocalBaseline(
        dev=best.dev.get(dataset),
        test=test,
        best_epoch=best.epoch,
        margin=comparison.margin,
        comparison=comparison,
    )
    write_results(folder, metrics)
    checkpoint.unlink()
    with suppress(OSError):  # It may hold the checkpoint of a node that is away.
        folder.alone.rmdir()
