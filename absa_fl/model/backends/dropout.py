"""Dropout that is quick on a CPU, where torch draws each element's random number on one thread."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_SHORTEST = 2**22  # So two masks are the same once in millions of times.


def drop(values: Tensor, module: nn.Dropout) -> Tensor:
    """Do what `module` would."""
    if values.is_cpu and (noise := dropout_noise(values, module)) is not None:
        return values * noise
    return functional.dropout(values, module.p, module.training)


def dropout_noise(values: Tensor, module: nn.Dropout) -> Tensor | None:
    """Return the factors by which `module` would multiply `values`, or None if all are 1.

    They are a random stretch of one long sequence, which is drawn once. So they must not be
    overwritten. torch's generator chooses the stretch, and `torch.manual_seed` still decides it.
    """
    if not module.training or module.p == 0:
        return None
    count = values.numel()
    sequence = _sequence(max(_SHORTEST, 2 << count.bit_length()), module.p, values.dtype)
    first = int(torch.randint(len(sequence) - count, ()))
    return sequence[first : first + count].view(values.shape)


@lru_cache(maxsize=4)
@torch.inference_mode(False)  # Later training must be able to use it.
def _sequence(length: int, rate: float, dtype: torch.dtype) -> Tensor:
    kept = np.random.default_rng(0).random(length, dtype=np.float32) >= rate
    return torch.from_numpy(kept).to(dtype).div_(1 - rate)
