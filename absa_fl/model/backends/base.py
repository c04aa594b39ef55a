"""The interface of a backend, which runs the encoder and returns the states of chosen tokens.

backend                 used for                                    how it lays out a batch
PaddedBackend           any encoder                                 Hugging Face's padded block
PackedBackend           BERT and RoBERTa on a CPU or MPS            real tokens only
FusedBackend            the same, for training on a CPU             real tokens, gradients by hand
CpuInferenceBackend     the same, for prediction on a CPU           real tokens, prepared weights
BucketedBackend         the same on CUDA                            a few fixed shapes

hardware.py chooses one. Pooling, the memory and the output layer are in classifier.py.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import ranges, starts
from absa_fl.features.inputs import Inputs
from absa_fl.model.backends import onednn
from absa_fl.model.backends.layout import Layout, indices


@dataclass(frozen=True)
class UnitStates:
    """What the classifier reads about each of U units. Each mask is true where a row is real."""

    hidden: Tensor  # [U, W, d_h] the last layer's output for the tokens of the unit's span
    mask: Tensor  # [U, W]
    words: Tensor  # [U, N] the topic words of the unit's example, as rows of W_phi
    word_mask: Tensor  # [U, N]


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
    def rows(self, encoder: Any, inputs: Inputs, rows: Tensor, layout: Layout) -> Tensor:
        """Return the output [R, d_h] for `rows` [R] of `inputs.tokens`, grouped by `layout`."""

    @abstractmethod
    def all_rows(self, encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
        """Return the output [T, d_h] for every token."""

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
