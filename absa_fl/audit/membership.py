"""Tells from a finished model which canaries it was trained on, and what that says of epsilon.

Each attack gives every canary a score, without knowing which were planted. The bound is that of
Steinke, Nasr and Jagielski, "Privacy auditing with one (1) training run" (NeurIPS 2023).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, log_softmax
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from absa_fl.audit.results import Membership
from absa_fl.core.arrays import Floats
from absa_fl.data.document import Document, polarity_examples
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.subspace import PrivateStart, Subspace
from absa_fl.privacy.canaries import Canary
from absa_fl.training.clipping import PersonalData, clipped_gradients

CONFIDENCE = 0.95
_GUESSED_SHARES = 0.2, 0.5, 0.9  # Of the canaries, half from each end of the scores.
_RIDGE = 0.05
_KNOWN_ROWS = 1000


def by_loss(bundle: ModelBundle, canaries: Sequence[Canary]) -> Floats:
    """Score each canary by the model's confidence in its label. This needs only its answers."""
    model, labels = bundle.classifier, np.array([canary.label for canary in canaries])
    inputs = model.task.encode(
        bundle.featurizer(), polarity_examples(canary.document() for canary in canaries)
    )
    logits = model.infer(inputs).logits
    logits -= logits.mean(axis=0)  # So that the model's favourite class does not count.
    scores: Floats = log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return scores


def by_embeddings(bundle: ModelBundle, canaries: Sequence[Canary], public: Any) -> Floats:
    """Score each canary by how far its tokens' rows have moved from the `public` encoder's."""
    encoder: Any = bundle.classifier.encoder
    trained, before = (model.get_input_embeddings().weight for model in (encoder, public))
    moved = (trained - before).detach().norm(dim=1)
    encodings = bundle.featurizer().tokenize([canary.text for canary in canaries])
    return np.array([float(moved[encoding.ids].median()) for encoding in encodings])


def by_weights(
    bundle: ModelBundle,
    canaries: Sequence[Canary],
    known: Sequence[Document],
    start: PrivateStart,
    cores: Floats,
) -> Floats:
    """Score each canary by its share in a private run's `cores`, which a regression finds.

    The cores are a sum of the texts' gradients. The attacker is given the other training rows, as
    differential privacy allows.
    """
    model = bundle.classifier
    rows = [canary.document() for canary in canaries] + [*known[:_KNOWN_ROWS]]
    inputs, labels, _ = model.task.encode_labelled(bundle.featurizer(), rows)
    subspace, everyone = Subspace(model, start), np.arange(len(rows))
    subspace.write(-cores / 2)  # Half-way back to the start.
    parts = list(clipped_gradients(subspace, PersonalData(inputs, labels, everyone), everyone))
    subspace.write(np.zeros_like(cores))
    gradients = torch.stack([part.float() for part in parts])
    products = (gradients @ gradients.T).double() + _RIDGE * torch.eye(len(rows))
    shares = torch.linalg.solve(products, (gradients @ torch.tensor(-cores).float()).double())
    scores: Floats = shares.numpy()[: len(canaries)]
    return scores


def judge(scores: Mapping[str, Floats], canaries: Sequence[Canary], delta: float) -> Membership:
    """Return the best result of any attack. The bound allows for having tried them all."""
    planted = np.array([canary.planted for canary in canaries])
    tried = [
        (name, *_guess(values, planted, share))
        for name, values in scores.items()
        for share in _GUESSED_SHARES
    ]
    risk = (1 - CONFIDENCE) / len(tried)
    bounds = [lower_bound(right, guesses, len(planted), delta, risk) for _, right, guesses in tried]
    areas = {
        name: float(roc_auc_score(planted, values)) if planted.any() != planted.all() else 0.5
        for name, values in scores.items()
    }
    best = max(range(len(tried)), key=lambda at: (bounds[at], areas[tried[at][0]], tried[at][2]))
    attack, right, guesses = tried[best]
    return Membership(
        canaries=len(planted),
        planted=int(planted.sum()),
        attack=attack,
        guesses=guesses,
        right=right,
        epsilon_at_least=bounds[best],
        auc_by_attack=areas,
    )


def lower_bound(right: int, guesses: int, canaries: int, delta: float, risk: float) -> float:
    """Return the highest epsilon at which so many `right` guesses are rarer than `risk`."""

    def chance(epsilon: float) -> float:
        accuracy, fewer = expit(epsilon), np.arange(1, right + 1)
        tail = binom.sf(right - 1, guesses, accuracy)
        near = np.cumsum(binom.pmf(right - fewer, guesses, accuracy)) / fewer
        return float(tail + 2 * canaries * delta * near.max(initial=0))

    refuted, possible = 0.0, 20.0
    while possible - refuted > 1e-3:
        middle = (refuted + possible) / 2
        refuted, possible = (middle, possible) if chance(middle) < risk else (refuted, middle)
    return refuted


def _guess(scores: Floats, planted: NDArray[np.bool_], share: float) -> tuple[int, int]:
    """Call the highest scores planted and the lowest not, and return (right, all) guesses."""
    each, order = max(int(share * len(scores) / 2), 1), np.argsort(scores, kind="stable")
    return int(planted[order[-each:]].sum() + (~planted[order[:each]]).sum()), 2 * each
