"""Was it worth joining? Each data set trains alone, with the federation's settings and start."""

import gc
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from absa_fl.config.settings import Settings
from absa_fl.errors import AbsaError
from absa_fl.runs.folder import RunFolder
from absa_fl.tasks.metrics import difference_margin
from absa_fl.terminal import console
from server_app.federation import Federation
from server_app.initial_model import build_model
from server_app.loop import SplitTraining


def check_comparable(federation: Federation) -> None:
    if len(federation.datasets) < 2:
        raise AbsaError("--compare-alone needs two or more data sets. Add a --data, or drop it.")


def still_to_train(metrics: dict[str, Any]) -> list[str]:
    datasets = metrics["datasets"]
    return [name for name in datasets if datasets[name]["test"] and "alone" not in datasets[name]]


def train_alone(federation: Federation, settings: Settings, folder: RunFolder) -> None:
    """Each result goes into metrics.json as it comes, so a stopped run loses none."""
    metrics = folder.read_metrics()
    for name in still_to_train(metrics):
        gc.collect()  # The last model and its optimiser.
        console.say(f"\nAlone    {name}")
        scores = metrics["datasets"][name]
        checkpoint = folder.alone / f"{list(metrics['datasets']).index(name)}.safetensors"
        alone = _alone(name, federation, settings, checkpoint, metrics["fingerprints"])
        if alone is None:
            console.warn(f"{name} is away. Once it is back, --resume trains its model alone.")
            continue
        scores["alone"] = alone
        confusions = (np.array(one["test"]["confusion"]) for one in (scores, scores["alone"]))
        scores["alone"]["margin"] = difference_margin(*confusions)
        folder.write_results(metrics)
        checkpoint.unlink()
        with suppress(OSError):  # It may hold that of a node that is away.
            folder.alone.rmdir()


def _alone(
    name: str, federation: Federation, settings: Settings, checkpoint: Path, expected: list[str]
) -> dict[str, Any] | None:
    folder = RunFolder(settings.out)
    bundle, _ = build_model(settings.model_copy(update={"resume": True}), folder)
    fingerprints = [shard.fingerprint for shard in federation.encode(bundle)]
    if fingerprints != expected:
        raise AbsaError(
            f"The nodes' data has changed since the run in {folder.path}, so the scores would not "
            "compare. Put it back as it was, or start a new run in another folder."
        )
    if not federation.holders(name) <= federation.attendance.present:
        return None
    with federation.only(name):
        training = SplitTraining(federation, bundle, settings, checkpoint)
        if checkpoint.exists():
            training.resume()
        with training.saving_when_stopped(folder):
            training.run()
            test = training.test()
    best = training.state.tally.best
    return {"dev": best.dev.get(name), "test": test.by_dataset()[name], "best_epoch": best.epoch}
