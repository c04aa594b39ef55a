"""The versioned safetensors files that hold topics and checkpoints."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from absa_fl.errors import AbsaError
from absa_fl.storage.files import replacing
from absa_fl.storage.versioned import check_version


class TensorFile(NamedTuple):
    fields: dict[str, Any]  # As JSON, which the format's owner interprets.
    arrays: dict[str, NDArray[Any]]


@dataclass(frozen=True)
class TensorFormat:
    """The file's metadata has `format`, `version`, `fields` (JSON) and a `crc32` of the content.

    It is written in `version`, and read in that or any earlier one.
    """

    name: str
    version: int
    remedy: str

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

    def version_of(self, file: Path) -> int:
        """Return the version of a file that `read` has accepted."""
        with safe_open(file, framework="numpy") as stored:
            return int(stored.metadata()["version"])

    def read(self, file: Path) -> TensorFile:
        if not file.is_file():
            raise AbsaError(f"There is no {self.name} at {file}. {self.remedy}")
        damaged = AbsaError(f"{file} is damaged, or is not a {self.name}. {self.remedy}")
        try:
            with safe_open(file, framework="numpy") as stored:
                metadata = stored.metadata() or {}
                if metadata.get("format") != f"absa-fl {self.name}":
                    raise damaged
                check_version(file, metadata.get("version"), self.version)
                arrays = {key: stored.get_tensor(key) for key in stored.offset_keys()}
        except SafetensorError as error:
            raise damaged from error
        if metadata.get("crc32") != _checksum(metadata.get("fields", ""), arrays):
            raise damaged
        return TensorFile(json.loads(metadata["fields"]), arrays)


def _checksum(fields: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    value = zlib.crc32(fields.encode())
    for key in sorted(arrays):
        value = zlib.crc32(arrays[key].data, zlib.crc32(key.encode(), value))
    return str(value)
