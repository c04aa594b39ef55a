"""Rounds a linear layer to 8 bits, with scales that are fixed beforehand on sample sentences.

A few columns of an encoder's states are many times the others, and would leave those only a few
levels. So each column is divided by a power of its largest value, and the matrix is multiplied by
the same, as in SmoothQuant (Xiao et al., ICML 2023).
"""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.graph.runtime import Array
from absa_fl.tasks.inputs import Inputs

_BALANCE = 0.65  # With 0, the input would bear all of the columns' spread, and with 1, the matrix.
_TOP, _LEVELS = 127, 255
_TINY = 1e-12


class ColumnStatistics(NamedTuple):
    """The least, the greatest and the mean value in each column of a layer's input."""

    low: Array
    high: Array
    mean: Array


class RoundedInput(NamedTuple):
    """An input x becomes the byte round(x / divisors / step) + zero_point."""

    divisors: Array
    step: np.float32
    zero_point: np.uint8


def input_statistics(model: AspectClassifier, sample: Inputs) -> dict[str, ColumnStatistics]:
    """Run the encoder on the `sample`, and describe each linear layer's input, by its name."""
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def record(name: str, _layer: nn.Module, inputs: tuple[Tensor]) -> None:
        (rows,) = inputs
        seen[name].append(torch.stack([rows.amin(dim=0), rows.amax(dim=0), rows.mean(dim=0)]))

    with ExitStack() as hooks, torch.inference_mode():
        for name, layer in model.encoder.named_modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        encode = partial(model.backend.token_states, model.encoder, device=model.device)
        model.each_batch(sample, lambda rows: len(encode(sample.take(rows))))
    by_batch = {name: torch.stack(parts, dim=1).numpy() for name, parts in seen.items()}
    return {
        name: ColumnStatistics(low.min(axis=0), high.max(axis=0), mean.mean(axis=0))
        for name, (low, high, mean) in by_batch.items()
    }


def rounded_input(seen: ColumnStatistics) -> RoundedInput:
    sizes = np.maximum(-seen.low, seen.high)
    # A column that the sample has hardly stirred may be as large as the usual one in other texts.
    divisors = np.maximum(sizes, max(np.median(sizes), _TINY)) ** _BALANCE
    low, high = min((seen.low / divisors).min(), 0), max((seen.high / divisors).max(), _TINY)
    step = np.float32((high - low) / _LEVELS)
    return RoundedInput(divisors, step, np.uint8(round(-low / step)))


def rounded_matrix(
    weight: Array, bias: Array, divisors: Array, mean: Array
) -> tuple[Array, Array, Array]:
    """Return the matrix [inputs, outputs] in int8, each output's step, and the bias.

    Processors without VNNI add the products of two neighbouring weights in 16 bits. The steps keep
    each such pair's sum within 128, so nothing overflows and all processors get the same sums.
    The bias makes up for the error that rounding has on the `mean` input.
    """
    balanced = weight * divisors
    pairs = np.add.reduceat(balanced, np.arange(0, balanced.shape[1], 2), axis=1)
    largest = np.maximum(np.abs(balanced).max(axis=1), np.abs(pairs).max(axis=1))
    steps = largest.clip(min=_TINY) / _TOP
    whole = np.rint(balanced / steps[:, None])
    error = ((balanced - whole * steps[:, None]) * (mean / divisors)).sum(axis=1)
    return np.ascontiguousarray(whole.T, np.int8), steps, bias + error
