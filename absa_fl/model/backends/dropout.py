"""Dropout that is quick on a CPU, where torch draws each element's random number on one thread."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 2**16


def drop(values: Tensor, module: nn.Dropout) -> Tensor:
    """Do what `module` would, with its rate rounded down to a multiple of 2^-16."""
    if values.is_cpu and (noise := dropout_noise(values, module)) is not None:
        return values * noise
    return functional.dropout(values, module.p, module.training)


def dropout_noise(values: Tensor, module: nn.Dropout) -> Tensor | None:
    """Return the factors by which `module` would multiply `values`, or None if all are 1."""
    if not module.training or module.p == 0:
        return None
    # Seeded from torch's generator, so that `torch.manual_seed` still decides the masks.
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    count, dropped = values.numel(), int(module.p * _LEVELS)
    kept = source.random_raw(count // 4 + 1).view(np.uint16)[:count] >= dropped
    noise = torch.from_numpy(kept.view(np.uint8)).to(values.dtype).view(values.shape)
    return noise.mul_(_LEVELS / (_LEVELS - dropped))
