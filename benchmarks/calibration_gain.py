"""The calibration error on the benchmarks' test sets, without and with the fitted temperature.

python benchmarks/calibration_gain.py runs/quick
"""

from pathlib import Path

import numpy as np
import typer
from scipy.special import softmax

from absa_fl.core import console
from absa_fl.core.environment import data_folder
from absa_fl.data.datasets import find_datasets, split_examples
from absa_fl.model.bundle import ModelBundle
from absa_fl.tasks.calibration import calibration_error


def main(model: Path) -> None:
    bundle, rows = ModelBundle.load(model), []
    for dataset in find_datasets([], data_folder()).datasets:
        test = split_examples(dataset)["test"]
        logits, _ = bundle.classifier.infer(bundle.featurizer().encode(test))
        labels = np.array([example.label for example in test])
        errors = (
            calibration_error(softmax(logits / temperature, axis=1), labels)
            for temperature in (1, bundle.temperature)
        )
        rows.append([dataset.name, *(f"{100 * error:.1f}" for error in errors)])
    console.show_table(["error in points", "T = 1", f"T = {bundle.temperature:.2f}"], rows)


if __name__ == "__main__":
    typer.run(main)
