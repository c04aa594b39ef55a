"""What prediction's faster precisions cost a trained model."""

from pathlib import Path
from statistics import fmean

import numpy as np

from absa_fl.core import console
from absa_fl.core.environment import data_folder
from absa_fl.data.datasets import find_datasets, split_examples
from absa_fl.inference.evaluation import polarity_scores
from absa_fl.inference.predictor import Predictor
from absa_fl.runs.tables import points


def score(model: Path) -> None:
    splits = [split_examples(dataset) for dataset in find_datasets((), data_folder()).datasets]
    rows, exact = [], None
    for precision in ("fp32", "bf16", "int8"):
        predictor = Predictor.load(model, "cpu", precision, None)
        means, polarities = [], []
        for parts in ([one["dev"] for one in splits], [one["test"] for one in splits]):
            scores = []
            for examples in parts:
                shares = predictor.probabilities(examples)
                scores.append(polarity_scores(examples, shares).macro_f1)
                polarities.append(shares.argmax(axis=1))
            means.append(points(fmean(scores)))
        chosen = np.concatenate(polarities)
        exact = chosen if exact is None else exact
        rows.append([precision, *means, f"{np.mean(chosen != exact):.2%}"])
    console.show_table(["", "mean dev F1", "mean test F1", "polarities changed"], rows)
