"""The papers' task: is a sentence negative, neutral or positive about a given aspect?"""

from collections.abc import Sequence

import numpy as np

from absa_fl.core.arrays import Ints
from absa_fl.data.document import POLARITIES, Example, Mention
from absa_fl.privacy.label_noise import noise_rate_for
from absa_fl.tasks.base import Task
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.inputs import Inputs


class PolarityTask(Task):
    """Each example has one unit, which is its aspect, and the label that its file gives it."""

    classes = POLARITIES
    max_units = 1

    def encode(self, featurizer: Featurizer, mentions: Sequence[Mention]) -> Inputs:
        return featurizer.encode(mentions)

    def labels(self, examples: Sequence[Example], inputs: Inputs) -> Ints:
        return np.array([example.label for example in examples], dtype=np.int64)

    def noise_rate(self, label_epsilon: float | None) -> float:
        return noise_rate_for(label_epsilon)


POLARITY = PolarityTask()
