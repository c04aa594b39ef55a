"""The interface of a backend, which runs the encoder and returns the states of chosen tokens.

backend                 used for                                    how it lays out a batch
PaddedBackend           any encoder                                 Hugging Face's padded block
PackedBackend           BERT and RoBERTa on a CPU or MPS            real tokens only
FusedBackend            the same, for training on a CPU             real tokens, explicit gradients
BucketedBackend         the same on CUDA                            a few fixed shapes

The first is here, with what all of them share. hardware.py chooses one. Pooling, the memory and the
output layer are in classifier.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from absa_fl.core.arrays import Ints, ranges, starts
from absa_fl.core.errors import ReportableError
from absa_fl.model.backends import onednn
from absa_fl.tasks.inputs import Inputs

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "ALLOC_FAILED")


@dataclass(frozen=True)
class UnitStates:
    """What the classifier reads about each of U units. Each mask is true where a row is real."""

    hidden: Tensor  # [U, W, d_h] the last layer's output for the tokens of the unit's span
    mask: Tensor  # [U, W]
    words: Tensor  # [U, N] the topic words of the unit's example, as rows of W_phi
    word_mask: Tensor  # [U, N]


@dataclass(frozen=True)
class Layout:
    """Where B groups of rows lie in a block that is padded to the longest group."""

    mask: Tensor  # [B, longest], true on real rows
    places: Tensor  # [rows] each row's place in the flattened block

    @classmethod
    def of(cls, lengths: Ints, device: torch.device) -> Self:
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        places = indices(np.flatnonzero(mask), device)
        return cls(to_device(torch.from_numpy(mask), device), places)

    def pad(self, rows: Tensor, fill: int = 0) -> Tensor:
        """Put the rows into the block: [rows, ...] -> [B, longest, ...]."""
        block = rows.new_full((self.mask.numel(), *rows.shape[1:]), fill)
        return block.index_copy_(0, self.places, rows).view(*self.mask.shape, *rows.shape[1:])

    def unpad(self, block: Tensor) -> Tensor:
        """Take the real rows out of the block: [B, longest, ...] -> [rows, ...]."""
        return block.flatten(0, 1).index_select(0, self.places)


@dataclass(frozen=True)
class Backend(ABC):
    """One way to run the encoder. It holds no weight that is trained."""

    bf16: bool = False  # Whether the encoder's products are rounded. Weights keep their type.
    inference_tokens: ClassVar[int] = onednn.INFERENCE_ROWS  # The size of an inference batch.

    @abstractmethod
    def encode(self, encoder: Any, inputs: Inputs, device: torch.device) -> UnitStates:
        """Run the encoder, and return the states of the tokens in `inputs.spans`."""

    @abstractmethod
    def token_states(self, encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
        """Run the encoder, and return the output [T, d_h] for all of `inputs.tokens`."""

    def inferring(self) -> AbstractContextManager[object]:
        """Return the context for a long series of batches that need no gradient."""
        return nullcontext() if self.bf16 else onednn.disabled()  # Rounded products need oneDNN.


@dataclass(frozen=True)
class RowBackend(Backend):
    """A backend that can compute any chosen rows of the last layer's output."""

    @abstractmethod
    def all_rows(self, encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
        """Return the output [T, d_h] for every token."""

    def rows(self, encoder: Any, inputs: Inputs, rows: Tensor, layout: Layout) -> Tensor:
        """Return the output [R, d_h] for `rows` [R] of `inputs.tokens`, grouped by `layout`."""
        return self.all_rows(encoder, inputs, rows.device).index_select(0, rows)

    def token_states(self, encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            return self.all_rows(encoder, inputs, device)

    def encode(self, encoder: Any, inputs: Inputs, device: torch.device) -> UnitStates:
        first, after = inputs.spans.T
        widths = after - first
        rows = ranges(inputs.per_unit(starts(inputs.lengths)) + first, widths)
        by_example = Layout.of(np.add.reduceat(widths, starts(inputs.unit_counts)), device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            hidden = self.rows(encoder, inputs, indices(rows, device), by_example)
        by_unit = by_example if inputs.units == len(inputs) else Layout.of(widths, device)
        words, bags = inputs.words_by_unit(), Layout.of(inputs.per_unit(inputs.word_counts), device)
        return UnitStates(
            by_unit.pad(hidden), by_unit.mask, bags.pad(indices(words, device)), bags.mask
        )


@dataclass(frozen=True)
class PaddedBackend(RowBackend):
    """Hugging Face's own forward pass on a padded batch, which works for every encoder."""

    def all_rows(self, encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
        block = Layout.of(inputs.lengths, device)
        tokens = block.pad(indices(inputs.tokens, device), encoder.config.pad_token_id or 0)
        segments = block.pad(indices(inputs.segments, device))
        return block.unpad(padded_forward(encoder, tokens, block.mask.long(), segments))


def padded_forward(encoder: Any, tokens: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
    """Return the last layer's output: [B, longest] -> [B, longest, d_h]."""
    arguments = {"input_ids": tokens, "attention_mask": mask}
    if getattr(encoder.config, "type_vocab_size", 0) > 1:
        arguments["token_type_ids"] = segments
    hidden: Tensor = encoder(**arguments).last_hidden_state
    return hidden


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device. On CUDA, the copy does not wait for work queued before it."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def indices(array: Ints, device: torch.device) -> Tensor:
    """Copy integers to the device as int64, which torch needs for indexing."""
    return to_device(torch.from_numpy(array.astype(np.int64)), device)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether a device has run out of memory, which torch reports in several ways."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(words in str(error) for words in _OUT_OF_MEMORY)


@contextmanager
def out_of_memory_advice(remedy: str) -> Iterator[None]:
    """Turn running out of memory in the block into an error that names the `remedy`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise ReportableError(f"The model ran out of memory. {remedy}") from error
