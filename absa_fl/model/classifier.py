"""The whole model: o = W (h + u) + b."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from absa_fl.data.example import POLARITIES
from absa_fl.inputs import Floats, Inputs, runs, starts
from absa_fl.model.layout import Layout, indices
from absa_fl.model.memory import TopicMemory
from absa_fl.model.packed import can_pack, packed_rows
from absa_fl.settings import Pooling

INFERENCE_BATCH = 64


class AspectClassifier(nn.Module):
    """`h` is the sentence's first row or the mean of the aspect's. Without `w_phi`, `u` is 0."""

    def __init__(
        self, encoder: PreTrainedModel, w_phi: Tensor | None, pooling: Pooling, dropout: float = 0
    ) -> None:
        super().__init__()
        hidden_size = encoder.config.hidden_size
        self.encoder = encoder
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden_size, len(POLARITIES))
        self.memory = None if w_phi is None else TopicMemory(w_phi, hidden_size)
        self.pooling = pooling
        self.packed = can_pack(encoder)
        self.bf16 = False  # For the encoder's products only; weights and the head keep their type.

    def forward(self, inputs: Inputs) -> Tensor:
        """The logits [B, 3]."""
        device = self.head.weight.device
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            h = self._sentence_vectors(inputs, device)
        if self.memory is not None:
            word_starts = indices(starts(inputs.word_counts), device)
            h = h + self.memory(h, indices(inputs.words, device), word_starts)
        logits: Tensor = self.head(self.dropout(h))
        return logits

    @torch.inference_mode()
    def infer(self, inputs: Inputs, after_batch: Callable[[int], None] | None = None) -> Floats:
        """The logits without dropout, in the order of `inputs`."""
        self.eval()
        logits = np.empty((len(inputs), len(POLARITIES)))
        by_length = np.argsort(inputs.lengths, kind="stable")
        for first in range(0, len(inputs), INFERENCE_BATCH):
            rows = by_length[first : first + INFERENCE_BATCH]
            logits[rows] = self(inputs.take(rows)).cpu().numpy()
            if after_batch:
                after_batch(len(rows))
        return logits

    def _sentence_vectors(self, inputs: Inputs, device: torch.device) -> Tensor:
        spans = inputs.spans if self.pooling == "aspect" else np.tile([0, 1], (len(inputs), 1))
        widths = spans[:, 1] - spans[:, 0]
        rows = indices(runs(starts(inputs.lengths) + spans[:, 0], widths), device)
        layout = Layout.of(widths, device)
        if self.packed:
            hidden = packed_rows(self.encoder, inputs, rows, layout)
        else:
            hidden = self._padded_forward(inputs, device).index_select(0, rows)
        total = layout.pad(hidden.to(self.head.weight.dtype)).sum(dim=1)
        return total / layout.mask.sum(dim=1, keepdim=True)

    def _padded_forward(self, inputs: Inputs, device: torch.device) -> Tensor:
        config, layout = self.encoder.config, Layout.of(inputs.lengths, device)
        arguments = {
            "input_ids": layout.pad(indices(inputs.tokens, device), config.pad_token_id or 0),
            "attention_mask": layout.mask.long(),
        }
        if getattr(config, "type_vocab_size", 0) > 1:
            arguments["token_type_ids"] = layout.pad(indices(inputs.segments, device))
        return layout.unpad(self.encoder(**arguments).last_hidden_state)
