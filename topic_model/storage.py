"""Digests, atomic writes, and the versioned safetensors file of topics and checkpoints."""

import hashlib
import json
import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from topic_model.errors import TopicError


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def replacing(file: Path, mode: int | None = None) -> Iterator[Path]:
    """Yields a path to write. It becomes `file` only once it is whole and on the disk."""
    file.parent.mkdir(parents=True, exist_ok=True)
    # A folder, because safetensors makes a temporary file of its own beside the one it is given.
    with tempfile.TemporaryDirectory(".partial", f"{file.name}.", file.parent) as folder:
        partial = Path(folder, file.name)
        partial.touch()
        mode = mode or partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # safetensors ignores the umask.
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(file)


def write_text(file: Path, text: str, mode: int | None = None) -> None:
    with replacing(file, mode) as partial:
        partial.write_text(text, encoding="utf-8")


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
            raise TopicError(f"Could not write {file} ({error}). Free some disk space.") from error

    def read(self, file: Path) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        if not file.is_file():
            raise TopicError(f"There is no {self.name} at {file}. {self.remedy}")
        damaged = TopicError(f"{file} is damaged, or is not a {self.name}. {self.remedy}")
        try:
            with safe_open(file, framework="numpy") as stored:
                metadata = stored.metadata() or {}
                if metadata.get("format") != f"absa-fl {self.name}":
                    raise damaged
                version = metadata.get("version")
                if version not in [str(known) for known in range(1, self.version + 1)]:
                    raise TopicError(
                        f"{file} has format version {version}. Upgrade absa-fl to read it."
                    )
                arrays = {key: stored.get_tensor(key) for key in stored.offset_keys()}
        except SafetensorError as error:
            raise damaged from error
        if metadata.get("crc32") != _checksum(metadata.get("fields", ""), arrays):
            raise damaged
        return json.loads(metadata["fields"]), arrays


def _checksum(fields: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    value = zlib.crc32(fields.encode())
    for key in sorted(arrays):
        value = zlib.crc32(arrays[key].data, zlib.crc32(key.encode(), value))
    return str(value)
