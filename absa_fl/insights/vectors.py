"""The vectors of opinions, each computed once.

Computing them takes nearly as long as extraction. So those of a saved extraction are kept in a
hidden file beside it, and a report under another list needs the encoder only for its examples.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from absa_fl.core.arrays import Floats
from absa_fl.core.files import private_as, replacing
from absa_fl.model.loaded import LoadedModel
from absa_fl.tasks.categories import Statement

_AT_ONCE = 8192  # Opinions. It bounds the encoder's memory.
_BLOCK = 2048


class OpinionVectors:
    """The vectors that one `model` has given. They are held in 16 bits, wherever they came from.

    With the file of an `extraction`, they are read from beside it, and stored there.
    """

    def __init__(self, model: LoadedModel, extraction: Path | None = None) -> None:
        self.model = model
        self._extraction = extraction if extraction and extraction.is_file() else None
        self._known: dict[int, Floats] = {}
        self._used: set[int] = set()
        self._has_new = False
        if self._extraction:
            self._read_beside(self._extraction)

    def of(self, statements: Sequence[Statement]) -> Floats:
        """Return a row for each of the `statements`, of which there is at least one."""
        keys = [*map(_key, statements)]
        pairs = zip(keys, statements, strict=True)
        missing = [*{key: item for key, item in pairs if key not in self._known}.values()]
        for first in range(0, len(missing), _AT_ONCE):
            part = missing[first : first + _AT_ONCE]
            for statement, vector in zip(part, self.model.opinion_vectors(part), strict=True):
                self.add(statement, vector)
        self._used.update(keys)
        return np.array([self._known[key] for key in keys])

    def widened(self, statements: Sequence[Statement]) -> Floats:
        """Do the same for a few statements, in a type to compute with."""
        return self.of(statements).astype(np.float64)

    def add(self, statement: Statement, vector: Floats) -> None:
        self._known[_key(statement)], self._has_new = vector.astype(np.float16), True

    def keep_used(self) -> None:
        """Keep only the vectors that have been asked for since the last call, and store those."""
        self._known, self._used = {key: self._known[key] for key in self._used}, set()
        if self._extraction and self._has_new and self._known:
            self._write_beside(self._extraction)
        self._has_new = False

    def _read_beside(self, extraction: Path) -> None:
        """Take over the stored vectors, unless they are damaged or another model's."""
        with (
            suppress(OSError, ValueError, KeyError, EOFError, BadZipFile),
            vectors_file(extraction).open("rb") as stream,
        ):
            stored = np.load(stream)
            if stored["model"] == self.model.identity:
                self._known |= zip(stored["keys"].tolist(), stored["vectors"], strict=True)

    def _write_beside(self, extraction: Path) -> None:
        """Store the vectors, if the folder can be written to."""
        with (
            suppress(OSError),
            private_as([extraction]),
            replacing(vectors_file(extraction)) as partial,
            partial.open("wb") as stream,
        ):
            keys, vectors = np.array([*self._known], np.uint64), np.array([*self._known.values()])
            np.savez(stream, model=self.model.identity, keys=keys, vectors=vectors)


def in_blocks(function: Callable[[Floats], NDArray[Any]], vectors: Floats) -> NDArray[Any]:
    """Apply a function of rows to `vectors` in 32 bits, without a second copy of them all."""
    firsts = range(0, max(len(vectors), 1), _BLOCK)
    return np.concatenate([function(vectors[n : n + _BLOCK].astype(np.float32)) for n in firsts])


def vectors_file(extraction: Path) -> Path:
    return extraction.with_name(f".{extraction.name}.vectors")


def _key(statement: Statement) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(statement).encode(), digest_size=8).digest())
