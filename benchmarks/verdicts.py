"""How often the verdict claims a gain when two models are equally good.

    python -m benchmarks.verdicts

A text has one to three aspects, and a difficulty that both models share. Each model also has its
own good or bad luck with each text, so a text's aspects are often right or wrong together.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.document import POLARITIES
from absa_fl.tasks.comparison import Paired, compare, count_outcomes, matches_in
from absa_fl.tasks.metrics import GOLD, PAIRS, PREDICTED, RIGHT

_CLASS_SHARES = 0.25, 0.1, 0.65  # A small test set then often lacks the neutral class.


def guesses(labels: Ints, right: NDArray[np.bool_], generator: np.random.Generator) -> Ints:
    return np.where(right, labels, (labels + generator.integers(1, 3, len(labels))) % 3)


def polarity_outcomes(rows: int, generator: np.random.Generator) -> list[Floats]:
    """Return the outcomes of two models that are right about three rows in four."""
    texts = np.repeat(np.arange(rows), generator.choice([1, 2, 3], rows, p=[0.7, 0.2, 0.1]))[:rows]
    labels, ease = generator.choice(3, rows, p=_CLASS_SHARES), generator.normal(1.5, 1, rows)
    both = []
    for _ in range(2):
        chances = expit(ease + generator.normal(0, 1, rows))[texts]
        answers = guesses(labels, generator.random(rows) < chances, generator)
        both.append(count_outcomes(texts[-1] + 1, texts, labels, np.eye(3)[answers]))
    return both


def pair_outcomes(rows: int, generator: np.random.Generator) -> list[Floats]:
    """Do the same for models that find aspects, and also find some that are none."""
    both = polarity_outcomes(rows, generator)
    for outcomes in both:
        confusions, pairs = outcomes[:, :9].reshape(-1, 3, 3), matches_in(outcomes)[:, PAIRS]
        pairs[:, GOLD], pairs[:, RIGHT] = confusions.sum(axis=(1, 2)), confusions.trace(0, 1, 2)
        pairs[:, PREDICTED] = pairs[:, RIGHT] + generator.poisson(0.4, len(pairs))
    return both


def false_gains(task: str, rows: int, trials: int, seed: int) -> float:
    """Return the share of trials whose verdict is "better"."""
    generator = np.random.default_rng([seed, rows])
    draw = pair_outcomes if task == "pairs" else polarity_outcomes
    verdicts = [compare(Paired.of(*draw(rows, generator)), POLARITIES) for _ in range(trials)]
    return sum(one.verdict == "better" for one in verdicts) / trials


def main() -> None:
    for task in ("polarity", "pairs"):
        for rows in (15, 50, 500):
            print(f"{task}, {rows} rows: {false_gains(task, rows, trials=4000, seed=0):.1%}")


if __name__ == "__main__":
    main()
