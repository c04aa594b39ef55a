"""BERT's forward pass for a GPU, where launching a kernel costs more than some padding.

A batch is rounded up to one of a few shapes, so that CUDA records few graphs, and it reaches the
device in one transfer.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from absa_fl.core.arrays import ranges
from absa_fl.model.backends.base import Backend, UnitStates, indices
from absa_fl.model.backends.packed import (
    after_attention,
    attention_mask,
    first_position,
    pack_examples,
)
from absa_fl.tasks.inputs import Inputs

_WIDTH_STEP = 128
_FEWEST_WORDS, _NARROWEST_SPAN = 32, 16
_EMPTY = -1


@dataclass(frozen=True)
class BucketedBackend(Backend):
    """Runs the encoder on a `BucketedBatch`."""

    inference_tokens = 32_768

    def encode(self, encoder: Any, inputs: Inputs, device: torch.device) -> UnitStates:
        return BucketedBatch.of(inputs, device).encode(encoder, self.bf16)

    def token_states(self, encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
        """Read each example as one unit that spans all of its tokens."""
        spans = np.column_stack([np.zeros_like(inputs.lengths), inputs.lengths])
        whole = replace(inputs, spans=spans, unit_counts=np.ones_like(inputs.lengths))
        hidden = self.encode(encoder, whole, device).hidden
        places = ranges(np.arange(len(inputs)) * hidden.shape[1], inputs.lengths)
        return hidden.flatten(0, 1).index_select(0, indices(places, device))


class BatchShape(NamedTuple):
    """The sizes of a batch's tables. CUDA records one graph for each shape."""

    rows: int
    width: int  # Tokens in a row.
    units: int
    span: int  # Tokens in a unit.
    words: int  # Topic words in a unit.


@dataclass(frozen=True)
class BucketedBatch:
    """A batch as one vector of integers, which holds these tables one after the other:

    [4, rows, width]    token ids, token types, positions, and the example at each place
    [units, span]       the places of each unit's tokens in the flattened block, or -1
    [units, words]      each unit's topic words, or -1
    """

    shape: BatchShape
    values: Tensor

    @classmethod
    def of(cls, inputs: Inputs, device: torch.device, min_units: int = 0) -> Self:
        """Pack `inputs`. With `min_units`, empty units are added up to one of a few counts."""
        lengths, (first, after) = inputs.lengths, inputs.spans.T
        width = -(-int(lengths.max()) // _WIDTH_STEP) * _WIDTH_STEP
        packing, widths, units = pack_examples(lengths, width), after - first, inputs.units
        if min_units:
            units = min_units if units <= min_units else _round_up(units)
        shape = BatchShape(
            rows=_round_up(packing.rows),
            width=width,
            units=units,
            span=_power_of_two(max(int(widths.max()), _NARROWEST_SPAN)),
            words=_power_of_two(max(int(inputs.word_counts.max()), _FEWEST_WORDS)),
        )
        block = np.zeros((4, shape.rows * width), dtype=np.int64)
        tokens, segments, positions, owners = block
        places = ranges(packing.firsts, lengths)
        tokens[places], segments[places] = inputs.tokens, inputs.segments
        positions[places] = places - np.repeat(packing.firsts, lengths)
        owners[:] = _EMPTY
        owners[places] = np.repeat(np.arange(len(inputs)), lengths)

        spans, bags = np.full(units * shape.span, _EMPTY), np.full(units * shape.words, _EMPTY)
        numbers, counts = np.arange(inputs.units), inputs.per_unit(inputs.word_counts)
        unit_tokens = ranges(inputs.per_unit(packing.firsts) + first, widths)
        spans[ranges(numbers * shape.span, widths)] = unit_tokens
        bags[ranges(numbers * shape.words, counts)] = inputs.words_by_unit()
        return cls(shape, indices(np.concatenate([block.ravel(), spans, bags]), device))

    @property
    def tokens(self) -> Tensor:
        return self.values[: self.shape.rows * self.shape.width]

    def encode(self, encoder: Any, bf16: bool) -> UnitStates:
        """Run the encoder. Nothing here waits for the device, so a CUDA graph can record it."""
        rows, width, units, span, words = self.shape
        block, spans, bags = self.values.split([4 * rows * width, units * span, units * words])
        # A recorded step must cast the weights anew each time, so nothing may be cached.
        with torch.autocast(self.values.device.type, torch.bfloat16, bf16, cache_enabled=False):
            hidden = _forward(encoder, *block.view(4, rows, width))
        chosen = hidden.flatten(0, 1).index_select(0, spans.clamp(min=0)).view(units, span, -1)
        spans, bags = spans.view(units, span), bags.view(units, words)
        return UnitStates(chosen, spans != _EMPTY, bags.clamp(min=0), bags != _EMPTY)


def _forward(
    encoder: Any, tokens: Tensor, segments: Tensor, positions: Tensor, owners: Tensor
) -> Tensor:
    """Return the last layer's output: four times [rows, width] -> [rows, width, d_h]."""
    hidden: Tensor = encoder.embeddings(
        input_ids=tokens, token_type_ids=segments, position_ids=positions + first_position(encoder)
    )
    mask = attention_mask(owners)
    for layer in encoder.encoder.layer:
        attention = layer.attention.self
        q, k, v = (
            part(hidden).unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
            for part in (attention.query, attention.key, attention.value)
        )
        mask, rate = mask.to(q.dtype), attention.dropout.p if attention.training else 0.0
        context = functional.scaled_dot_product_attention(q, k, v, mask, rate)
        hidden = after_attention(layer, context.transpose(1, 2).flatten(2), hidden)
    return hidden


def _round_up(count: int) -> int:
    """Round up to one of the sizes 1 to 8, 10, 12, 14, 16, 20, 24, 28, 32, 40 and so on."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
