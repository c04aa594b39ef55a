"""python -m benchmarks.behaviour runs/quick runs/large

It prints each model's accuracy on each kind of the suite, and its macro-F1 on MAMS's dev file,
whose sentences have aspects of different polarities.
The last figure is for real Yelp sentences: the mean of the accuracies on their two polarities.
"""

from itertools import chain
from pathlib import Path
from statistics import fmean

import typer

from absa_fl.core import console
from absa_fl.core.environment import data_folder
from absa_fl.data.document import Example
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import ReadOptions
from absa_fl.inference.evaluation import polarity_scores
from absa_fl.inference.predictor import Predictor
from absa_fl.runs.tables import points
from benchmarks.behaviour import suite
from benchmarks.behaviour.yelp import yelp_sentences

MAMS_DEV = "spans/mams/val.xml"


def main(models: list[Path], precision: str = "fp32", mistakes: bool = False) -> None:
    kinds, mams, rows = suite(), data_folder() / MAMS_DEV, []
    yelp = yelp_sentences(data_folder())
    for model in models:
        predictor = Predictor.load(model, "auto", precision, None)
        right = [_right(predictor, examples, mistakes) for examples in kinds.values()]
        real = fmean(fmean(_right(predictor, one, show=False)) for one in yelp) if yelp else None
        shares = [*map(fmean, right), fmean(chain(*right)), _macro_f1(predictor, mams), real]
        rows.append([str(model), *map(points, shares)])
    console.show_table(["accuracy", *kinds, "all", "MAMS macro-F1", "Yelp"], rows)


def _right(predictor: Predictor, examples: list[Example], show: bool) -> list[bool]:
    answers = predictor.probabilities(examples).argmax(axis=1).tolist()
    right = [answer == one.label for answer, one in zip(answers, examples, strict=True)]
    for one, is_right in zip(examples, right, strict=True):
        if show and not is_right:
            console.say(f"Wrong about {one.aspect}: {one.text}")
    return right


def _macro_f1(predictor: Predictor, file: Path) -> float | None:
    if not file.exists():
        return None
    examples = read_labelled([file], ReadOptions())[0].examples
    probabilities = predictor.probabilities(examples)
    return polarity_scores(examples, probabilities).macro_f1


if __name__ == "__main__":
    typer.run(main)
