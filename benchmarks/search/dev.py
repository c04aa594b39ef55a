"""The pooled dev data, and what a model makes of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from absa_fl.config.datasets import benchmarks
from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.datasets import split_examples
from absa_fl.data.document import Example, Split
from absa_fl.data.splits import sentence_key
from absa_fl.model.bundle import ModelBundle
from absa_fl.tasks import calibration
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.inputs import Inputs


@dataclass(frozen=True)
class Pool:
    examples: list[Example]  # In the order in which the server numbers those of three nodes.
    inputs: Inputs
    labels: Ints
    nodes: Ints

    @classmethod
    def of(cls, split: Split, bundle: ModelBundle) -> Self:
        held = [split_examples(dataset)[split] for dataset in benchmarks()]
        examples = [example for one in held for example in one]
        return cls(
            examples,
            bundle.featurizer().encode(examples),
            np.array([example.label for example in examples]),
            np.repeat(np.arange(len(held)), [len(one) for one in held]),
        )

    @property
    def shares(self) -> Floats:
        return np.bincount(self.labels) / len(self.labels)

    def mean_f1(self, logits: Floats) -> float:
        predicted, masks = logits.argmax(axis=1), [self.nodes == n for n in set(self.nodes)]
        return 100 * float(
            np.mean([f1_score(self.labels[m], predicted[m], average="macro") for m in masks])
        )

    def scores(self, logits: Floats, shares: Floats) -> dict[str, float]:
        """Balanced decisions divide the calibrated probabilities by the classes' `shares`."""
        losses = calibration.losses_by_temperature(
            POLARITY, logits, self.labels, calibration.TEMPERATURES
        )
        fit = calibration.fit(losses, len(logits))
        return {
            "F1": self.mean_f1(logits),
            "balanced F1": self.mean_f1(logits / fit.temperature - np.log(shares)),
            "loss": fit.dev_loss_after,
        }

    def memory_use(self, bundle: ModelBundle) -> dict[str, float]:
        """How sharp the attention is, whether it tells the nodes apart, and what `u` decides."""
        model, parts = bundle.classifier, []
        hook = model.memory.register_forward_hook(lambda _, given, u: parts.append((given[0], u)))
        with hook:
            logits, attention = model.infer(self.inputs)
        assert attention is not None
        order = np.argsort(np.argsort(self.inputs.lengths, kind="stable"))  # `infer` sorts.
        h, u = (torch.cat(part)[order] for part in zip(*parts, strict=True))
        with torch.inference_mode():
            constant = model.head(h + u.mean(dim=0)).cpu().numpy()
        return {
            "entropy": float(entropy(attention, axis=1).mean()),
            "node from p, %": self._node_accuracy(np.log(attention + 1e-12)),
            "node from h, %": self._node_accuracy(h.cpu().numpy()),
            "changed by a constant u, %": 100 * np.mean(constant.argmax(1) != logits.argmax(1)),
        }

    def _node_accuracy(self, features: Floats) -> float:
        """Of a linear probe, over five folds of whole sentences."""
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        sentences = [sentence_key(example.text) for example in self.examples]
        folds = cross_val_score(probe, features, self.nodes, groups=sentences, cv=GroupKFold(5))
        return 100 * float(folds.mean())
