"""BERT's and RoBERTa's forward pass without padding, on Hugging Face's own modules.

Half of a padded batch is padding. Here only attention sees a padded block: every linear layer runs
on real tokens, and the last layer only on the rows that the head reads.
"""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from absa_fl.inputs import Inputs, runs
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

    layout = Layout.of(inputs.lengths, device)
    *layers, last = encoder.encoder.layer
    for layer in layers:
        hidden = _layer(layer, hidden, layout, hidden, layout)
    return _layer(last, hidden.index_select(0, rows), row_layout, hidden, layout)


def _layer(
    layer: Any, queries: Tensor, query_layout: Layout, keys: Tensor, key_layout: Layout
) -> Tensor:
    attention = layer.attention.self

    def heads(rows: Tensor, layout: Layout) -> Tensor:
        return layout.pad(rows.view(len(rows), attention.num_attention_heads, -1)).transpose(1, 2)

    context = functional.scaled_dot_product_attention(
        heads(attention.query(queries), query_layout),
        heads(attention.key(keys), key_layout),
        heads(attention.value(keys), key_layout),
        attn_mask=key_layout.mask[:, None, None, :],
        dropout_p=attention.dropout.p if layer.training else 0.0,
    )
    attended = layer.attention.output(
        query_layout.unpad(context.transpose(1, 2)).flatten(1), queries
    )
    output: Tensor = layer.output(layer.intermediate(attended), attended)
    return output
