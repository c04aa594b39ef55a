"""An encoder's weights as one file for each layer, in which a run's start travels to the nodes.

A file is its weights' float32 values, end to end, so it needs no parser and loses no digit. The
word table is in no file. It stays the node's own, and shows that both sides have one encoder.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from absa_fl.model.adapters import layer_of, weights_hash

_FLOAT = np.dtype("<f4")


def encoder_files(encoder: Any) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each file."""
    for file, weights in _weights_by_file(encoder).items():
        values = torch.cat([weight.detach().cpu().flatten() for weight in weights])
        yield file, values.numpy().astype(_FLOAT).tobytes()


@torch.no_grad()
def load_encoder_file(encoder: Any, file: str, content: bytes) -> None:
    """Give the encoder the weights of one file."""
    weights, values = _weights_by_file(encoder)[file], torch.tensor(np.frombuffer(content, _FLOAT))
    for weight, part in zip(weights, values.split([w.numel() for w in weights]), strict=True):
        weight.copy_(part.view_as(weight))


def word_table_hash(encoder: Any) -> str:
    return weights_hash({"words": encoder.get_input_embeddings().weight})


def _weights_by_file(encoder: Any) -> dict[str, list[Tensor]]:
    files, table = defaultdict(list), encoder.get_input_embeddings().weight
    for name, weight in sorted(encoder.named_parameters()):
        if weight is not table:
            layer = layer_of(name)
            files["rest.weights" if layer in (None, -1) else f"layer{layer}.weights"].append(weight)
    return dict(files)
