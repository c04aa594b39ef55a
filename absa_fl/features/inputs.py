"""Encoded examples, without padding: what a node sends and the model reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.arrays import Ints, ranges, starts


@dataclass(frozen=True)
class Inputs:
    """B examples with T tokens, U units and N topic words in all, each kind laid end to end.

    A unit is one thing that the model classifies, and is a span of its example's tokens. In the
    polarity task, each example has one unit: its aspect.
    """

    tokens: Ints  # [T] the encoder's token ids
    segments: Ints  # [T] its token type ids
    lengths: Ints  # [B] tokens in each example
    spans: Ints  # [U, 2] each unit's first token and the one after its last, within its example
    unit_counts: Ints  # [B] units in each example, at least one
    words: Ints  # [N] rows of W_phi
    word_counts: Ints  # [B] topic words in each example

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def units(self) -> int:
        return len(self.spans)

    def units_of(self, rows: Ints) -> Ints:
        """Return the indices of the units that belong to the examples `rows`."""
        return ranges(self._starts[1][rows], self.unit_counts[rows])

    def per_unit(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat each example's value for each of its units: [B, ...] -> [U, ...]."""
        return np.repeat(values, self.unit_counts, axis=0)

    def words_by_unit(self) -> Ints:
        """Return the topic words of each unit's example, laid end to end."""
        return self.words[ranges(self.per_unit(self._starts[2]), self.per_unit(self.word_counts))]

    def take(self, rows: Ints) -> "Inputs":
        """Return the examples `rows`, in that order."""
        first_tokens, _, first_words = self._starts
        tokens = ranges(first_tokens[rows], self.lengths[rows])
        return Inputs(
            tokens=self.tokens[tokens],
            segments=self.segments[tokens],
            lengths=self.lengths[rows],
            spans=self.spans[self.units_of(rows)],
            unit_counts=self.unit_counts[rows],
            words=self.words[ranges(first_words[rows], self.word_counts[rows])],
            word_counts=self.word_counts[rows],
        )

    @cached_property
    def _starts(self) -> tuple[Ints, Ints, Ints]:
        return starts(self.lengths), starts(self.unit_counts), starts(self.word_counts)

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
    """The largest inputs that a model can read. The first three are the sizes of its tables."""

    tokens: int
    segments: int
    words: int
    length: int  # The most tokens in an example.


_NONE = np.empty(0, dtype=np.int32)
NO_INPUTS = Inputs(_NONE, _NONE.astype(np.int8), _NONE, _NONE.reshape(0, 2), _NONE, _NONE, _NONE)
