"""File digests, and writes that leave a file either whole or as it was."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def replacing(file: Path, mode: int | None = None) -> Iterator[Path]:
    """Yield a path to write. It becomes `file` only once it is whole and on the disk.

    If `file` is a link, its target is replaced, and the link stays.
    """
    file = Path(os.path.realpath(file))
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
