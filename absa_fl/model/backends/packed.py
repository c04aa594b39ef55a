"""BERT's and RoBERTa's forward pass without padding, on Hugging Face's own modules.

Nearly half of a padded batch is padding. Here every linear layer runs on real tokens alone, and the
last layer only on the rows that the head reads.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedConfig

from absa_fl.arrays import runs
from absa_fl.features.inputs import Inputs
from absa_fl.model.backends.attention import PackedAttention, attend_from_few
from absa_fl.model.backends.cpu_inference import FrozenLayer
from absa_fl.model.backends.dropout import drop
from absa_fl.model.backends.layout import Layout, indices
from absa_fl.model.backends.onednn import ROW_STEP


def can_pack(config: PreTrainedConfig) -> bool:
    return config.model_type in {"bert", "roberta", "xlm-roberta"} and not config.is_decoder


def first_position(encoder: Any) -> int:
    """RoBERTa counts positions from just after its padding id."""
    return 0 if encoder.config.model_type == "bert" else int(encoder.config.pad_token_id) + 1


def packed_rows(
    encoder: Any, inputs: Inputs, rows: Tensor, row_layout: Layout, frozen: Sequence[FrozenLayer]
) -> Tensor:
    """The last layer's output [len(rows), d_h] for `rows` of the packed tokens.

    If there are `frozen` layers, they stand in for all but the last.
    """
    device, tokens = rows.device, len(inputs.tokens)
    positions = runs(np.full(len(inputs), first_position(encoder)), inputs.lengths)
    hidden: Tensor = encoder.embeddings(
        input_ids=indices(inputs.tokens, device)[None],
        token_type_ids=indices(inputs.segments, device)[None],
        position_ids=indices(positions, device)[None],
    )[0]

    lengths = inputs.lengths
    if filler := -tokens % ROW_STEP:  # One more example, which nothing reads.
        hidden, lengths = functional.pad(hidden, (0, 0, 0, filler)), np.append(lengths, filler)
    *layers, last = encoder.encoder.layer
    if frozen:
        for stand_in in frozen:
            hidden = stand_in(hidden, lengths)
    else:
        attend = PackedAttention(lengths, encoder.config.num_attention_heads, device)
        for layer in layers:
            hidden = after_attention(layer, attend(layer.attention.self, hidden), hidden)
    needed, layout = hidden.index_select(0, rows), Layout.of(inputs.lengths, device)
    context = attend_from_few(last.attention.self, needed, row_layout, hidden[:tokens], layout)
    return after_attention(last, context, needed)


def after_attention(layer: Any, context: Tensor, residual: Tensor) -> Tensor:
    attended = _add_and_norm(layer.attention.output, context, residual)
    return _add_and_norm(layer.output, layer.intermediate(attended), attended)


def _add_and_norm(block: Any, values: Tensor, residual: Tensor) -> Tensor:
    output: Tensor = block.LayerNorm(drop(block.dense(values), block.dropout) + residual)
    return output
