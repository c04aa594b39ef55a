"""BERT's and RoBERTa's forward pass without padding, on Hugging Face's own modules.

Nearly half of a padded batch is padding. Here every linear layer runs on real tokens alone, and the
last layer only on the rows that the classifier reads.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedConfig

from absa_fl.arrays import Ints, ranges
from absa_fl.features.inputs import Inputs
from absa_fl.model.backends import onednn
from absa_fl.model.backends.attention import PackedAttention, attend_from_few
from absa_fl.model.backends.base import RowBackend
from absa_fl.model.backends.dropout import drop
from absa_fl.model.backends.layout import Layout, indices


def can_pack(config: PreTrainedConfig) -> bool:
    """Return whether this architecture's layers are BERT's, which all fast backends rely on."""
    return config.model_type in {"bert", "roberta", "xlm-roberta"} and not config.is_decoder


@dataclass(frozen=True)
class PackedBackend(RowBackend):
    @property
    def row_step(self) -> int:
        """The number of rows in a product is a multiple of this."""
        return onednn.ROW_STEP

    def rows(self, encoder: Any, inputs: Inputs, rows: Tensor, layout: Layout) -> Tensor:
        *lower, last = encoder.encoder.layer
        hidden = self._through(encoder, inputs, rows.device, len(lower))
        queries, keys = hidden.index_select(0, rows), Layout.of(inputs.lengths, rows.device)
        context = attend_from_few(last.attention.self, queries, layout, hidden, keys)
        return after_attention(last, context, queries)

    def all_rows(self, encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
        return self._through(encoder, inputs, device, len(encoder.encoder.layer))

    def run_layers(self, encoder: Any, hidden: Tensor, lengths: Ints, layers: int) -> Tensor:
        """Run so many of the first layers: [tokens, d_h] -> [tokens, d_h]."""
        attend = PackedAttention(lengths, encoder.config.num_attention_heads, hidden.device)
        for layer in encoder.encoder.layer[:layers]:
            hidden = after_attention(layer, attend(layer.attention.self, hidden), hidden)
        return hidden

    def _through(self, encoder: Any, inputs: Inputs, device: torch.device, layers: int) -> Tensor:
        """Return the output [T, d_h] of the embeddings and so many layers."""
        tokens, lengths = len(inputs.tokens), inputs.lengths
        positions = ranges(np.full(len(inputs), first_position(encoder)), lengths)
        hidden: Tensor = encoder.embeddings(
            input_ids=indices(inputs.tokens, device)[None],
            token_type_ids=indices(inputs.segments, device)[None],
            position_ids=indices(positions, device)[None],
        )[0]
        if filler := -tokens % self.row_step:  # It forms one more example, which nothing reads.
            hidden, lengths = functional.pad(hidden, (0, 0, 0, filler)), np.append(lengths, filler)
        return self.run_layers(encoder, hidden, lengths, layers)[:tokens]


def first_position(encoder: Any) -> int:
    """Return the first token's position id. RoBERTa counts from just after its padding id."""
    return 0 if encoder.config.model_type == "bert" else int(encoder.config.pad_token_id) + 1


def after_attention(layer: Any, context: Tensor, residual: Tensor) -> Tensor:
    """Run the rest of a BERT `layer` on its attention's `context`: [..., d_h] -> [..., d_h]."""
    attended = _add_and_norm(layer.attention.output, context, residual)
    return _add_and_norm(layer.output, layer.intermediate(attended), attended)


def _add_and_norm(block: Any, values: Tensor, residual: Tensor) -> Tensor:
    output: Tensor = block.LayerNorm(drop(block.dense(values), block.dropout) + residual)
    return output
