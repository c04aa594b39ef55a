"""BERT's and RoBERTa's forward pass without padding, on Hugging Face's own modules.

Nearly half of a padded batch is padding. Here every linear layer runs on real tokens alone, and the
last layer only on the rows that the classifier reads.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig

from absa_fl.core.arrays import Ints, ranges
from absa_fl.model.backends import onednn
from absa_fl.model.backends.base import Layout, RowBackend, indices
from absa_fl.tasks.inputs import Inputs

_SHORTEST_NOISE = 2**22  # So two dropout masks are the same once in millions of times.


@dataclass(frozen=True, kw_only=True)
class PartlyEncoded(Inputs):
    """Examples with the output of the encoder's lowest `layers`, which a packed pass then skips."""

    states: Tensor  # [T, d_h]
    layers: int

    def take(self, rows: Ints) -> "PartlyEncoded":
        tokens = indices(self.tokens_of(rows), self.states.device)
        states = self.states.index_select(0, tokens)
        return PartlyEncoded(**super().take(rows).arrays(), states=states, layers=self.layers)


@dataclass(frozen=True)
class PackedBackend(RowBackend):
    """Runs the layers on the examples' tokens, laid end to end."""

    @property
    def row_step(self) -> int:
        """The number of rows in a product is a multiple of this."""
        return onednn.ROW_STEP

    def rows(self, encoder: Any, inputs: Inputs, rows: Tensor, layout: Layout) -> Tensor:
        *lower, last = encoder.encoder.layer
        hidden = self.through(encoder, inputs, rows.device, len(lower))
        queries, keys = hidden.index_select(0, rows), Layout.of(inputs.lengths, rows.device)
        context = _attend_from_few(last.attention.self, queries, layout, hidden, keys)
        return after_attention(last, context, queries)

    def all_rows(self, encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
        return self.through(encoder, inputs, device, len(encoder.encoder.layer))

    def run_layers(self, encoder: Any, hidden: Tensor, lengths: Ints, layers: range) -> Tensor:
        """Run the layers with these numbers: [tokens, d_h] -> [tokens, d_h]."""
        attend = _PackedAttention(lengths, encoder.config.num_attention_heads, hidden.device)
        for layer in encoder.encoder.layer[layers.start : layers.stop]:
            hidden = after_attention(layer, attend(layer.attention.self, hidden), hidden)
        return hidden

    def through(self, encoder: Any, inputs: Inputs, device: torch.device, layers: int) -> Tensor:
        """Return the output [T, d_h] of the embeddings and so many layers."""
        tokens, lengths = len(inputs.tokens), inputs.lengths
        if isinstance(inputs, PartlyEncoded):
            hidden, done = inputs.states, inputs.layers
        else:
            hidden, done = _embedded(encoder, inputs, device), 0
        if filler := -tokens % self.row_step:  # It forms one more example, which nothing reads.
            hidden, lengths = functional.pad(hidden, (0, 0, 0, filler)), np.append(lengths, filler)
        return self.run_layers(encoder, hidden, lengths, range(done, layers))[:tokens]


def can_pack(config: PreTrainedConfig) -> bool:
    """Return whether this architecture's layers are BERT's, which all fast backends rely on."""
    return config.model_type in {"bert", "roberta", "xlm-roberta"} and not config.is_decoder


def first_position(encoder: Any) -> int:
    """Return the first token's position id. RoBERTa counts from just after its padding id."""
    return 0 if encoder.config.model_type == "bert" else int(encoder.config.pad_token_id) + 1


def after_attention(layer: Any, context: Tensor, residual: Tensor) -> Tensor:
    """Run the rest of a BERT `layer` on its attention's `context`: [..., d_h] -> [..., d_h]."""
    attended = _add_and_norm(layer.attention.output, context, residual)
    return _add_and_norm(layer.output, layer.intermediate(attended), attended)


class Packing(NamedTuple):
    """Where the examples lie in a block [rows, width], in which short ones share a row."""

    firsts: Ints  # [B] each example's first place in the flattened block
    rows: int


def pack_examples(lengths: Ints, width: int) -> Packing:
    """Put each example, from the longest down, into the first row that has room for it.

    The lengths [2, 4, 1] and the width 4 give `firsts` [4, 0, 6], in two rows.
    """
    order = np.argsort(-lengths, kind="stable")
    firsts, used = [], [0] * len(lengths)
    row = previous = 0
    for length in lengths[order].tolist():
        if length != previous:  # Otherwise the earlier rows are known to be too full.
            row, previous = 0, length
        while used[row] + length > width:
            row += 1
        firsts.append(row * width + used[row])
        used[row] += length
    return Packing(np.array(firsts)[np.argsort(order)], len(used) - used.count(0))


def attention_mask(owners: Tensor) -> Tensor:
    """Keep the examples of a row apart: [rows, width] -> [rows, 1, width, width], 0 or -inf.

    `owners` holds the example at each place. Empty places count as one more example, so that no
    softmax is over nothing.
    """
    return torch.where(owners[:, None, :, None] == owners[:, None, None, :], 0.0, -torch.inf)


def dropout_noise(values: Tensor, module: nn.Dropout) -> Tensor | None:
    """Return the factors by which `module` would multiply `values`, or None if all are 1.

    They are a random stretch of one long sequence, which is drawn once. So they must not be
    overwritten. torch's generator chooses the stretch, and `torch.manual_seed` still decides it.
    """
    if not module.training or module.p == 0:
        return None
    count = values.numel()
    length = max(_SHORTEST_NOISE, 2 << count.bit_length())
    sequence = _noise_sequence(length, module.p, values.dtype)
    first = int(torch.randint(len(sequence) - count, ()))
    return sequence[first : first + count].view(values.shape)


def drop(values: Tensor, module: nn.Dropout) -> Tensor:
    """Apply dropout as `module` would, but faster on a CPU, where torch draws on one thread."""
    if values.is_cpu and (noise := dropout_noise(values, module)) is not None:
        return values * noise
    return functional.dropout(values, module.p, module.training)


@lru_cache(maxsize=4)
@torch.inference_mode(False)  # Later training must be able to use it.
def _noise_sequence(length: int, rate: float, dtype: torch.dtype) -> Tensor:
    kept = np.random.default_rng(0).random(length, dtype=np.float32) >= rate
    return torch.from_numpy(kept).to(dtype).div_(1 - rate)


class _PackedAttention:
    """Attention from every token of a packed batch.

    It needs a rectangular block, so short examples share a row as wide as the longest example.
    """

    def __init__(self, lengths: Ints, heads: int, device: torch.device) -> None:
        width = int(lengths.max())
        packing = pack_examples(lengths, width)
        row, column = np.divmod(ranges(packing.firsts, lengths), width)
        places = (row[:, None] * heads + np.arange(heads)) * width + column[:, None]
        self._places = indices(places.ravel(), device)
        self._shape = packing.rows, heads, width
        owners = np.full((packing.rows, width), -1)
        owners[row, column] = np.repeat(np.arange(len(lengths)), lengths)
        self._mask = attention_mask(indices(owners, device))

    def __call__(self, module: Any, hidden: Tensor) -> Tensor:
        """Attend with the weights of Hugging Face's `module`: [tokens, d_h] -> [tokens, d_h]."""
        if torch.is_autocast_enabled(hidden.device.type):  # Otherwise each of the three rounds it.
            hidden = hidden.bfloat16()
        q, k, v = (
            self._to_block(part(hidden)) for part in (module.query, module.key, module.value)
        )
        mask = self._mask.to(q.dtype)
        if module.training and q.is_cpu:
            # The CPU's fused kernel has no dropout, and torch's stand-in for it is slow.
            scores = torch.add(mask, q @ k.mT, alpha=q.shape[-1] ** -0.5)
            # Over short rows, softmax is three times as fast in fp32 as in bf16.
            exact = torch.promote_types(q.dtype, torch.float32)
            context = drop(scores.softmax(dim=-1, dtype=exact), module.dropout) @ v
        else:
            rate = module.dropout.p if module.training else 0.0
            context = functional.scaled_dot_product_attention(q, k, v, mask, rate)
        return context.flatten(0, 2).index_select(0, self._places).view(hidden.shape)

    def _to_block(self, rows: Tensor) -> Tensor:
        """Spread the tokens over the block: [tokens, d_h] -> [rows, heads, width, head size]."""
        by_head = rows.view(len(self._places), -1)
        block = rows.new_zeros(int(np.prod(self._shape)), by_head.shape[1])
        return block.index_copy_(0, self._places, by_head).view(*self._shape, -1)


def _embedded(encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
    positions = ranges(np.full(len(inputs), first_position(encoder)), inputs.lengths)
    hidden: Tensor = encoder.embeddings(
        input_ids=indices(inputs.tokens, device)[None],
        token_type_ids=indices(inputs.segments, device)[None],
        position_ids=indices(positions, device)[None],
    )[0]
    return hidden


def _attend_from_few(
    module: Any, queries: Tensor, query_layout: Layout, hidden: Tensor, layout: Layout
) -> Tensor:
    """Attend from a few `queries` [R, d_h] to their examples' tokens `hidden` [tokens, d_h].

    The result is [R, d_h]. No token's key or value is computed, because:

    q . (W_k x + b_k) = (q W_k) . x + a constant, which softmax cancels
    sum of p (W_v x + b_v) = W_v (sum of p x) + (sum of p) b_v
    """
    by_head = module.num_attention_heads, -1
    q = module.query(queries).unflatten(1, by_head)
    folded = torch.einsum("rhd,hdx->rhx", q, _merged_weight(module.key).unflatten(0, by_head))
    x = layout.pad(hidden)
    scores = torch.einsum("bqhx,blx->bqhl", query_layout.pad(folded), x) * q.shape[-1] ** -0.5
    scores = scores.masked_fill(~layout.mask[:, None, None], -torch.inf)
    p = drop(scores.softmax(dim=-1), module.dropout)
    mixed = query_layout.unpad(torch.einsum("bqhl,blx->bqhx", p, x))
    w_v = _merged_weight(module.value).unflatten(0, by_head)
    context = torch.einsum("rhx,hdx->rhd", mixed, w_v)
    shares = query_layout.unpad(p.sum(dim=-1, keepdim=True))  # 1, but for dropout
    output: Tensor = context + shares * module.value.bias.unflatten(0, by_head)
    return output.flatten(1)


def _merged_weight(layer: Any) -> Tensor:
    """Return a linear layer's weight, with its LoRA adapter if it has one."""
    weight: Tensor = layer.weight
    for adapter in getattr(layer, "lora_A", ()):
        weight = weight + layer.get_delta_weight(adapter)
    return weight


def _add_and_norm(block: Any, values: Tensor, residual: Tensor) -> Tensor:
    output: Tensor = block.LayerNorm(drop(block.dense(values), block.dropout) + residual)
    return output
