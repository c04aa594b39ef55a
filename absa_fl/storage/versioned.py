"""The check of a stored format's version, and JSON files that carry such a version."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, StrictInt, ValidationError

from absa_fl.errors import AbsaError, first_line
from absa_fl.storage.files import write_text
from absa_fl.storage.json_model import JsonModel

Stored = TypeVar("Stored", bound=BaseModel)


class _Versioned(BaseModel):
    version: StrictInt


def check_version(file: Path, found: object, newest: int) -> int:
    """Return the version `found` in `file`. Every one from 1 to `newest` can be read."""
    for version in range(1, newest + 1):
        if found in (version, str(version)):  # A safetensors file holds it as text.
            return version
    raise AbsaError(f"{file} has format version {found}. Upgrade absa-fl to read it.")


def write_json(file: Path, version: int, content: BaseModel, mode: int | None = None) -> None:
    """Write `content` atomically, with `version` as its first key."""
    dumped = (
        content.to_json() if isinstance(content, JsonModel) else content.model_dump(mode="json")
    )
    write_text(file, json.dumps({"version": version} | dumped, indent=2) + "\n", mode)


def read_json(file: Path, version: int, kind: type[Stored], remedy: str) -> Stored:
    """Read a file of this `version` or of an earlier one. Every error ends with the `remedy`."""
    if not file.is_file():
        raise AbsaError(f"{file} is missing. {remedy}")
    try:
        stored = json.loads(file.read_bytes())
        check_version(file, _Versioned.model_validate(stored).version, version)
        return kind.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
    except (ValueError, RecursionError) as error:
        cause = first_line(error)
    raise AbsaError(f"{file} is damaged ({cause}). {remedy}")
