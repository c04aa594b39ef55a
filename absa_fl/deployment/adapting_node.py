"""Adapts the finished model to the owner's data, once the node has left the run.

It is apart from node.py because it needs torch, which a node in split mode otherwise does not.
"""

import shlex
import tempfile
from pathlib import Path
from typing import NamedTuple, Self

from flwr.app import UserConfig

from absa_fl.adaptation.plan import plan
from absa_fl.adaptation.result import show
from absa_fl.adaptation.run import AdaptFolder, adapt
from absa_fl.config.manifest import MANIFEST, model_folder
from absa_fl.core import events
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.core.validation import key_of
from absa_fl.data.options import ReadOptions
from absa_fl.data.splits import split_files
from absa_fl.deployment.invitation import Invitation
from absa_fl.deployment.node import take_part
from absa_fl.model.encoder import load_config
from absa_fl.model.hardware import choose_device
from client_app.config import NodeConfig
from client_app.consent import paragraph

_FOR_TRAINING = ("encoder", "device")  # A node in split mode uses these only to adapt.
# These decide which of its rows the node has held out.
_FOR_READING = ("redact", "redact_terms")


class _Adapting(NamedTuple):
    """What a node's flags mean for `adapt`."""

    settings: NodeConfig
    shared: Path
    out: Path
    encoder: str | None
    device: str

    @classmethod
    def of(cls, config: UserConfig) -> Self:
        settings = NodeConfig.read(_for_run(config))
        if not settings.out:
            raise AbsaError("--adapt needs --out, a new folder for the shared model.")
        out = settings.out.resolve().with_name(f"{settings.out.resolve().name}-adapted")
        encoder = str(config["encoder"]) if "encoder" in config else None
        if encoder and (model_folder(Path(encoder).expanduser()) / MANIFEST).is_file():
            encoder = None  # It is the model that a secure run starts from, and knows other sites.
        device = str(config.get("device", "auto")).strip().lower()
        return cls(settings, settings.out, out, encoder, device)


def take_part_and_adapt(
    invitation: Invitation, config: UserConfig, wait: float, peer_code: str | None
) -> None:
    """Take part in the run, and then adapt its model. No score of that is sent to the server."""
    adapting = _Adapting.of({**config, "key": str(invitation.key_file)})
    _check_before_run(adapting)
    events.info(f"Adapt    Afterwards, on this machine alone, into {adapting.out}")
    take_part(invitation, _for_run(config), wait, peer_code)
    _adapt(adapting, config)


def adapt_after_private_run(config: UserConfig) -> None:
    """Give an owner without an epsilon what another's epsilon has kept out of the shared model."""
    adapting = _Adapting.of(config)
    why = (
        "Another owner has an epsilon, so the run has trained few weights, under noise. Your data "
        f"has none, so the model now learns it in full, on this machine alone, into {adapting.out}."
    )
    events.info(paragraph("Adapt", why))
    try:
        _adapt(adapting, config)
    except Interrupted:
        raise
    except AbsaError as error:  # The node has done what it was started for.
        events.warn(str(error))


def _for_run(config: UserConfig) -> UserConfig:
    is_split = str(config.get("mode")).strip().lower() == "split"
    return {key: config[key] for key in config if not (is_split and key in _FOR_TRAINING)}


def _adapt(adapting: _Adapting, config: UserConfig) -> None:
    settings, shared, out, encoder, device = adapting
    reading = {name: getattr(settings, name) for name in _FOR_READING}
    reading |= {name: getattr(settings.options, name) for name in ReadOptions.model_fields}
    reading = {name: value for name, value in reading.items() if value}
    data = settings.data
    try:
        planned = plan(shared, reading | {"data": [data], "device": device}, encoder=encoder)
        show(adapt(planned, None, out))
    except AbsaError as error:
        flags = [*reading, *["encoder"] * bool(encoder), *["device"] * ("device" in config)]
        command = ["absa-fl", "adapt", str(shared), "--data", str(data), "--out", str(out)]
        for key in map(key_of, flags):
            command += [f"--{key}"] if config[key] == "True" else [f"--{key}", str(config[key])]
        raise type(error)(
            f"{error}\nThe shared model is safe. The command that adapts it is: "
            f"{shlex.join(command)}"
        ) from error


def _check_before_run(adapting: _Adapting) -> None:
    """Find the faults now, and not after the whole run."""
    settings, _, out, encoder, device = adapting
    if AdaptFolder(out).result.exists():
        raise AbsaError(f"{out} already holds a result. Move it, or give another --out.")
    inputs = [*split_files(settings.data).values(), settings.redact_terms]
    AdaptFolder(out).check_free(inputs, False)
    out.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out if out.is_dir() else out.parent).close()
    choose_device(device)
    if encoder:
        load_config(str(Path(encoder).expanduser()))
