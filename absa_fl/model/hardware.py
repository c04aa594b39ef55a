"""Chooses the device and the precision."""

import time
from collections.abc import Callable
from functools import partial
from typing import get_args

import torch
from torch.nn import functional
from transformers import PreTrainedConfig

from absa_fl.errors import AbsaError
from absa_fl.model import products
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.frozen import Rounding, freeze, prepared
from absa_fl.settings import Precision

# Casting costs time too, and rounding costs accuracy, so fewer bits have to win clearly.
_MARGIN = 1.5
_TIMED_ROWS = 384  # About one batch of tokens.
_WITHOUT_BF16 = "deberta"  # transformers masks its attention with a number too large for bf16.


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


def choose_precision(device: torch.device, config: PreTrainedConfig) -> Precision:
    """On a CPU by timing: some that advertise bf16 run it slower than fp32."""
    if config.model_type == _WITHOUT_BF16:
        return "fp32"
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    if device.type == "cpu":
        fp32 = products.onednn_product if products.prefers_onednn() else functional.linear
        rows, weight = _feed_forward(config.hidden_size)
        exact, rounded = _seconds(
            partial(fp32, rows, weight),
            partial(functional.linear, rows.bfloat16(), weight.bfloat16()),
        )
        if rounded * _MARGIN < exact:
            return "bf16"
    return "fp32"


def own_weights(encoder: torch.nn.Module) -> None:
    """Out of the mapped file, into aligned memory of our own."""
    for weight in encoder.parameters():
        weight.data = weight.data.clone()


def place(model: AspectClassifier, device: torch.device, precision: Precision) -> None:
    if precision == "fp64" and device.type == "mps":
        raise AbsaError("MPS has no fp64. Use --device cpu, or another --precision.")
    if precision == "bf16" and model.encoder.config.model_type == _WITHOUT_BF16:
        raise AbsaError("DeBERTa v1 cannot run in bf16. Use --precision auto.")
    model.to(device, torch.float64 if precision == "fp64" else torch.float32)
    model.bf16 = precision == "bf16"
    model.shelved = model.packed and device.type == "cuda"
    if device.type == "cpu" and precision == "fp32" and products.prefers_onednn():
        products.use_onednn(model.encoder)


def place_to_predict(model: AspectClassifier, device: torch.device, wanted: str) -> Rounding:
    """After this the model cannot be trained. Returns the precision, which `auto` chooses."""
    config, freezes = model.encoder.config, model.packed and device.type == "cpu"
    known: dict[str, Rounding] = {name: name for name in get_args(Rounding)}
    if wanted == "auto" and freezes:
        rounding = _fastest_rounding(config.hidden_size)
    elif wanted == "auto":
        rounding = known[choose_precision(device, config)]
    elif wanted in known:
        rounding = known[wanted]
    else:
        raise AbsaError(f"There is no precision {wanted!r}. Choose from auto, {', '.join(known)}.")
    if freezes:
        place(model, device, "fp32")
        model.frozen = freeze(model.encoder, rounding)
    elif rounding == "int8":
        raise AbsaError("int8 is for BERT, RoBERTa and XLM-R on a CPU. Use --precision auto.")
    else:
        place(model, device, rounding)
    return rounding


def _fastest_rounding(hidden_size: int) -> Rounding:
    rows, weight = _feed_forward(hidden_size)
    names: tuple[Rounding, ...] = get_args(Rounding)
    trials = (partial(prepared(weight, torch.ones(len(weight)), name), rows) for name in names)
    seconds, best = dict(zip(names, _seconds(*trials), strict=True)), names[0]
    for name in names[1:]:
        if seconds[name] * _MARGIN < seconds[best]:
            best = name
    return best


def _feed_forward(hidden_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.ones(_TIMED_ROWS, hidden_size), torch.ones(4 * hidden_size, hidden_size)


def _seconds(*trials: Callable[[], object]) -> list[float]:
    """Each one's best of a few turns. They alternate, since a shared machine's speed drifts."""
    times: list[list[float]] = [[] for _ in trials]
    while len(times[0]) < 8 and sum(map(sum, times)) < 2:
        for trial, taken in zip(trials, times, strict=True):
            began = time.perf_counter()
            trial()
            taken.append(time.perf_counter() - began)
    return [min(taken) for taken in times]
