"""An encoder's weights as one file for each layer, in which a run's start travels to the nodes.

A file is its weights' values, end to end, so it needs no parser. They have 16 bits if the server
has rounded its own to those, so that both sides hold the same to the last digit.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from absa_fl.model.adapters import layer_of


def encoder_files(encoder: Any, bits: int) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each file."""
    for file, weights in _weights_by_file(encoder).items():
        values = torch.cat([weight.detach().cpu().flatten() for weight in weights])
        yield file, values.to(torch.float16 if bits == 16 else torch.float32).numpy().tobytes()


def file_sizes(encoder: Any, bits: int) -> dict[str, int]:
    """Return the bytes of each file, which show whether two encoders have one shape."""
    by_file = _weights_by_file(encoder).items()
    return {file: sum(map(Tensor.numel, weights)) * bits // 8 for file, weights in by_file}


@torch.no_grad()
def load_encoder_file(encoder: Any, file: str, content: bytes, bits: int) -> None:
    """Give the encoder the weights of one file."""
    weights = _weights_by_file(encoder)[file]
    values = torch.tensor(np.frombuffer(content, f"float{bits}"))
    for weight, part in zip(weights, values.split([w.numel() for w in weights]), strict=True):
        weight.copy_(part.view_as(weight))


@torch.no_grad()
def round_to_16_bits(weights: Iterable[Tensor]) -> bool:
    """Round the weights in place and return True, unless one of them is too large for that."""
    weights = list(weights)
    if not all(weight.half().isfinite().all() for weight in weights):
        return False
    for weight in weights:
        weight.copy_(weight.half())
    return True


def _weights_by_file(encoder: Any) -> dict[str, list[Tensor]]:
    files, table = defaultdict(list), encoder.get_input_embeddings().weight
    for name, weight in sorted(encoder.named_parameters()):
        part = "rest" if (layer := layer_of(name)) in (None, -1) else f"layer{layer}"
        files[f"{'words' if weight is table else part}.weights"].append(weight)
    return dict(files)
