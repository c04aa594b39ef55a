"""Stored files that carry the version of their format: JSON, and safetensors.

A file is always written in the newest version. On reading, an earlier version first goes through
the one `Migration` of its format, so that no other code meets it:

    def _migrate(stored: dict[str, Any], version: int) -> None:
        if version < 2:
            stored["receivers"] = []

    roster = read_json(file, 2, Roster, "Restore it from a copy.", _migrate)
"""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, StrictInt, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from absa_fl.core.errors import AbsaError, first_line
from absa_fl.core.files import replacing, write_text
from absa_fl.core.validation import JsonModel

# It is given a file's JSON and its version, and changes the JSON into that of the newest version.
Migration = Callable[[dict[str, Any], int], None]

_Stored = TypeVar("_Stored", bound=BaseModel)


def write_json(file: Path, version: int, content: BaseModel, mode: int | None = None) -> None:
    """Write `content` atomically, with `version` as its first key."""
    dumped = (
        content.to_json() if isinstance(content, JsonModel) else content.model_dump(mode="json")
    )
    write_text(file, json.dumps({"version": version} | dumped, indent=2) + "\n", mode)


def read_json(
    file: Path, version: int, kind: type[_Stored], remedy: str, migrate: Migration | None = None
) -> _Stored:
    """Read a file of this `version` or of an earlier one. Every error ends with the `remedy`."""
    if not file.is_file():
        raise AbsaError(f"{file} is missing. {remedy}")
    try:
        stored = json.loads(file.read_bytes())
        stored_version = check_version(file, _Versioned.model_validate(stored).version, version)
        if migrate and stored_version < version:
            migrate(stored, stored_version)
        return kind.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = first_line(error)
    raise AbsaError(f"{file} is damaged ({cause}). {remedy}")


class TensorFile(NamedTuple):
    fields: dict[str, Any]  # As JSON, which the format's owner interprets.
    arrays: dict[str, NDArray[Any]]


@dataclass(frozen=True)
class TensorFormat:
    """A kind of safetensors file, such as a checkpoint, with JSON fields beside its arrays.

    The file's metadata has `format`, `version`, `fields` and a `crc32` of the content. The fields
    of an earlier version go through `migrate`. Errors on reading end with the `remedy`.
    """

    name: str
    version: int
    remedy: str
    migrate: Migration | None = None

    def write(
        self, file: Path, fields: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
    ) -> None:
        dense = {key: np.require(array, requirements="C") for key, array in arrays.items()}
        text = json.dumps(fields)
        metadata = {
            "format": f"absa-fl {self.name}",
            "version": str(self.version),
            "fields": text,
            "crc32": _checksum(text, dense),
        }
        try:
            with replacing(file) as partial:
                save_file(dense, partial, metadata)
        except SafetensorError as error:
            raise AbsaError(f"Could not write {file} ({error}). Free some disk space.") from error

    def read(self, file: Path) -> TensorFile:
        if not file.is_file():
            raise AbsaError(f"There is no {self.name} at {file}. {self.remedy}")
        damaged = AbsaError(f"{file} is damaged, or is not a {self.name}. {self.remedy}")
        try:
            with safe_open(file, framework="numpy") as stored:
                metadata = stored.metadata() or {}
                if metadata.get("format") != f"absa-fl {self.name}":
                    raise damaged
                version = check_version(file, metadata.get("version"), self.version)
                arrays = {key: stored.get_tensor(key) for key in stored.offset_keys()}
        except SafetensorError as error:
            raise damaged from error
        if metadata.get("crc32") != _checksum(metadata.get("fields", ""), arrays):
            raise damaged
        fields = json.loads(metadata["fields"])
        if self.migrate and version < self.version:
            self.migrate(fields, version)
        return TensorFile(fields, arrays)


def check_version(file: Path, stated: object, newest: int) -> int:
    """Return the version that is `stated` in `file`. Any from 1 to `newest` can be read."""
    for version in range(1, newest + 1):
        if stated in (version, str(version)):  # A safetensors file holds it as text.
            return version
    raise AbsaError(f"{file} has format version {stated}. Upgrade absa-fl to read it.")


class _Versioned(BaseModel):
    version: StrictInt


def _checksum(fields: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    value = zlib.crc32(fields.encode())
    for key in sorted(arrays):
        value = zlib.crc32(arrays[key].data, zlib.crc32(key.encode(), value))
    return str(value)
