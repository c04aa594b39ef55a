"""The whole model: o = W (h + u) + b."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from absa_fl.data.example import POLARITIES
from absa_fl.errors import AbsaError
from absa_fl.inputs import Floats, Inputs, runs, starts
from absa_fl.model.layout import Layout, indices
from absa_fl.model.manifest import Pooling
from absa_fl.model.memory import TopicMemory
from absa_fl.model.packed import can_pack, packed_rows

INFERENCE_BATCH = 64


class AspectClassifier(nn.Module):
    """`h` is the sentence's first row or the mean of the aspect's. Without a memory, `u` is 0."""

    def __init__(
        self,
        encoder: PreTrainedModel,
        w_phi: Tensor | None,
        pooling: Pooling,
        dropout: float = 0,
        memory_class: type = TopicMemory,
    ) -> None:
        super().__init__()
        if not issubclass(memory_class, nn.Module):
            raise AbsaError(
                f"{memory_class.__name__} is not a torch module. Subclass absa_fl.TopicMemory."
            )
        hidden_size = encoder.config.hidden_size
        self.encoder = encoder
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden_size, len(POLARITIES))
        self.memory: Any = None if w_phi is None else memory_class(w_phi, hidden_size)
        self.pooling = pooling
        self.packed = can_pack(encoder)
        self.bf16 = False  # For the encoder's products only; weights and the head keep their type.

    def forward(self, inputs: Inputs) -> Tensor:
        """The logits [B, 3]."""
        return self.classify(*self._read(inputs))

    def classify(self, h: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        if self.memory is not None:
            u = self.memory(h, words, mask)
            if not isinstance(u, Tensor) or u.shape != h.shape:
                raise AbsaError(
                    f"{type(self.memory).__name__}.forward must return one tensor of h's shape, "
                    f"{list(h.shape)}. See docs/python.md."
                )
            h = h + u
        logits: Tensor = self.head(self.dropout(h))
        return logits

    @property
    def attends(self) -> bool:
        """A researcher's own memory need not have an attention over the topics."""
        return callable(getattr(self.memory, "attention", None))

    @torch.inference_mode()
    def infer(
        self, inputs: Inputs, after_batch: Callable[[int], None] | None = None
    ) -> tuple[Floats, Floats | None]:
        """The logits without dropout and the attention over topics, in the order of `inputs`."""
        self.eval()
        logits, attention = np.empty((len(inputs), len(POLARITIES))), []
        by_length = np.argsort(inputs.lengths, kind="stable")
        for first in range(0, len(inputs), INFERENCE_BATCH):
            rows = by_length[first : first + INFERENCE_BATCH]
            with nullcontext() if self.bf16 else _without_onednn():
                read = self._read(inputs.take(rows))
            logits[rows] = self.classify(*read).cpu().numpy()
            if self.attends:
                attention.append(self.memory.attention(*read).cpu().numpy().astype(np.float64))
            if after_batch:
                after_batch(len(rows))
        return logits, np.concatenate(attention)[np.argsort(by_length)] if attention else None

    def _read(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """`h`, and each sentence's topic words with their mask."""
        device = self.head.weight.device
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            h = self._sentence_vectors(inputs, device)
        layout = Layout.of(inputs.word_counts, device)
        return h, layout.pad(indices(inputs.words, device)), layout.mask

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
        layout = Layout.of(inputs.lengths, device)
        tokens = layout.pad(indices(inputs.tokens, device), self.encoder.config.pad_token_id or 0)
        segments = layout.pad(indices(inputs.segments, device))
        return layout.unpad(self.padded_hidden(tokens, layout.mask.long(), segments))

    def padded_hidden(self, tokens: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        """Hugging Face's own forward pass: [B, longest] -> [B, longest, d_h]."""
        arguments = {"input_ids": tokens, "attention_mask": mask}
        if getattr(self.encoder.config, "type_vocab_size", 0) > 1:
            arguments["token_type_ids"] = segments
        hidden: Tensor = self.encoder(**arguments).last_hidden_state
        return hidden


@contextmanager
def _without_onednn() -> Iterator[None]:
    """oneDNN keeps a small kernel for each new number of tokens. Those pin the freed activations
    between them, and a long prediction would grow by gigabytes. Only bf16 needs its speed."""
    backend: Any = torch.backends.mkldnn
    was_enabled, backend.enabled = backend.enabled, False
    try:
        yield
    finally:
        backend.enabled = was_enabled
