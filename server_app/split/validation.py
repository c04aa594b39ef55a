"""The checks on a node's inputs and losses. Nothing unchecked reaches the model."""

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.data.rows import MAX_TEXT_CHARACTERS
from absa_fl.features.inputs import Head, InputLimits, Inputs
from absa_fl.protocol.records import Arrays, ProtocolError, checked
from absa_fl.tasks.base import Task
from absa_fl.tasks.calibration import TEMPERATURES
from absa_fl.tasks.loss import Loss

_ROUNDING = 1e-6


def checked_inputs(answer: Arrays, examples: int, limits: InputLimits, task: Task) -> Inputs:
    """Return the inputs of so many `examples`, if the model can read them."""
    lengths = checked(answer, "lengths", np.int32, (examples,), 1, limits.length)
    tokens = (int(lengths.sum()),)
    checked(answer, "tokens", np.int32, tokens, 0, limits.tokens - 1)
    checked(answer, "segments", np.int8, tokens, 0, limits.segments - 1)
    units = checked(answer, "unit_counts", np.int32, (examples,), 1, task.max_units)
    first, after = checked(answer, "spans", np.int32, (int(units.sum()), 2), 0).T
    if ((first >= after) | (after > np.repeat(lengths, units))).any():
        raise ProtocolError("`spans` that lie outside their examples")
    if task.finds_aspects:
        heads = checked(answer, "heads", np.int8, first.shape, 0, max(Head))
        first, after = checked(answer, "partners", np.int32, (len(heads), 2), 0).T
        if (((first >= after) & (heads == Head.LINK)) | (after > np.repeat(lengths, units))).any():
            raise ProtocolError("`partners` that lie outside their examples")
    elif unexpected := answer.keys() & {"heads", "partners"}:
        raise ProtocolError(f"`{min(unexpected)}`, which this run has no use for")
    counts = checked(answer, "word_counts", np.int32, (examples,), 0, MAX_TEXT_CHARACTERS)
    checked(answer, "words", np.int32, (int(counts.sum()),), 0, limits.words - 1)
    return Inputs.from_arrays(answer)


def checked_loss(answer: Arrays, logits: Floats) -> Loss:
    """Return a node's loss at `logits` [U, C], if some labels could have given it."""
    gradient = checked(answer, "gradient", np.float64, logits.shape, -1 - _ROUNDING, 1 + _ROUNDING)
    if (np.abs(gradient.sum(axis=1)) > _ROUNDING).any():
        raise ProtocolError("a `gradient` that no label can give")
    return Loss(checked(answer, "loss", np.float64, (len(logits),), 0, _worst(logits)), gradient)


def checked_calibration_losses(answer: Arrays, logits: Floats) -> Floats:
    most = len(logits) * _worst(logits) / TEMPERATURES.min()
    return checked(answer, "losses", np.float64, TEMPERATURES.shape, 0, most)


def _worst(logits: Floats) -> float:
    """Return the largest loss that any label can give one unit."""
    return float((np.ptp(logits) if len(logits) else 0) + np.log(logits.shape[1]) + _ROUNDING)
