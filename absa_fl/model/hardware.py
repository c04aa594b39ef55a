"""Chooses the device, the precision and the backend."""

import re
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.nn import functional
from transformers import PreTrainedConfig

from absa_fl.config.settings import Precision, SplitPrecision
from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.model.backends import onednn
from absa_fl.model.backends.base import Backend, PaddedBackend, out_of_memory_advice
from absa_fl.model.backends.bucketed import BucketedBackend
from absa_fl.model.backends.fused import FusedBackend, can_fuse
from absa_fl.model.backends.int8 import Int8Matrix
from absa_fl.model.backends.packed import PackedBackend, can_pack
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.runtime import MORE_MEMORY

# Casting costs time too, and rounding costs accuracy, so fewer bits have to win clearly.
_MARGIN = 1.5
_TIMED_ROWS = 384  # About one batch of tokens.
_NARROWEST = 128  # A narrower encoder's products are so short that chance would choose.
_INT8_ONLY = "int8 is for BERT, RoBERTa and XLM-R on a CPU. Use --precision auto."
_WITHOUT_BF16 = "deberta"  # transformers masks its attention with a number too large for bf16.


def choose_device(wanted: str) -> torch.device:
    """Return the device that is `wanted`. For `auto`, that is CUDA if it works, or else the CPU.

    MPS has to be asked for: it has never been run, and it keeps a compiled graph for each of a
    run's two thousand shapes.
    """
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if wanted != "auto" and wanted not in present:
        raise AbsaError(f"There is no device {wanted!r}. Choose from auto, {', '.join(present)}.")
    name = ("cuda" if present["cuda"] else "cpu") if wanted == "auto" else wanted
    if not present[name]:
        raise AbsaError(f"torch finds no {name} device on this machine. Use --device auto.")
    if name == "cuda" and (fault := _missing_kernels()):
        if wanted != "auto":
            raise AbsaError(fault)
        _warn_once(f"{fault} Until then, the CPU is used.")
        name = "cpu"
    return torch.device(name)


def choose_precision(device: torch.device, config: PreTrainedConfig) -> Precision:
    """Choose between fp32 and bf16. A CPU is timed, as some that have bf16 run it slower."""
    if config.model_type == _WITHOUT_BF16:
        return "fp32"
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    if device.type == "cpu" and _fastest_on_cpu(config.hidden_size, ("fp32", "bf16")) == "bf16":
        return "bf16"
    return "fp32"


def choose_adapter_precision(device: torch.device, config: PreTrainedConfig) -> SplitPrecision:
    """Do as `choose_precision` for frozen weights with adapters, which can also be in int8."""
    if device.type == "cpu" and can_fuse(config):
        return _fastest_on_cpu(config.hidden_size, ("fp32", "bf16", "int8"))
    return choose_precision(device, config)


def place(model: AspectClassifier, device: torch.device, precision: SplitPrecision) -> None:
    """Move the model to the device, and give it the fastest backend for training there."""
    if precision == "fp64" and device.type == "mps":
        raise AbsaError("MPS has no fp64. Use --device cpu, or another --precision.")
    if precision == "bf16" and model.encoder.config.model_type == _WITHOUT_BF16:
        raise AbsaError("DeBERTa v1 cannot run in bf16. Use --precision auto.")
    if device.type == "cuda":
        avoid_fragile_kernels()
    model.to(device, torch.float64 if precision == "fp64" else torch.float32)
    model.backend = _backend(model.encoder, device, precision)
    fp32_on_cpu = device.type == "cpu" and precision == "fp32"
    onednn.use_onednn(model.encoder, wanted=fp32_on_cpu and onednn.prefers_onednn())


def place_as_trained(
    model: AspectClassifier, device: torch.device, precision: SplitPrecision
) -> None:
    """Place a finished model so that it gives, to the last digit, the scores of its own run.

    A run that has trained in int8 scores its finished model in fp32.
    """
    copy_weights_into_memory(model.encoder)
    place(model, device, "fp32" if precision == "int8" else precision)


@out_of_memory_advice(MORE_MEMORY)
def place_to_predict(model: AspectClassifier, device: torch.device, wanted: str) -> None:
    """Do as `place`, for a model that will only predict.

    "auto" is fp32, since no check has shown that torch's rounding keeps this model's answers.
    """
    known: dict[str, SplitPrecision] = {"bf16": "bf16", "int8": "int8"}
    place(model.requires_grad_(False), device, known.get(wanted, "fp32"))


def hardware_name(device: torch.device) -> str:
    """Describe the device well enough to notice that a run resumes on another kind."""
    if device.type == "cuda":
        return torch.cuda.get_device_name()
    cpu = torch.cpu.get_capabilities()
    if device.type == "mps":
        return f"{cpu.get('cpu_name')}, MPS"
    # A cloud's processors of several generations can have one name.
    has_bf16 = any(present is True for name, present in cpu.items() if "bf16" in name)
    return f"{cpu.get('cpu_name')}, {'with' if has_bf16 else 'without'} bf16 instructions"


def copy_weights_into_memory(encoder: torch.nn.Module) -> None:
    """Copy the weights out of their memory-mapped file, into aligned memory."""
    for weight in encoder.parameters():
        weight.data = weight.data.clone()


def avoid_fragile_kernels() -> None:
    """Switch off two kinds of CUDA kernel for this process. torch's usual ones take their place."""
    # torch compiles some products with Triton on first use, which needs a C compiler and Python.h.
    # TORCH_DISABLE_NATIVE_JIT=1 does the same, but only if it is set before torch is imported.
    compiled: Any = getattr(torch.backends, "python_native", None)  # torch 2.11 compiles none.
    for language in compiled.available_dsls if compiled else ():
        getattr(compiled, language).enabled = False
    # cuDNN builds a plan for each shape of attention, and has given NaN with masks.
    torch.backends.cuda.enable_cudnn_sdp(False)


def _missing_kernels() -> str | None:
    """Return a message if this build of torch has no kernels for the GPU.

    Code for sm_XY runs on GPUs X.Y to X.9, and code for compute_XY on X.Y and all later ones.
    """
    try:
        major, minor = torch.cuda.get_device_capability()
    except (RuntimeError, AssertionError):
        return None  # The device cannot be opened, as its self-check will say.
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built or any(  # A build for AMD's GPUs lists neither kind.
        (int(x), int(y)) <= (major, minor) and (kind == "compute" or int(x) == major)
        for kind, x, y in built
    ):
        return None
    build = "CUDA 12.6 (cu126)" if major < 8 else "the latest CUDA"
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}, of "
        f"compute capability {major}.{minor}. Install torch 2.13.0 as built for {build}, by the "
        "instructions on PyTorch's site."
    )


@cache
def _warn_once(warning: str) -> None:
    events.warn(warning)


def _backend(encoder: Any, device: torch.device, precision: SplitPrecision) -> Backend:
    fuses = device.type == "cpu" and can_fuse(encoder.config)
    if precision == "int8":
        if not fuses:
            raise AbsaError(_INT8_ONLY)
        return FusedBackend.in_int8(encoder)
    if precision == "fp32" and fuses:
        return FusedBackend()
    fast = BucketedBackend if device.type == "cuda" else PackedBackend
    return (fast if can_pack(encoder.config) else PaddedBackend)(bf16=precision == "bf16")


def _fastest_on_cpu(hidden_size: int, names: tuple[SplitPrecision, ...]) -> SplitPrecision:
    """Return the precision with the fastest feed-forward product, if it clearly beats fp32."""
    if hidden_size < _NARROWEST:
        return "fp32"
    rows, weight = torch.ones(_TIMED_ROWS, hidden_size), torch.ones(4 * hidden_size, hidden_size)
    fp32 = onednn.onednn_product if onednn.prefers_onednn() else functional.linear
    trials: dict[str, Callable[[], object]] = {
        "fp32": partial(fp32, rows, weight),
        "bf16": partial(functional.linear, rows.bfloat16(), weight.bfloat16()),
    }
    if "int8" in names:
        trials["int8"] = partial(Int8Matrix(weight, None), rows)
    seconds = dict(zip(names, _seconds(*trials.values()), strict=True))
    fastest = min(names, key=seconds.__getitem__)
    return fastest if seconds[fastest] * _MARGIN < seconds["fp32"] else "fp32"


def _seconds(*trials: Callable[[], object]) -> list[float]:
    """Return each trial's best time. They take turns, since a shared machine's speed drifts."""
    times: list[list[float]] = [[] for _ in trials]
    while len(times[0]) < 8 and sum(map(sum, times)) < 2:
        for trial, taken in zip(trials, times, strict=True):
            began = time.perf_counter()
            trial()
            taken.append(time.perf_counter() - began)
    return [min(taken) for taken in times]
