"""What a user can call a model: a folder, `base`, or `hf://OWNER/NAME` on the Hugging Face hub."""

import os
import re
from pathlib import Path

from absa_fl.config.manifest import MANIFEST, Manifest
from absa_fl.core.environment import cache_folder
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.core.files import write_text

BASE = "base"

_HUB = "hf:/"  # A `Path` keeps only one of the two slashes.
_ON_THE_HUB = re.compile(r"hf://?(?P<repository>[\w.-]+/[\w.-]+)(@(?P<revision>[\w./-]+?))?/?")
_DATA_ONLY = (".json", ".onnx", ".safetensors", ".txt", ".model")  # The last two are vocabularies.


def find_model(name: str | os.PathLike[str]) -> Path:
    """Return the folder that a model's name stands for. One on the hub is fetched first."""
    name = os.fspath(name)
    if name.startswith(_HUB):
        return _fetched(name)
    if name != BASE or Path(name).is_dir():
        return Path(name).expanduser()
    if _last_made().is_file():
        model = bases_folder() / _last_made().read_text(errors="replace").strip() / "model"
        if (model / MANIFEST).is_file():
            return model
    raise AbsaError("There is no base model yet. Run `absa-fl base` to train it.")


def bases_folder() -> Path:
    """Return the folder of the cached bases, each of which is a run."""
    return cache_folder() / "bases"


def name_as_base(run: Path) -> None:
    """Let the name `base` stand for this cached run."""
    write_text(_last_made(), run.name)


def _last_made() -> Path:
    return bases_folder() / "last.txt"


def _fetched(name: str) -> Path:
    """Fetch model.json and the files that it lists into the hub's cache, all from one commit."""
    from huggingface_hub import hf_hub_download

    if not (place := _ON_THE_HUB.fullmatch(name)):
        raise AbsaError(f"Write {name} as hf://OWNER/NAME, or as hf://OWNER/NAME@REVISION.")

    def fetch(file: str, revision: str | None) -> Path:
        try:
            return Path(hf_hub_download(place["repository"], file, revision=revision))
        except Exception as error:  # The hub's errors and its connection's share no base class.
            raise AbsaError(
                f"Cannot fetch {file} of {name}: {first_line(error)}. Check the name and the "
                "connection. The repository must hold the content of a run's model folder, and a "
                "private one needs HF_TOKEN."
            ) from error

    folder = fetch(MANIFEST, place["revision"]).parent  # It is named after the commit.
    files = Manifest.read(folder).sha256
    if other := [file for file in files if not file.endswith(_DATA_ONLY)]:
        raise AbsaError(f"{name} lists {other[0]}, which no run writes. Use another model.")
    for file in files:
        fetch(file, folder.name)
    return folder
