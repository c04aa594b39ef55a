"""How far a difference between two settings could be chance."""

from collections.abc import Mapping, Sequence

import numpy as np

from absa_fl.arrays import Ints
from absa_fl.data.document import Example
from absa_fl.data.hold_out import sentence_key
from absa_fl.tasks.metrics import macro_f1s
from absa_fl.tasks.polarity import POLARITY

DRAWS = 5000

Runs = Sequence[Mapping[str, Sequence[int]]]  # For each seed, the predictions by benchmark.


def paired_intervals(
    tests: Mapping[str, Sequence[Example]], changed: Runs, base: Runs
) -> dict[str, list[float]]:
    """Return the 95% interval of the gain in macro-F1, for each benchmark and for their `mean`.

    A draw resamples the seeds and the test sentences, and scores both settings on the same ones.
    A sentence's aspects stay together, since they are often right or wrong together.
    """
    generator, classes = np.random.default_rng(0), len(POLARITY.classes)
    seeds = _resampled(generator, len(base)) / len(base)
    gains = {}
    for name, examples in tests.items():
        _, sentences = np.unique([sentence_key(one.text) for one in examples], return_inverse=True)
        labels = np.array([one.label for one in examples])
        times = _resampled(generator, sentences.max() + 1)[:, sentences].astype(np.float64)
        f1 = np.zeros((2, len(base), DRAWS))
        for side, runs in enumerate((changed, base)):
            for seed, run in enumerate(runs):
                cells = np.eye(classes**2)[classes * labels + run[name]]
                f1[side, seed] = macro_f1s((times @ cells).reshape(DRAWS, classes, -1))
        gains[name] = (seeds.T * (f1[0] - f1[1])).sum(axis=0)
    gains["mean"] = np.mean(list(gains.values()), axis=0)
    return {name: np.quantile(one, [0.025, 0.975]).tolist() for name, one in gains.items()}


def _resampled(generator: np.random.Generator, count: int) -> Ints:
    """Return how often each of `count` items is drawn, [DRAWS, count]."""
    return generator.multinomial(count, np.full(count, 1 / count), DRAWS)
