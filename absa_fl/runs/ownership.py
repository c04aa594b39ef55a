"""Tells the files that a run wrote from a user's files of the same names, by their content.

Most have a signature near their start. A model card, which its user may edit, ends in a checksum.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from absa_fl.config.manifest import CARD, ENCODER, GRAPH, model_files
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import leftovers

SETTINGS = re.compile(rb"\A# absa-fl (simulate|server FOLDER) --config settings\.toml")
REPORT = re.compile(rb"(?s)\A\s*<!doctype html>.{0,400}<title>absa-fl: ")
CHECKPOINT = re.compile(rb'"format":"absa-fl checkpoint"')
TOPICS = re.compile(rb'"format":"absa-fl topic file"')
_PRIVATE_START = re.compile(rb'"format":"absa-fl private start"')
METRICS, PREDICTIONS, NODES, _LEDGER = (
    re.compile(rb'\A{\s*"version": \d+,\s*"%b": ' % key)
    for key in (b"absa_fl", b"polarities", b"nodes", b"stages")
)

_HEAD_BYTES = 2**24  # Enough for a safetensors header that holds a checkpoint's history.
_MAX_CARD_BYTES = 2**22


def has_signature(file: Path, signature: re.Pattern[bytes]) -> bool:
    """Return whether `file` is a plain file with a signature from above. A run writes no link."""
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        return bool(signature.search(stream.read(_HEAD_BYTES)))


def foreign_files_in_model(folder: Path) -> list[Path]:
    """List what the model's own model.json does not name, or else the folder itself.

    A model card that its user has edited is listed too.
    """
    if folder.is_symlink():
        return [folder]
    try:
        named = {*model_files(folder), folder / ENCODER, folder / GRAPH}
    except AbsaError:
        return [] if folder.is_dir() and not any(folder.iterdir()) else [folder]
    if is_unedited(folder / CARD):
        named.add(folder / CARD)
    return sorted(set(folder.rglob("*")) - named)


def foreign_files_among_checkpoints(folder: Path) -> list[Path]:
    return _files_without_signature(folder, lambda file: CHECKPOINT)


def foreign_files_of_private_run(folder: Path) -> list[Path]:
    return _files_without_signature(
        folder, lambda file: _LEDGER if file.match("node-*.json") else _PRIVATE_START
    )


def sealed(text: str) -> bytes:
    """Return the file's content: `text`, and then a comment with its checksum."""
    return (content := text.encode()) + _seal(content)


def is_unedited(file: Path) -> bool:
    """Return whether `file` is a plain file that is just as `sealed` made it."""
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MAX_CARD_BYTES:
        return False
    whole = file.read_bytes()
    content = whole[: -len(_seal(b""))]
    return whole == content + _seal(content)


def _files_without_signature(
    folder: Path, signature_of: Callable[[Path], re.Pattern[bytes]]
) -> list[Path]:
    """List the files that lack their signature, or the `folder` itself if it is no plain one."""
    if folder.is_symlink() or not folder.is_dir():
        return [folder]
    files = sorted(set(folder.iterdir()) - set(leftovers(folder)))
    return [file for file in files if not has_signature(file, signature_of(file))]


def _seal(content: bytes) -> bytes:
    digest = hashlib.sha256(content).hexdigest()
    seal = f"\n<!-- absa-fl replaces this file only while it is unedited. v1 {digest} -->\n"
    return seal.encode()
