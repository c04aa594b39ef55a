"""Finds out, before a run begins, whether a device trains this architecture correctly.

A trial takes a few steps with a small model on the device, and compares them with the CPU's. It
runs this module as a child process, since a failed CUDA call can leave its process unable to go on.
The child reads a `Trial` as JSON on standard input, and names any fault on standard error.
"""

import json
import os
import subprocess
import sys
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel
from transformers import AutoConfig, AutoModel, PreTrainedConfig

from absa_fl.config.settings import OptimizerSettings, Precision
from absa_fl.core import events
from absa_fl.core.arrays import Floats
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.model.backends.packed import can_pack
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.encoder import set_dropout
from absa_fl.model.hardware import choose_device, choose_precision, place
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.inputs import Inputs
from absa_fl.training.cuda_trainer import CudaTrainer
from absa_fl.training.trainer import TrainBatch, Trainer

_LAYERS, _TOKENS, _WORDS, _TOPICS = 2, 512, 64, 8
_LENGTHS = np.array([9, 24, 14, 31, 12, 19, 27, 16], dtype=np.int32)
# A CUDA graph is warmed up in the first step, recorded in the second, and replayed from then on.
_STEPS = 5
# On any logit. Training moves them several times as far, so a device that learns nothing fails.
_TOLERANCE = 0.08
_TRIAL_SECONDS = 300


@dataclass(frozen=True)
class CheckedDevice:
    """A device that has passed its trial."""

    device: torch.device
    graphs: bool  # Whether whole steps may be queued, as CUDA graphs.


class Trial(BaseModel):
    """One way to train an encoder's architecture, which is to be checked."""

    config: dict[str, Any]  # The encoder's config.json.
    device: str
    precision: Literal["auto", Precision]
    graphs: bool


def checked_device(
    wanted: str, config: PreTrainedConfig, precision: Literal["auto"] | Precision, graphs: bool
) -> CheckedDevice:
    """Return the fastest way to train that passes its trial.

    CUDA graphs come first if `graphs` allows them, then plain steps on the device, then the CPU.
    If a device that the user has named fails, that is an error.
    """
    device = choose_device(wanted)
    if device.type == "cpu":
        return CheckedDevice(device, graphs)
    graphs = graphs and device.type == "cuda" and can_pack(config) and precision != "fp64"
    trial = trial_of(config, device, precision, graphs)
    return _first_that_passes(trial.model_dump_json(), may_use_cpu=wanted == "auto")


def trial_of(
    config: PreTrainedConfig,
    device: torch.device,
    precision: Literal["auto"] | Precision,
    graphs: bool,
) -> Trial:
    fields = json.loads(config.to_json_string(use_diff=False))
    return Trial(config=fields, device=device.type, precision=precision, graphs=graphs)


def fault_in(trial: Trial) -> str | None:
    """Run the trial in a child process, and return what went wrong, or None if it has passed."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", "absa_fl.training.self_check"],
            input=trial.model_dump_json(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
    except subprocess.TimeoutExpired:
        return f"no result in {_TRIAL_SECONDS} s"
    if done.returncode < 0:
        return f"its process was ended by signal {-done.returncode}"
    cause = done.stderr.strip().rpartition("\n")[2] or "no cause given"
    return cause if done.returncode else None


def run_trial(trial: Trial) -> None:
    """Raise an exception unless the device computes what the CPU does."""
    start, device = _small_model(trial.config), torch.device(trial.device)
    precision = trial.precision
    if precision == "auto":
        precision = choose_precision(device, start.encoder.config)
    place(reference := deepcopy(start), torch.device("cpu"), "fp32")
    place(start, device, precision)
    computed, expected = _logits(start, trial.graphs), _logits(reference, graphs=False)
    if not (difference := np.abs(computed - expected).max()) <= _TOLERANCE:
        raise ArithmeticError(f"its logits differ from the CPU's by {difference:.2g}")
    # Dropout has kernels of its own, and masks that the CPU cannot repeat. Training checks for NaN.
    for module in start.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.1
    _logits(start, trial.graphs)


@cache  # A run asks again for each model that it builds.
def _first_that_passes(trial_json: str, may_use_cpu: bool) -> CheckedDevice:
    trial = Trial.model_validate_json(trial_json)
    device = torch.device(trial.device)
    events.info(f"Checking the {device.type} device")
    if trial.graphs:
        if not (fault := fault_in(trial)):
            return CheckedDevice(device, graphs=True)
        events.warn(f"CUDA graphs failed their check ({fault}). Plain steps are tried next.")
    if not (fault := fault_in(trial.model_copy(update={"graphs": False}))):
        return CheckedDevice(device, graphs=False)
    failure = f"The {device.type} device failed its check ({fault})."
    if not may_use_cpu:
        raise AbsaError(f"{failure} Use --device cpu. `absa-fl doctor` has more for a bug report.")
    events.warn(f"{failure} The CPU is used. `absa-fl doctor` has more for a bug report.")
    return CheckedDevice(torch.device("cpu"), graphs=False)


def _small_model(fields: dict[str, Any]) -> AspectClassifier:
    small: dict[str, Any] = {"num_hidden_layers": _LAYERS, "vocab_size": _TOKENS}
    small["initializer_range"] = 0.02  # With larger weights, rounding errors would grow quickly.
    small |= {name: 1 for name, id_ in fields.items() if name.endswith("_token_id") and id_}
    per_layer = {"layer_types": fields["layer_types"][:_LAYERS]} if "layer_types" in fields else {}
    set_dropout(config := AutoConfig.for_model(**fields | small | per_layer), 0)
    torch.manual_seed(0)
    encoder = AutoModel.from_config(config)
    return AspectClassifier(encoder, POLARITY, torch.randn(_WORDS, _TOPICS), "aspect")


def _logits(model: AspectClassifier, graphs: bool) -> Floats:
    """Train, and return the logits of every step and then those of a prediction."""
    rate = 0.05 / max(model.encoder.config.hidden_size, 32)
    settings, labels = OptimizerSettings(learning_rate=rate), np.zeros(len(_LENGTHS), dtype=int)
    batches = [TrainBatch.labelled(_batch(seed), labels, model.task) for seed in range(_STEPS)]
    terms = model, settings, 0, _STEPS
    trainer = CudaTrainer(*terms, len(_LENGTHS)) if graphs else Trainer(*terms)
    return np.concatenate([*trainer.train(batches), model.infer(batches[0].inputs).logits])


def _batch(seed: int) -> Inputs:
    """Make a batch of random tokens, which has the same shape for every seed."""
    source, tokens, examples = np.random.default_rng(seed), int(_LENGTHS.sum()), len(_LENGTHS)
    return Inputs(
        tokens=source.integers(2, _TOKENS, tokens, dtype=np.int32),
        segments=np.zeros(tokens, dtype=np.int8),
        lengths=_LENGTHS,
        spans=np.tile(np.array([2, 3], dtype=np.int32), (examples, 1)),
        unit_counts=np.ones(examples, dtype=np.int32),
        words=source.integers(0, _WORDS, 3 * examples, dtype=np.int32),
        word_counts=np.full(examples, 3, dtype=np.int32),
    )


if __name__ == "__main__":
    try:
        run_trial(Trial.model_validate_json(sys.stdin.read()))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {first_line(error)}")
