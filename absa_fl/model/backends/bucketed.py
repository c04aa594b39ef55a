"""A batch in few shapes and one transfer, for a GPU, where launches cost more than some padding.

Examples lie end to end on shelves of one width, and a mask keeps those of a shelf apart.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from absa_fl.arrays import Ints, runs
from absa_fl.features.inputs import Inputs
from absa_fl.model.backends.layout import indices
from absa_fl.model.backends.packed import after_attention, first_position

_WIDTH_STEP = 128
_FEWEST_WORDS = 32
_NONE = -1


@dataclass(frozen=True)
class BucketedBatch:
    """`values` holds five tables [shelves, width], and then the topic words [examples, words]."""

    shape: tuple[int, int, int, int]  # BucketedBatch, width, examples and words.
    values: Tensor

    @classmethod
    def of(cls, inputs: Inputs, spans: Ints, device: torch.device, examples: int = 0) -> Self:
        """`spans` are the rows that make `h`. Empty examples fill the batch up to `examples`."""
        lengths, examples = inputs.lengths, max(examples, len(inputs))
        width = -(-int(lengths.max()) // _WIDTH_STEP) * _WIDTH_STEP
        firsts, count = _stack(lengths, width)
        shelves, places = _bucket(count), runs(firsts, lengths)
        words = max(_FEWEST_WORDS, 1 << (int(inputs.word_counts.max()) - 1).bit_length())

        values = np.full(5 * shelves * width + examples * words, _NONE, dtype=np.int64)
        tables, bags = values[: -examples * words].reshape(5, -1), values[-examples * words :]
        tables[:3] = 0
        tokens, segments, positions, owners, readers = tables
        tokens[places], segments[places] = inputs.tokens, inputs.segments
        positions[places] = places - np.repeat(firsts, lengths)
        numbers, widths = np.arange(len(inputs)), spans[:, 1] - spans[:, 0]
        owners[places] = np.repeat(numbers, lengths)
        readers[runs(firsts + spans[:, 0], widths)] = np.repeat(numbers, widths)
        bags[runs(numbers * words, inputs.word_counts)] = inputs.words
        return cls((shelves, width, examples, words), indices(values, device))

    def words(self) -> tuple[Tensor, Tensor]:
        """Each example's rows of W_phi, and a mask of the real ones."""
        *_, examples, words = self.shape
        bags = self.values[-examples * words :].view(examples, words)
        return bags.clamp(min=0), bags != _NONE

    def pooled(self, hidden: Tensor) -> Tensor:
        """`h` [examples, d_h], from the last layer's output."""
        readers = self._tables()[4].view(1, -1)
        read = torch.arange(self.shape[2], device=hidden.device)[:, None] == readers
        return read.to(hidden.dtype) @ hidden.flatten(0, 1) / read.sum(1, keepdim=True).clamp(min=1)

    def through(self, encoder: Any) -> Tensor:
        """The last layer's output [shelves, width, d_h]."""
        tokens, segments, positions, owners, _ = self._tables()
        hidden: Tensor = encoder.embeddings(
            input_ids=tokens,
            token_type_ids=segments,
            position_ids=positions + first_position(encoder),
        )
        # Empty places count as one more example, so that no softmax is over nothing.
        mask = torch.where(owners[:, None, :, None] == owners[:, None, None, :], 0.0, -torch.inf)
        for layer in encoder.encoder.layer:
            own = layer.attention.self
            q, k, v = (
                part(hidden).unflatten(2, (own.num_attention_heads, -1)).transpose(1, 2)
                for part in (own.query, own.key, own.value)
            )
            mask, rate = mask.to(q.dtype), own.dropout.p if own.training else 0.0
            context = functional.scaled_dot_product_attention(q, k, v, mask, rate)
            hidden = after_attention(layer, context.transpose(1, 2).flatten(2), hidden)
        return hidden

    def _tables(self) -> Tensor:
        shelves, width, *_ = self.shape
        return self.values[: 5 * shelves * width].view(5, shelves, width)


def _stack(lengths: Ints, width: int) -> tuple[Ints, int]:
    """Each example's first place, and the number of shelves. The longest go first."""
    order = np.argsort(-lengths, kind="stable")
    firsts, place = [], 0
    for length in lengths[order].tolist():
        if place % width + length > width:
            place += -place % width
        firsts.append(place)
        place += length
    return np.array(firsts)[np.argsort(order)], -(-place // width)


def _bucket(count: int) -> int:
    """Rounded up to three binary digits: 1 to 8, 10, 12, 14, 16, 20..."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step
