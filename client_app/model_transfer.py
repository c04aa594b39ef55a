"""Puts a model into an owner's folder, whole or not at all.

Its files may come in chunks. Those go straight to disk, so a restart loses none.
"""

import hashlib
import json
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from absa_fl.config.manifest import MANIFEST
from absa_fl.core.environment import cache_folder
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import restrict, sha256_of
from absa_fl.federation.messages import Chunk, ModelOffer
from absa_fl.federation.records import ProtocolError

_MAX_MODEL_BYTES = 8 * 2**30
_KEPT_SECONDS = 24 * 3600  # A new start removes those that have not been used for so long.

_WHOLE = ".absa-fl-model"  # Inside `out`: a checked model whose files are being moved into place.


def prepare_folder(out: Path) -> None:
    """Fail now, and not after the whole run, if the model could not be stored in `out`."""
    out = out.resolve()
    _finish_moving(out)
    _check_free(out)
    place, _ = _staging(out)
    place.mkdir(parents=True, exist_ok=True)
    try:
        tempfile.TemporaryFile(dir=place).close()
    except OSError as error:
        raise AbsaError(
            f"Cannot write in {place}: {error.strerror}. Choose another --out."
        ) from error


def receive(offer: ModelOffer, content: bytes, out: Path) -> Chunk | None:
    """Store the offer's chunk, and return the next one that is needed."""
    if sum(size for size, _ in offer.files.values()) > _MAX_MODEL_BYTES:
        raise ProtocolError(f"a model of over {_MAX_MODEL_BYTES // 2**30} GiB")
    out = out.resolve()
    _finish_moving(out)
    if holds(out, offer):
        return None
    _check_free(out)
    partial = _only_partial_model(out, _digest(offer))
    needed = _first_gap(partial, offer)
    if needed and offer.chunk == needed:  # Otherwise it is a repeat.
        if needed.offset + len(content) > offer.files[needed.file].size:
            raise ProtocolError("more of a model's file than it announced")
        with (partial / needed.file).open("ab") as file:
            file.write(content)
        needed = _first_gap(partial, offer)
    if needed:
        return needed
    if not holds(partial, offer):
        shutil.rmtree(partial)
        raise ProtocolError("a model that does not match its checksums")
    _move_into_place(partial, out)
    return None


@contextmanager
def writing_model(out: Path, replacing: bool = False) -> Iterator[Path]:
    """Yield an empty folder, which becomes `out` once the block has filled it.

    Unless it is `replacing` a model there, `out` must be free.
    """
    _finish_moving(out := out.resolve())
    if not replacing:
        _check_free(out)
    (partial := _only_partial_model(out, secrets.token_hex(6))).mkdir(parents=True)
    try:
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")):
            restrict(file, (partial / MANIFEST).stat().st_mode)  # safetensors ignores the umask.
        _move_into_place(partial, out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def received_starts() -> Iterator[Path]:
    """Yield the cache of the runs' starts, while no other process may change it."""
    starts = cache_folder() / "received-starts"
    starts.mkdir(0o700, parents=True, exist_ok=True)  # An earlier model may be confidential.
    with FileLock(starts / "lock"):
        yield starts


def remove_unused_starts(cache: Path) -> None:
    for folder in filter(Path.is_dir, cache.iterdir()):
        if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
            shutil.rmtree(folder)


def start_model_for(out: Path) -> Path:
    """Return where the run's start waits, as a model, to be compared with the one in `out`."""
    with received_starts() as cache:
        return cache / f"for-{hashlib.sha256(bytes(out.resolve())).hexdigest()[:16]}"


def _digest(offer: ModelOffer) -> str:
    return hashlib.sha256(json.dumps(offer.files).encode()).hexdigest()[:12]


def _only_partial_model(out: Path, digest: str) -> Path:
    """Return the folder in which this model gathers, and remove those of any other."""
    place, prefix = _staging(out)
    partial = place / f"{prefix}.{digest}.partial"
    for other in _partial_models(out):
        if other != partial:
            shutil.rmtree(other)
    return partial


def _move_into_place(partial: Path, out: Path) -> None:
    partial.replace(out / _WHOLE if out.is_dir() else out)
    _finish_moving(out)


def _staging(out: Path) -> tuple[Path, str]:
    """Return the folder in which the chunks gather, and the start of their folder's name.

    An `out` that exists may be a mount point, which no other folder can replace.
    """
    return (out, ".absa-fl") if out.is_dir() else (out.parent, out.name)


def _partial_models(out: Path) -> list[Path]:
    place, prefix = _staging(out)
    name = re.compile(re.escape(prefix) + r"\.[0-9a-f]{12}\.partial")
    return [folder for folder in place.glob("*.partial") if name.fullmatch(folder.name)]


def _check_free(out: Path) -> None:
    allowed = {*_partial_models(out), out / "lost+found"}  # A new file system has that folder.
    if out.exists() and (not out.is_dir() or set(out.iterdir()) - allowed):
        raise AbsaError(f"{out} exists, and is never replaced. Give --out a new or empty folder.")


def _finish_moving(out: Path) -> None:
    """Move a checked model into place. model.json goes last, so a folder with it is whole."""
    if (whole := out / _WHOLE).is_dir():
        if (whole / MANIFEST).exists():
            (out / MANIFEST).unlink(missing_ok=True)
        for part in sorted(whole.iterdir(), key=lambda part: part.name == MANIFEST):
            shutil.rmtree(out / part.name, ignore_errors=True)  # It is of a model that is replaced.
            part.rename(out / part.name)
        whole.rmdir()


def _first_gap(folder: Path, offer: ModelOffer) -> Chunk | None:
    """Return the first chunk that `folder` lacks, or None if every file has its full size."""
    for name, (size, _) in offer.files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.touch()
            restrict(file, file.stat().st_mode)
        if (received := file.stat().st_size) < size:
            return Chunk(file=name, offset=received)
    return None


def holds(folder: Path, offer: ModelOffer) -> bool:
    """Return whether the folder has all of the offer's files, undamaged."""
    return all(
        (folder / name).is_file() and sha256_of(folder / name) == digest
        for name, (_, digest) in offer.files.items()
    )
