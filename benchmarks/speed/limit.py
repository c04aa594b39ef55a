"""The limit: the encoder's floating-point operations, at this machine's best rate of products."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from absa_fl.core.arrays import Ints
from absa_fl.model.backends.onednn import onednn_product

_ROWS = {"cpu": 2048, "cuda": 32_768}
_SECONDS = 0.5


def operations(config: Any, lengths: Ints) -> float:
    """Of a forward pass, with every layer on every real token. Training takes three times that."""
    size, tokens = config.hidden_size, lengths.astype(float)
    linear = 2 * (4 * size * size + 2 * size * config.intermediate_size) * tokens.sum()
    return float(config.num_hidden_layers * (linear + 4 * size * (tokens**2).sum()))


def product_rate(config: Any, device: torch.device, precision: str) -> float:
    """Operations a second in the feed-forward product of a large batch, by the faster library."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    rows, weight = (
        torch.randn(count, config.hidden_size, dtype=dtype, device=device)
        for count in (_ROWS.get(device.type, _ROWS["cpu"]), config.intermediate_size)
    )
    ways: list[Any] = [functional.linear]
    if rows.is_cpu and precision == "fp32" and torch.backends.mkldnn.is_available():
        ways.append(onednn_product)
    seconds = min(_median_seconds(partial(way, rows, weight)) for way in ways)
    return 2 * rows.numel() * len(weight) / seconds


def _median_seconds(product: Callable[[], torch.Tensor]) -> float:
    times: list[float] = []
    while sum(times[1:]) < _SECONDS:
        began = time.perf_counter()
        for _ in range(4):
            output = product()
        output[0, 0].item()  # Waits for a GPU.
        times.append((time.perf_counter() - began) / 4)
        if len(times) > 50:
            break
    return statistics.median(times[1:])
