"""Encoded examples, without padding: what a node sends and the model reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.core.arrays import Ints, ranges, starts

# It fills the columns beyond a head's classes. Its probability is exactly 0, and it is finite,
# since the server takes differences of logits.
UNUSED_LOGIT = -1e4


class HeadNumber(IntEnum):
    """The places of the built-in heads in `Task.heads`. Added heads come after them."""

    POLARITY = 0  # The unit is an aspect.
    ASPECT_TAG = 1  # It is a word, which is outside an aspect, begins one or goes on with one.
    OPINION_TAG = 2  # The same, for an opinion.
    LINK = 3  # It is an aspect, and its partner is an opinion that may be about it.
    COMPLAINT = 4  # It is a whole sentence, which may hold a negative opinion.
    PRAISE = 5  # The same, for a positive one.
    WORDS_POLARITY = 6  # It is the words of an opinion.
    # It is an opinion's aspect, and its partner is the opinion's words. Each opinion has a unit for
    # every one of its example's category names, in their order.
    CATEGORY = 7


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
    # Only a model that finds aspects has the rest.
    heads: Ints | None = None  # [U] each unit's head, as an index into `Task.heads`
    partners: Ints | None = None  # [U, 2] the second span of a pair, such as a link, and else 0
    name_tokens: Ints | None = None  # The tokens of K category names,
    name_lengths: Ints | None = None  # [K] their number in each name,
    name_counts: Ints | None = None  # [B] and the number of names in each example's list

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def units(self) -> int:
        return len(self.spans)

    @property
    def main_units(self) -> NDArray[np.bool_]:
        """A mask [U] of the units that have the task's own classes, and not a further head's."""
        if self.heads is None:
            return np.ones(self.units, bool)
        return np.equal(self.heads, HeadNumber.POLARITY)

    def with_heads(self, head: int) -> Self:
        """Give every unit to this head, and no example a category."""
        return replace(
            self,
            heads=np.full(self.units, head, dtype=np.int8),
            partners=np.zeros_like(self.spans),
            name_tokens=_NONE,
            name_lengths=_NONE,
            name_counts=np.zeros_like(self.lengths),
        )

    def names_of(self, rows: Ints) -> Ints:
        """Return the indices of the category names that belong to the examples `rows`."""
        assert self.name_counts is not None
        return ranges(self._name_starts[0][rows], self.name_counts[rows])

    def first_name_units(self, examples: Ints) -> Ints:
        """Return where each opinion begins among the category units of these `examples`."""
        assert self.name_counts is not None
        within = np.arange(len(examples)) - np.searchsorted(examples, examples)
        return np.flatnonzero(within % self.name_counts[examples] == 0)

    def own_name_cells(self, examples: Ints) -> Ints:
        """Return the cells of a flat table [examples, K] that pair each with its own names."""
        assert self.name_counts is not None
        assert self.name_lengths is not None
        rows = np.repeat(np.arange(len(examples)), self.name_counts[examples])
        return rows * len(self.name_lengths) + self.names_of(examples)

    def unit_table(self) -> Ints:
        """Return each unit's example, its span and its partner's span: [U, 5]."""
        partners = np.zeros_like(self.spans) if self.partners is None else self.partners
        return np.column_stack([self.per_unit(np.arange(len(self))), self.spans, partners])

    def pooled(self, pooling: str) -> Self:
        """Return the inputs with the spans that a model with this `pooling` averages."""
        return (
            self if pooling == "aspect" else replace(self, spans=np.tile([0, 1], (self.units, 1)))
        )

    def tokens_of(self, rows: Ints) -> Ints:
        """Return the indices of the tokens that belong to the examples `rows`."""
        return ranges(self._starts[0][rows], self.lengths[rows])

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
        tokens, units, first_words = self.tokens_of(rows), self.units_of(rows), self._starts[2]
        return Inputs(
            tokens=self.tokens[tokens],
            segments=self.segments[tokens],
            lengths=self.lengths[rows],
            spans=self.spans[units],
            unit_counts=self.unit_counts[rows],
            words=self.words[ranges(first_words[rows], self.word_counts[rows])],
            word_counts=self.word_counts[rows],
            heads=None if self.heads is None else self.heads[units],
            partners=None if self.partners is None else self.partners[units],
            **self._take_names(rows),
        )

    def _take_names(self, rows: Ints) -> dict[str, Ints]:
        if self.name_tokens is None or self.name_lengths is None or self.name_counts is None:
            return {}
        names = self.names_of(rows)
        lengths = self.name_lengths[names]
        tokens = self.name_tokens[ranges(self._name_starts[1][names], lengths)]
        return {
            "name_tokens": tokens,
            "name_lengths": lengths,
            "name_counts": self.name_counts[rows],
        }

    @cached_property
    def _name_starts(self) -> tuple[Ints, Ints]:
        assert self.name_counts is not None
        assert self.name_lengths is not None
        return starts(self.name_counts), starts(self.name_lengths)

    @cached_property
    def _starts(self) -> tuple[Ints, Ints, Ints]:
        return starts(self.lengths), starts(self.unit_counts), starts(self.word_counts)

    def arrays(self) -> dict[str, Ints]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        names = arrays.keys() & {field.name for field in fields(cls)}
        return cls(**{name: arrays[name] for name in names})

    @classmethod
    def join(cls, parts: Sequence["Inputs"]) -> Self:
        arrays = [part.arrays() for part in parts if len(part)] or [parts[0].arrays()]
        return cls(**{name: np.concatenate([part[name] for part in arrays]) for name in arrays[0]})


@dataclass(frozen=True)
class InputLimits:
    """The largest inputs that a model can read. The first three are the sizes of its tables."""

    tokens: int
    segments: int
    words: int
    length: int  # The most tokens in an example.


_NONE = np.empty(0, dtype=np.int32)
NO_INPUTS = Inputs(_NONE, _NONE.astype(np.int8), _NONE, _NONE.reshape(0, 2), _NONE, _NONE, _NONE)
