"""Hugging Face's own forward pass on a padded batch, which works for every encoder."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from absa_fl.features.inputs import Inputs
from absa_fl.model.backends.base import RowBackend
from absa_fl.model.backends.layout import Layout, indices


@dataclass(frozen=True)
class PaddedBackend(RowBackend):
    def rows(self, encoder: Any, inputs: Inputs, rows: Tensor, layout: Layout) -> Tensor:
        return self.all_rows(encoder, inputs, rows.device).index_select(0, rows)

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
