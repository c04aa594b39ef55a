"""Cross-entropy across two machines. A node computes it; the server carries it to newer logits."""

from dataclasses import dataclass

import numpy as np

from absa_fl.arrays import Floats, Ints


@dataclass(frozen=True)
class Loss:
    """For each of B examples, at logits `o`: the loss L [B] and its gradient dL/do [B, 3]."""

    values: Floats
    gradient: Floats

    def take(self, rows: Ints) -> "Loss":
        return Loss(self.values[rows], self.gradient[rows])


def cross_entropy(logits: Floats, labels: Ints, noise_rate: Floats | float = 0) -> Loss:
    """Of the `labels` as reported, each of which was `noise_rate` evenly with that probability r:

    L = -log((1 - r) softmax(o)[label] + r / 3)

    So the model learns the true labels' probabilities, and not those of the noisy ones.
    """
    log_p, classes = _log_softmax(logits), logits.shape[1]
    one_hot, rate = np.eye(classes)[labels], np.reshape(noise_rate, (-1, 1))
    if not rate.any():
        return Loss(-(one_hot * log_p).sum(axis=1), np.exp(log_p) - one_hot)
    with np.errstate(divide="ignore"):
        joint = log_p + np.log((1 - rate) * one_hot + rate / classes)
    reported = np.logaddexp.reduce(joint, axis=1, keepdims=True)
    return Loss(np.maximum(-reported[:, 0], 0), np.exp(log_p) - np.exp(joint - reported))


def allow_for_noise(loss: Loss, logits: Floats, noise_rate: Floats) -> Loss:
    """From a node's plain loss at `logits`, whose gradient names the reported label. A node's own
    corrected loss could not be carried to other logits, and this can follow `correct_stale_gradient`."""
    if not noise_rate.any():
        return loss
    return cross_entropy(logits, targets(loss, logits).argmax(axis=1), noise_rate)


def targets(loss: Loss, logits: Floats) -> Floats:
    """softmax(o) - g: the labels, one-hot, of a plain loss at `logits`."""
    return np.exp(_log_softmax(logits)) - loss.gradient


def correct_stale_gradient(loss: Loss, old_logits: Floats, new_logits: Floats) -> Loss:
    """Exactly what `cross_entropy` would give at `new_logits`, for any `old_logits`:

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
