"""What a model gains or loses by judging an aspect in its sentence, and not in the whole text.

    python -m benchmarks.context MODEL [REVIEWS...]

It scores the benchmarks' dev data as it is, and with each sentence hidden among four others of its
benchmark. REVIEWS are labelled files of real reviews, which are scored as one set.
"""

import random
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from absa_fl.config.datasets import benchmarks
from absa_fl.core import console
from absa_fl.data.datasets import split_examples
from absa_fl.data.document import Example
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import ReadOptions
from absa_fl.inference.evaluation import polarity_scores
from absa_fl.inference.predictor import Predictor
from absa_fl.runs.tables import points

_OTHERS = 4
_STOPS = (".", "!", "?")


def among_others(examples: list[Example]) -> list[Example]:
    """Put each sentence at a random place among others. One without a full stop comes last."""
    source, reviews = random.Random(0), []
    for one in examples:
        texts = [e.text for e in examples if e.text != one.text and e.text.endswith(_STOPS)]
        others = source.sample(texts, _OTHERS)
        place = source.randint(0, _OTHERS) if one.text.endswith(_STOPS) else _OTHERS
        text = " ".join([*others[:place], one.text, *others[place:]])
        start = sum(len(other) + 1 for other in others[:place]) + (one.start or 0)
        reviews.append(replace(one, text=text, start=start))
    return reviews


def main(model: Path, reviews: Annotated[list[Path] | None, typer.Argument()] = None) -> None:
    dev = {dataset.name: split_examples(dataset)["dev"] for dataset in benchmarks()}
    sets = {
        "LAP14 and REST14": dev["LAP14"] + dev["REST14"],
        "the same, among others": among_others(dev["LAP14"]) + among_others(dev["REST14"]),
        "TWITTER": dev["TWITTER"],
    }
    if reviews:
        sets["reviews"] = [e for one in read_labelled(reviews, ReadOptions()) for e in one.examples]
    rows = [[name, f"{len(examples):,}"] for name, examples in sets.items()]
    for context in ("text", "sentence"):
        predictor = Predictor.load(model, "auto", "fp32", None, context)
        for row, examples in zip(rows, sets.values(), strict=True):
            shares = predictor.probabilities(examples)
            scores = polarity_scores(examples, shares)
            row.append(f"{points(scores.accuracy)} / {points(scores.macro_f1)}")
    console.show_table(["accuracy / macro-F1", "examples", "text", "sentence"], rows)


if __name__ == "__main__":
    typer.run(main)
