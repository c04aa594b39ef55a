"""The interface of a runtime, in NumPy. All decoding stands above it, and needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.tasks.categories import category_logits, category_units
from absa_fl.tasks.heads import BUILT_IN_HEADS
from absa_fl.tasks.inputs import UNUSED_LOGIT, HeadNumber, Inputs

MORE_MEMORY = "Close other programs that use the device, or give another --device."
_WIDTH = max(len(head.classes) for head in BUILT_IN_HEADS)

Result = TypeVar("Result")


class Inference(NamedTuple):
    """A model's output for U units."""

    logits: Floats  # [U, C]
    attention: Floats | None  # [U, d_t] over the topics, if the memory has an attention


@dataclass(frozen=True)
class Batch(ABC):
    """Some examples that the encoder has read, about which the heads can now be asked.

    `units` [U, 5] has each unit's example in this batch, its span and its partner's span.
    """

    rows: Ints  # The places of these examples among all that were given.
    inputs: Inputs

    @abstractmethod
    def logits(self, head: int, units: Ints) -> Floats:
        """Return the logits [U, its classes] of any head but that of categories."""

    @abstractmethod
    def opinion_vectors(self, units: Ints) -> Floats:
        """Return the category head's vectors [U, 2 d_h], to compare with those of names."""

    def vectors_of(self, examples: Ints, spans: Ints) -> Floats:
        """Do the same for aspects and words [J, 4], in `examples` that are among the `rows`."""
        order = np.argsort(self.rows)
        in_batch = order[np.searchsorted(self.rows, examples, sorter=order)]
        return self.opinion_vectors(category_units(in_batch, spans))


class Runtime(ABC):
    """One way to run a trained model."""

    is_thread_safe = False  # Whether it gains if two threads call it at once.
    precision = "torch"  # A graph names its own.

    @abstractmethod
    def infer(self, inputs: Inputs) -> Inference:
        """Judge units that are all aspects."""

    @abstractmethod
    def each_batch(self, inputs: Inputs, use: Callable[[Batch], Result]) -> list[Result]:
        """Encode the examples in batches of similar length, and return what `use` makes of each."""

    @abstractmethod
    def name_vectors(self, tokens: Ints, lengths: Ints) -> Floats:
        """Return the category head's vectors for names, whose `tokens` are laid end to end."""

    @abstractmethod
    def lower_states(self, inputs: Inputs) -> Floats:
        """Return the output [T, d_h] of the encoder's `lower_layer`."""

    def infer_all(self, inputs: Inputs, also: Callable[[Batch], None] | None = None) -> Floats:
        """Return the logits [U, 3] of units of any heads. Each batch is given to `also` too."""
        logits = np.empty((inputs.units, _WIDTH))

        def fill(batch: Batch) -> None:
            logits[inputs.units_of(batch.rows)] = self._own_logits(batch)
            if also:
                also(batch)

        self.each_batch(inputs, fill)
        return logits

    def _own_logits(self, batch: Batch) -> Floats:
        inputs, units = batch.inputs, batch.inputs.unit_table()
        assert inputs.heads is not None
        table = np.full((inputs.units, _WIDTH), UNUSED_LOGIT)
        for head in np.unique(inputs.heads).tolist():
            chosen = inputs.heads == head
            if head == HeadNumber.CATEGORY:
                logits = np.pad(
                    self._own_list_logits(batch, units[chosen])[:, None], ((0, 0), (1, 0))
                )
            else:
                logits = batch.logits(head, units[chosen])
            table[chosen, : logits.shape[1]] = logits
        return table

    def _own_list_logits(self, batch: Batch, units: Ints) -> Floats:
        """Score opinions that each have a unit for every name in their example's list."""
        inputs = batch.inputs
        assert inputs.name_tokens is not None
        assert inputs.name_lengths is not None
        opinions = units[inputs.first_name_units(units[:, 0])]
        names = self.name_vectors(inputs.name_tokens, inputs.name_lengths)
        scores = category_logits(batch.opinion_vectors(opinions), names)
        return scores.ravel()[inputs.own_name_cells(opinions[:, 0])]


def lower_layer(layers: int) -> int:
    """Return the layer a third of the way up, from 1. It tells topics apart, and not polarities."""
    return max(layers // 3, 1)


def require_finite(logits: Floats) -> Floats:
    """Return the `logits`, or refuse the model that has given any that is not finite."""
    if not np.isfinite(logits).all():
        raise AbsaError("The model gives numbers that are not finite. Train it again.")
    return logits
