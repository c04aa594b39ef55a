"""BERT's and RoBERTa's forward pass without padding, on Hugging Face's own modules.

Nearly half of a padded batch is padding. Here every linear layer runs on real tokens alone, and the
last layer only on the rows that the head reads.
"""

from typing import Any

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel

from absa_fl.inputs import Inputs, runs
from absa_fl.model.attention import PackedAttention, attend_from_few
from absa_fl.model.dropout import drop
from absa_fl.model.layout import Layout, indices


def can_pack(encoder: PreTrainedModel) -> bool:
    config = encoder.config
    return config.model_type in {"bert", "roberta", "xlm-roberta"} and not config.is_decoder


def packed_rows(encoder: Any, inputs: Inputs, rows: Tensor, row_layout: Layout) -> Tensor:
    """The last layer's output [len(rows), d_h] for `rows` of the packed tokens."""
    device, config = rows.device, encoder.config
    # RoBERTa counts positions from just after its padding id.
    first = 0 if config.model_type == "bert" else config.pad_token_id + 1
    positions = runs(np.full(len(inputs), first), inputs.lengths)
    hidden: Tensor = encoder.embeddings(
        input_ids=indices(inputs.tokens, device)[None],
        token_type_ids=indices(inputs.segments, device)[None],
        position_ids=indices(positions, device)[None],
    )[0]

    attend = PackedAttention(inputs.lengths, config.num_attention_heads, device)
    *layers, last = encoder.encoder.layer
    for layer in layers:
        hidden = _after_attention(layer, attend(layer.attention.self, hidden), hidden)
    needed, layout = hidden.index_select(0, rows), Layout.of(inputs.lengths, device)
    context = attend_from_few(last.attention.self, needed, row_layout, hidden, layout)
    return _after_attention(last, context, needed)


def _after_attention(layer: Any, context: Tensor, residual: Tensor) -> Tensor:
    attended = _add_and_norm(layer.attention.output, context, residual)
    return _add_and_norm(layer.output, layer.intermediate(attended), attended)


def _add_and_norm(block: Any, values: Tensor, residual: Tensor) -> Tensor:
    output: Tensor = block.LayerNorm(drop(block.dense(values), block.dropout) + residual)
    return output
