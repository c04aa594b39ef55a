"""Softmax cross-entropy across two machines: a node computes it, and the server corrects it.

Throughout, `o` stands for the logits [U, C] of U units over C classes, and `g` for dL/do.
"""

from dataclasses import dataclass

import numpy as np

from absa_fl.arrays import Floats, Ints


@dataclass(frozen=True)
class Loss:
    """Each unit's loss L [U] and its gradient dL/do [U, C], at some logits `o`."""

    values: Floats
    gradient: Floats

    def take(self, units: Ints) -> "Loss":
        return Loss(self.values[units], self.gradient[units])


def cross_entropy(logits: Floats, labels: Ints, noise_rate: Floats | float = 0) -> Loss:
    """Return the loss of `labels` [U], each of which was redrawn with the probability r.

    L = -log((1 - r) softmax(o)[label] + r / C)

    So the model learns the true labels' probabilities, and not those of the noisy ones.
    """
    log_p, one_hot = _log_softmax(logits), np.eye(logits.shape[1])[labels]
    if not np.any(noise_rate):
        return Loss(-(one_hot * log_p).sum(axis=1), np.exp(log_p) - one_hot)
    joint = log_p + label_log_likelihood(one_hot, noise_rate)
    reported = np.logaddexp.reduce(joint, axis=1, keepdims=True)
    return Loss(np.maximum(-reported[:, 0], 0), np.exp(log_p) - np.exp(joint - reported))


def label_log_likelihood(one_hot: Floats, noise_rate: Floats | float) -> Floats:
    """Return log P(the reported label | the true class), [U, C].

    With it, the gradient of the noisy loss is softmax(o) - softmax(o + this).
    """
    rate = np.reshape(noise_rate, (-1, 1))
    with np.errstate(divide="ignore"):
        result: Floats = np.log((1 - rate) * one_hot + rate / one_hot.shape[1])
    return result


def allow_for_noise(loss: Loss, logits: Floats, noise_rate: Floats) -> Loss:
    """Turn a node's plain loss at `logits` into the loss of its noisy labels.

    The server does this, and not the node, because only a plain loss can be moved to newer logits.
    """
    if not noise_rate.any():
        return loss
    return cross_entropy(logits, targets(loss, logits).argmax(axis=1), noise_rate)


def targets(loss: Loss, logits: Floats) -> Floats:
    """Return softmax(o) - g, [U, C]. For a plain loss at `logits`, that is the one-hot labels."""
    return np.exp(_log_softmax(logits)) - loss.gradient


def correct_stale_gradient(loss: Loss, old_logits: Floats, new_logits: Floats) -> Loss:
    """Return exactly the loss that the node would have computed at `new_logits`.

    g' = g + softmax(o') - softmax(o)
    L' = L - (softmax(o) - g) . (log_softmax(o') - log_softmax(o))
    """
    old, new = _log_softmax(old_logits), _log_softmax(new_logits)
    target = targets(loss, old_logits)
    return Loss(loss.values - (target * (new - old)).sum(axis=1), np.exp(new) - target)


def _log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=1, keepdims=True)
    result: Floats = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result
