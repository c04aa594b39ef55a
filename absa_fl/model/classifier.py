"""The whole model: o = W (h + u) + b."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from absa_fl.arrays import Floats, Ints, runs, starts
from absa_fl.config.manifest import Pooling
from absa_fl.data.example import POLARITIES
from absa_fl.errors import AbsaError
from absa_fl.features.inputs import Inputs
from absa_fl.model.backends.bucketed import BucketedBatch
from absa_fl.model.backends.cpu_inference import FrozenLayer
from absa_fl.model.backends.layout import Layout, indices
from absa_fl.model.backends.onednn import INFERENCE_ROWS
from absa_fl.model.backends.packed import can_pack, packed_rows
from absa_fl.model.memory import TopicMemory
from absa_fl.model.out_of_memory import is_out_of_memory

_SHELVED_TOKENS = 32_768  # In a batch of inference.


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
        self.packed = can_pack(encoder.config)
        # hardware.py sets these.
        self.bf16 = False  # For the encoder's products only; weights and the head keep their type.
        self.shelved = False
        self.frozen: list[FrozenLayer] = []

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
        """The logits without dropout and the attention over topics, in the order of `inputs`.
        If a batch does not fit the device's memory, batches of half its size follow."""
        self.eval()
        logits: list[Tensor] = []
        attention: list[Tensor] = []
        by_length = np.argsort(inputs.lengths, kind="stable")
        most = _SHELVED_TOKENS if self.shelved else INFERENCE_ROWS
        while len(by_length) > (done := sum(map(len, logits))):
            try:
                for rows in _batches(by_length[done:], inputs.lengths[by_length[done:]], most):
                    scores, shares = self._infer_batch(inputs.take(rows))
                    logits.append(scores)
                    attention += [] if shares is None else [shares]
                    if after_batch:
                        after_batch(len(rows))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or len(rows) == 1:
                    raise
                most = int(inputs.lengths[rows].sum()) // 2

        def in_order(parts: list[Tensor]) -> Floats:
            return torch.cat(parts).cpu().numpy().astype(np.float64)[np.argsort(by_length)]

        if not logits:
            return np.empty((0, len(POLARITIES))), None
        return in_order(logits), in_order(attention) if attention else None

    def _infer_batch(self, batch: Inputs) -> tuple[Tensor, Tensor | None]:
        if self.shelved:
            read = self.read_shelves(
                BucketedBatch.of(batch, self.spans(batch), self.head.weight.device)
            )
        else:
            with nullcontext() if self.bf16 or self.frozen else _without_onednn():
                read = self._read(batch)
        return self.classify(*read), self.memory.attention(*read) if self.attends else None

    def spans(self, inputs: Inputs) -> Ints:
        """[B, 2]: of each example's rows, the first that makes `h` and the one after the last."""
        return inputs.spans if self.pooling == "aspect" else np.tile([0, 1], (len(inputs), 1))

    def read_shelves(self, shelves: BucketedBatch) -> tuple[Tensor, Tensor, Tensor]:
        # A recorded step must cast the weights anew each time, so nothing may be cached.
        with torch.autocast(shelves.values.device.type, torch.bfloat16, self.bf16, False):
            hidden = shelves.through(self.encoder)
        return shelves.pooled(hidden.to(self.head.weight.dtype)), *shelves.words()

    def _read(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """`h`, and each sentence's topic words with their mask."""
        device = self.head.weight.device
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            h = self._sentence_vectors(inputs, device)
        layout = Layout.of(inputs.word_counts, device)
        return h, layout.pad(indices(inputs.words, device)), layout.mask

    def _sentence_vectors(self, inputs: Inputs, device: torch.device) -> Tensor:
        spans = self.spans(inputs)
        widths = spans[:, 1] - spans[:, 0]
        rows = indices(runs(starts(inputs.lengths) + spans[:, 0], widths), device)
        layout = Layout.of(widths, device)
        if self.packed:
            hidden = packed_rows(self.encoder, inputs, rows, layout, self.frozen)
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


def _batches(rows: Ints, lengths: Ints, most: int) -> Iterator[Ints]:
    """Runs of `rows` with up to `most` tokens, or of one example."""
    first, ends = 0, np.cumsum(lengths)
    while first < len(rows):
        limit = ends[first] - lengths[first] + most
        after = max(first + 1, int(np.searchsorted(ends, limit, side="right")))
        yield rows[first:after]
        first = after


@contextmanager
def _without_onednn() -> Iterator[None]:
    """oneDNN keeps a small kernel for each new number of tokens. Those pin the freed activations
    between them, and a long prediction would grow by gigabytes. Rounded products need it."""
    backend: Any = torch.backends.mkldnn
    was_enabled, backend.enabled = backend.enabled, False
    try:
        yield
    finally:
        backend.enabled = was_enabled
