"""The bytes of a file or of standard input, which may be packed with gzip, as a stream."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from absa_fl.core.errors import AbsaError
from absa_fl.data.rows import MAX_FILE_BYTES

STDIN = Path("-")

_GZIP = b"\x1f\x8b"
_BLOCK_BYTES, _SAMPLE_BYTES = 2**16, 2**20
_KEPT_BYTES = 32 * 2**20  # Of standard input. Its layout must be clear within these.


class Content:
    """Gives a `file`'s bytes from their start, as often as asked. `STDIN` is standard input."""

    def __init__(self, file: Path) -> None:
        self.is_pipe = file == STDIN
        self.name = Path("standard input") if self.is_pipe else file
        if not (self.is_pipe or file.is_file()):
            fault = "is not a plain file" if file.exists() else "does not exist"
            raise AbsaError(f"{file} {fault}. Name a data file, such as reviews.csv.")
        self._pipe = _KeptPipe(sys.stdin.buffer) if self.is_pipe else None
        with self._open_raw() as stream:
            self.first_bytes = stream.read(4)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield the unpacked bytes."""
        with self._open_raw() as stream:
            if not self.first_bytes.startswith(_GZIP):
                yield stream
                return
            try:
                yield cast(BinaryIO, gzip.GzipFile(fileobj=stream))
            except (gzip.BadGzipFile, EOFError, zlib.error):
                raise AbsaError(f"{self.name} is a damaged gzip file. Copy it again.") from None

    def check_size(self, remedy: str) -> None:
        """Refuse content that is too large to be held in memory whole."""
        if self._pipe:
            self._pipe.room = 2 * MAX_FILE_BYTES
        verb, size = "is", 0 if self._pipe else self.name.stat().st_size
        if size <= MAX_FILE_BYTES and (self._pipe or self.first_bytes.startswith(_GZIP)):
            verb, size = "unpacks to", 0
            with self.open() as stream:
                while size <= MAX_FILE_BYTES and (block := stream.read(_SAMPLE_BYTES)):
                    size += len(block)
        if size > MAX_FILE_BYTES:
            raise AbsaError(f"{self.name} {verb} over {MAX_FILE_BYTES // 2**20} MiB. {remedy}")

    def telling_sample(self) -> bytes:
        """Return whole lines that show the encoding: the first, and others that are not ASCII."""
        sample = bytearray()
        with self.open() as stream:
            while block := stream.read(_BLOCK_BYTES) + stream.readline(MAX_FILE_BYTES):
                if not (sample and block.isascii()) or b"\0" in block:
                    sample += block + stream.read(len(block) % 2 if b"\0" in block else 0)
                if self._pipe or len(sample) >= _SAMPLE_BYTES:
                    break
        return bytes(sample)

    def _open_raw(self) -> BinaryIO:
        return io.BufferedReader(_PipeReader(self._pipe)) if self._pipe else self.name.open("rb")


class _KeptPipe:
    """A pipe that keeps its first bytes, which are read anew to find the format and columns."""

    def __init__(self, stream: Any) -> None:
        self.room, self._stream = _KEPT_BYTES, stream
        self._kept, self._passed = bytearray(), 0

    def read(self, position: int, size: int) -> bytes:
        if position < len(self._kept):
            return bytes(self._kept[position : position + size])
        if position != self._passed:
            raise AbsaError(
                "The columns of standard input are not clear from its start. Name them with "
                "--columns, or save it as a file."
            )
        content: bytes = self._stream.read1(size)
        self._passed += len(content)
        if self._passed <= self.room:
            self._kept += content
        return content


class _PipeReader(io.RawIOBase):
    def __init__(self, pipe: _KeptPipe) -> None:
        self._pipe, self._position = pipe, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._pipe.read(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
