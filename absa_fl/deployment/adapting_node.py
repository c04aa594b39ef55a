"""`absa-fl node --adapt`, which adapts the finished model once the node has left the run.

It is apart from node.py because it needs torch, which a node in split mode otherwise does not.
"""

import shlex
import tempfile
from pathlib import Path

from flwr.app import UserConfig

from absa_fl.adaptation.plan import plan
from absa_fl.adaptation.result import Adaptation
from absa_fl.adaptation.run import AdaptFolder, adapt
from absa_fl.config.manifest import MANIFEST, model_folder
from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import key_of
from absa_fl.data.options import ReadOptions
from absa_fl.data.splits import split_files
from absa_fl.deployment.invitation import Invitation
from absa_fl.deployment.node import take_part
from absa_fl.model.encoder import load_config
from absa_fl.model.hardware import choose_device
from client_app.config import NodeConfig

_FOR_TRAINING = ("encoder", "device")  # A node in split mode uses these only to adapt.
# These decide which of its rows the node has held out.
_FOR_READING = ("redact", "redact_terms")


def take_part_and_adapt(
    invitation: Invitation, config: UserConfig, wait: float, peer_code: str | None
) -> Adaptation:
    """Take part in the run, and then adapt its model. No score of that is sent to the server."""
    for_run = config
    if str(config.get("mode")).strip().lower() == "split":
        for_run = {key: value for key, value in config.items() if key not in _FOR_TRAINING}
    settings = NodeConfig.read({**for_run, "key": str(invitation.key_file)})
    if not settings.out:
        raise AbsaError("--adapt needs --out, a new folder for the shared model.")
    out = settings.out.resolve().with_name(f"{settings.out.resolve().name}-adapted")
    encoder = str(config["encoder"]) if "encoder" in config else None
    device = str(config.get("device", "auto")).strip().lower()
    if encoder and (model_folder(Path(encoder).expanduser()) / MANIFEST).is_file():
        encoder = None  # It is the model that a secure run starts from, and has learnt from others.
    _check_before_run(out, settings, encoder, device)
    events.info(f"Adapt    Afterwards, on this machine alone, into {out}")

    take_part(invitation, for_run, wait, peer_code)

    reading = {name: getattr(settings, name) for name in _FOR_READING}
    reading |= {name: getattr(settings.options, name) for name in ReadOptions.model_fields}
    reading = {name: value for name, value in reading.items() if value}
    shared, data = settings.out, settings.data
    try:
        planned = plan(shared, reading | {"data": [data], "device": device}, encoder=encoder)
        return adapt(planned, None, out)
    except AbsaError as error:
        flags = [*reading, *["encoder"] * bool(encoder), *["device"] * ("device" in config)]
        command = ["absa-fl", "adapt", str(shared), "--data", str(data), "--out", str(out)]
        for key in map(key_of, flags):
            command += [f"--{key}"] if config[key] == "True" else [f"--{key}", str(config[key])]
        raise type(error)(
            f"{error}\nThe shared model is safe. The command that adapts it is: "
            f"{shlex.join(command)}"
        ) from error


def _check_before_run(out: Path, settings: NodeConfig, encoder: str | None, device: str) -> None:
    """Find the faults now, and not after the whole run."""
    if AdaptFolder(out).result.exists():
        raise AbsaError(f"{out} already holds a result. Move it, or give another --out.")
    inputs = [*split_files(settings.data).values(), settings.redact_terms]
    AdaptFolder(out).check_free(inputs, False)
    out.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out if out.is_dir() else out.parent).close()
    choose_device(device)
    if encoder:
        load_config(str(Path(encoder).expanduser()))
