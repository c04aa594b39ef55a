"""Encoded examples, without padding: what a node sends and the model reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.arrays import Ints, runs, starts


@dataclass(frozen=True)
class Inputs:
    """B examples with T tokens and N topic words in all, laid end to end."""

    tokens: Ints  # [T] the encoder's token ids
    segments: Ints  # [T] its token type ids
    lengths: Ints  # [B] tokens in each example
    spans: Ints  # [B, 2] the aspect's first token and the one after its last, within the example
    words: Ints  # [N] rows of W_phi
    word_counts: Ints  # [B] topic words in each example

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Ints) -> "Inputs":
        first_tokens, first_words = self._starts
        tokens = runs(first_tokens[rows], self.lengths[rows])
        words = runs(first_words[rows], self.word_counts[rows])
        return Inputs(
            tokens=self.tokens[tokens],
            segments=self.segments[tokens],
            lengths=self.lengths[rows],
            spans=self.spans[rows],
            words=self.words[words],
            word_counts=self.word_counts[rows],
        )

    @cached_property
    def _starts(self) -> tuple[Ints, Ints]:
        return starts(self.lengths), starts(self.word_counts)

    def arrays(self) -> dict[str, Ints]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    @classmethod
    def join(cls, parts: Sequence["Inputs"]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in names})


@dataclass(frozen=True)
class InputLimits:
    """What a model can read."""

    tokens: int  # Rows in each of its three tables.
    segments: int
    words: int
    length: int


_NONE = np.empty(0, dtype=np.int32)
NO_INPUTS = Inputs(_NONE, _NONE.astype(np.int8), _NONE, _NONE.reshape(0, 2), _NONE, _NONE)
