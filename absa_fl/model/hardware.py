"""Chooses the device and the precision."""

import time

import torch
from torch.nn import functional

from absa_fl.errors import AbsaError
from absa_fl.model.classifier import AspectClassifier
from absa_fl.settings import Precision

# Casting costs time too, so bf16 has to win the bare product clearly.
_BF16_MARGIN = 1.5


def choose_device(wanted: str) -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if wanted == "auto":
        return torch.device(next(name for name in present if present[name]))
    if wanted not in present:
        raise AbsaError(f"There is no device {wanted!r}. Choose from auto, {', '.join(present)}.")
    if not present[wanted]:
        raise AbsaError(f"torch finds no {wanted} device on this machine. Use --device auto.")
    return torch.device(wanted)


def choose_precision(device: torch.device, hidden_size: int) -> Precision:
    """On a CPU by timing: some that advertise bf16 run it slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    if device.type == "cpu":
        fp32, bf16 = (_seconds(hidden_size, dtype) for dtype in (torch.float32, torch.bfloat16))
        if bf16 * _BF16_MARGIN < fp32:
            return "bf16"
    return "fp32"


def own_weights(encoder: torch.nn.Module) -> None:
    """Out of the mapped file, into aligned memory of our own."""
    for weight in encoder.parameters():
        weight.data = weight.data.clone()


def place(model: AspectClassifier, device: torch.device, precision: Precision) -> None:
    if precision == "fp64" and device.type == "mps":
        raise AbsaError("MPS has no fp64. Use --device cpu, or another --precision.")
    model.to(device, torch.float64 if precision == "fp64" else torch.float32)
    model.bf16 = precision == "bf16"


def _seconds(hidden_size: int, dtype: torch.dtype) -> float:
    """The best of a few feed-forward products, for about one batch of tokens."""
    rows = torch.ones(384, hidden_size, dtype=dtype)
    weight = torch.ones(4 * hidden_size, hidden_size, dtype=dtype)
    times: list[float] = []
    while len(times) < 8 and sum(times) < 1:
        began = time.perf_counter()
        functional.linear(rows, weight)
        times.append(time.perf_counter() - began)
    return min(times)
