"""Safe file writing, for every command.

A file is written whole or not at all, no output overwrites an input, and no output is more readable
than the inputs that it came from:

    check_files([results], [reviews], overwrite=False)
    with private_as([reviews]):  # If its mode is 600,
        write_text(results, text)  # so is this file's.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from absa_fl.core.errors import AbsaError

LOCK = ".lock"  # A process holds this file's lock for as long as it uses the folder around it.
_RANDOM_PART = ".????????.partial"

_AnyPath = TypeVar("_AnyPath", Path, str)
_sources: ContextVar[tuple[os.stat_result, ...]] = ContextVar("sources", default=())


@contextmanager
def replacing(file: Path, mode: int | None = None) -> Iterator[Path]:
    """Yield a path to write. It becomes `file` only once it is whole and on the disk.

    If `file` is a link, its target is replaced, and the link stays. Without a `mode`, a file whose
    user has set its mode or its group keeps both.
    """
    file = Path(os.path.realpath(file))
    file.parent.mkdir(parents=True, exist_ok=True)
    # A folder, because safetensors makes a temporary file of its own beside the one it is given.
    with scratch_folder(file) as folder:
        partial = folder / file.name
        partial.touch()
        usual = partial.stat()  # safetensors ignores the umask.
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        before = file.stat() if file.is_file() else usual
        if mode or (before.st_mode, before.st_gid) == (usual.st_mode, usual.st_gid):
            restrict(partial, mode or usual.st_mode)
        else:
            _copy_access(before, partial)
        partial.replace(file)


def write_text(file: Path, text: str, mode: int | None = None) -> None:
    """Write UTF-8 text, as `replacing` does."""
    with replacing(file, mode) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def private_as(sources: Iterable[Path | None]) -> Iterator[None]:
    """Let nobody read the files that the block writes who cannot read all of these `sources`."""
    stats = tuple(file.stat() for file in sources if file and file.is_file())
    token = _sources.set(_sources.get() + stats)
    try:
        yield
    finally:
        _sources.reset(token)


def restrict(file: Path, mode: int) -> None:
    """Give a new file this `mode`, less what the sources named with `private_as` rule out."""
    group = file.stat().st_gid
    for source in _sources.get():
        if not source.st_mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXO
        if not source.st_mode & (stat.S_IRGRP if source.st_gid == group else stat.S_IROTH):
            mode &= ~stat.S_IRWXG
    file.chmod(mode)


@contextmanager
def scratch_folder(target: Path) -> Iterator[Path]:
    """Yield a folder beside `target` that only its user can open, in which to prepare `target`.

    The folders that killed processes have left in that place are removed first.
    """
    remove_leftovers(target.parent)
    # Once the lock is released, another process may be removing the folder too.
    scratch = tempfile.TemporaryDirectory(
        ".partial", f"{target.name}.", target.parent, ignore_cleanup_errors=True
    )
    with scratch as folder, FileLock(Path(folder, LOCK)):
        yield Path(folder)


def leftovers(place: Path) -> list[Path]:
    """List the scratch folders in `place`, as recognised by their names and their content."""

    def is_scratch(folder: Path) -> bool:
        prefixes = folder.name[: -len(_RANDOM_PART)], LOCK, ".tmp"  # The last is safetensors'.
        with suppress(OSError):  # It is a file, another user's, or has just been removed.
            return all(inner.name.startswith(prefixes) for inner in folder.iterdir())
        return False

    return [folder for folder in place.glob(f"*{_RANDOM_PART}") if is_scratch(folder)]


def remove_leftovers(place: Path) -> None:
    """Remove the scratch folders that killed processes have left in `place`."""
    for folder in leftovers(place):
        remove_if_abandoned(folder)


def remove_if_abandoned(folder: Path) -> None:
    """Remove a folder of working files, unless a process holds its lock or may be about to."""
    with suppress(OSError):  # A lock that is taken raises one too.
        if not folder.is_symlink() and any(inner.name != LOCK for inner in folder.iterdir()):
            with FileLock(folder / LOCK).acquire(blocking=False):
                shutil.rmtree(folder)


def check_files(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], overwrite: bool
) -> None:
    """Refuse files that must not or cannot be written, before the work that would fill them."""
    files = list(filter(None, outputs))
    for file in files:
        if _real(file).exists() and not _real(file).is_file():
            raise AbsaError(f"{file} is not a plain file. Give the result a file's name.")
    check_apart(files, inputs)
    for file in files:
        if _real(file).exists() and not overwrite:
            raise AbsaError(f"{file} exists. Add --overwrite, or name another file.")
        file.parent.mkdir(parents=True, exist_ok=True)


def check_apart(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that is, or holds, an input or another output.

    Paths are compared by the file that they lead to, so links, `..` and letter case do not matter.
    """
    written = list(filter(None, outputs))
    by_identity = {_identity(output): index for index, output in enumerate(written)}

    def outputs_among(identities: Iterable[Hashable]) -> list[int]:
        return [by_identity[identity] for identity in identities if identity in by_identity]

    for source in filter(None, inputs):
        if same := outputs_among([_identity(source)]):
            raise AbsaError(
                f"{written[same[0]]} is the input {source}. Give the result another place."
            )
        if around := outputs_among(_folders_around(source)):
            raise AbsaError(
                f"Writing {written[around[0]]} would remove the input {source}. Give the result "
                "another place, or move the input."
            )
    for index, output in enumerate(written):
        if others := {*outputs_among([_identity(output), *_folders_around(output)])} - {index}:
            raise AbsaError(
                f"{output} and {written[min(others)]} would overwrite each other. Name two places."
            )


def lies_in(path: Path, folder: Path) -> bool:
    """Return whether `folder` holds the file that `path` leads to, or a link on the way to it."""
    return _identity(folder) in _folders_around(path)


def check_nameable(path: _AnyPath) -> _AnyPath:
    """Refuse a path that TOML, JSON and the libraries that store models cannot express."""
    if (text := str(path)) != (clean := text.encode(errors="replace").decode()):
        raise AbsaError(f"The path {clean} is not valid UTF-8. Rename the part with the ? in it.")
    return path


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _copy_access(before: os.stat_result, file: Path) -> None:
    """Give `file` the earlier mode and group. If it cannot have that group, no group can use it."""
    with suppress(PermissionError):
        os.chown(file, -1, before.st_gid)
    same_group = file.stat().st_gid == before.st_gid
    file.chmod(before.st_mode if same_group else before.st_mode & ~stat.S_IRWXG)


def _identity(path: Path) -> Hashable:
    """Return a value that two paths share if they lead to the same file, which need not exist."""
    path = _real(path)
    if path.exists():
        status = path.stat()
        return status.st_dev, status.st_ino
    # Two new files whose names differ only in case are one on macOS and on Windows' drives.
    return _identity(path.parent), path.name.casefold()


def _folders_around(path: Path) -> list[Hashable]:
    """Return the `_identity` of each folder above `path`, as it is spelt and where it leads."""
    as_spelt = Path(os.path.abspath(path))  # noqa: PTH100  `resolve` would follow the links.
    return [*map(_identity, dict.fromkeys([*_real(path).parents, *as_spelt.parents]))]


def _real(path: Path) -> Path:
    """Return where `path` will lead, even through a folder that is yet to be made, as in new/../x.

    Unlike `Path.resolve`, this does not fail on a loop of links.
    """
    return Path(os.path.realpath(path))
