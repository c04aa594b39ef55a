"""What the server asks about pooled examples in split mode, and what it gets back."""

from typing import Any, NamedTuple

import numpy as np

from absa_fl.arrays import Floats, Ints, ranges, starts
from absa_fl.data.document import Split
from absa_fl.features.inputs import Inputs
from absa_fl.protocol.records import Arrays
from absa_fl.tasks.found import Found
from absa_fl.tasks.loss import Loss

NO_EXAMPLES: Ints = np.empty(0, dtype=np.int64)


class BatchRequest(NamedTuple):
    """Asks for the loss or the statistics of `loss_examples`, and the inputs of `input_examples`.

    The logits are None if the server has not seen the examples yet. The nodes then take logits of
    0, and the same examples must be the `input_examples`, from which the server learns their units.
    """

    split: Split
    loss_examples: Ints = NO_EXAMPLES  # [B]
    logits: Floats | None = None  # [U, C]
    unit_counts: Ints = NO_EXAMPLES  # [B]
    input_examples: Ints = NO_EXAMPLES
    found: Found | None = None  # In `loss_examples`, for the statistics of a model that finds them.

    def output_at(self, places: Ints) -> Arrays:
        """Return the model's answers for these places in `loss_examples`, for one node."""
        arrays: Arrays = (
            {} if self.logits is None else {"logits": self.logits[self.units_at(places)]}
        )
        if self.found:
            arrays |= self.found.take(places, len(self.loss_examples)).arrays()
        return arrays

    def units_at(self, places: Ints) -> Ints:
        """Return the rows of `logits` that belong to these places in `loss_examples`."""
        return ranges(starts(self.unit_counts)[places], self.unit_counts[places])

    def arrays(self) -> Arrays:
        own = {name: one for name, one in self._asdict().items() if isinstance(one, np.ndarray)}
        return own | (self.found.arrays() if self.found else {})

    @classmethod
    def from_arrays(cls, split: Split, arrays: Arrays) -> "BatchRequest":
        own: dict[str, Any] = {name: arrays[name] for name in arrays.keys() & cls._fields}
        return cls(split, **own, found=Found.from_arrays(arrays) if "aspects" in arrays else None)


class BatchReply(NamedTuple):
    """The nodes' answers in the order of the request. Those of nodes that are away are missing."""

    loss_places: Ints  # The places in `loss_examples` that `loss` covers.
    loss: Loss
    input_places: Ints  # The places in `input_examples` that `inputs` covers.
    inputs: Inputs

    def arrays(self) -> Arrays:
        places: Arrays = {"loss_places": self.loss_places, "input_places": self.input_places}
        return places | vars(self.loss) | self.inputs.arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "BatchReply":
        loss, inputs = Loss(arrays["values"], arrays["gradient"]), Inputs.from_arrays(arrays)
        return cls(arrays["loss_places"], loss, arrays["input_places"], inputs)


class FetchedInputs(NamedTuple):
    examples: Ints  # Their numbers in the pool.
    inputs: Inputs
