"""Cross-entropy across two machines. A node computes it; the server carries it to newer logits."""

from dataclasses import dataclass

import numpy as np

from absa_fl.inputs import Floats, Ints


@dataclass(frozen=True)
class Loss:
    """For each of B examples, at logits `o`: the loss L [B] and its gradient dL/do [B, 3]."""

    values: Floats
    gradient: Floats


def cross_entropy(logits: Floats, labels: Ints) -> Loss:
    log_p = _log_softmax(logits)
    one_hot = np.eye(logits.shape[1])[labels]
    return Loss(-(one_hot * log_p).sum(axis=1), np.exp(log_p) - one_hot)


def carry(loss: Loss, old_logits: Floats, new_logits: Floats) -> Loss:
    """Exactly what `cross_entropy` would give at `new_logits`, for any `old_logits`:

    g' = g + softmax(o') - softmax(o)
    L' = L - (softmax(o) - g) . (log_softmax(o') - log_softmax(o))
    """
    old, new = _log_softmax(old_logits), _log_softmax(new_logits)
    target = np.exp(old) - loss.gradient
    return Loss(loss.values - (target * (new - old)).sum(axis=1), np.exp(new) - target)


def _log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=1, keepdims=True)
    result: Floats = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result
