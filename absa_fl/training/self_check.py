"""Finds out, before a run begins, whether a device trains this architecture correctly.

Each trial is a child process, since a failed CUDA call can leave its process unable to go on.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from typing import Literal

import torch
from transformers import PreTrainedConfig

from absa_fl.config.choices import Precision
from absa_fl.errors import AbsaError
from absa_fl.model.backends.packed import can_pack
from absa_fl.model.hardware import choose_device
from absa_fl.runtime import events
from absa_fl.training.trial import Trial

_TRIAL_SECONDS = 300


@dataclass(frozen=True)
class CheckedDevice:
    device: torch.device
    graphs: bool  # Whether whole steps may be queued, as CUDA graphs.


def checked_device(
    wanted: str, config: PreTrainedConfig, precision: Literal["auto"] | Precision, graphs: bool
) -> CheckedDevice:
    """Return the fastest way to train that passes its trial: CUDA graphs if `graphs` allows them,
    then plain steps on the device, then the CPU. A device that the user named is never left."""
    device = choose_device(wanted)
    if device.type == "cpu":
        return CheckedDevice(device, graphs)
    graphs = graphs and device.type == "cuda" and can_pack(config) and precision != "fp64"
    trial = trial_of(config, device, precision, graphs)
    return _first_that_passes(trial.model_dump_json(), may_leave=wanted == "auto")


def trial_of(
    config: PreTrainedConfig,
    device: torch.device,
    precision: Literal["auto"] | Precision,
    graphs: bool,
) -> Trial:
    fields = json.loads(config.to_json_string(use_diff=False))
    return Trial(config=fields, device=device.type, precision=precision, graphs=graphs)


@cache  # A run asks again for each model that it builds.
def _first_that_passes(trial_json: str, may_leave: bool) -> CheckedDevice:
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
    if not may_leave:
        raise AbsaError(f"{failure} Use --device cpu. `absa-fl doctor` has more for a bug report.")
    events.warn(f"{failure} The CPU is used. `absa-fl doctor` has more for a bug report.")
    return CheckedDevice(torch.device("cpu"), graphs=False)


def fault_in(trial: Trial) -> str | None:
    """Run the trial, and return what went wrong."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", "absa_fl.training.trial"],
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
