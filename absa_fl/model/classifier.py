"""The whole model: o = W (h + u) + b."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from absa_fl.config.settings import Pooling
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.model.backends.base import (
    Backend,
    PaddedBackend,
    UnitStates,
    indices,
    is_out_of_memory,
)
from absa_fl.model.heads import HeadInputs, HeadModule, PaddedBatch
from absa_fl.model.memory import TopicMemory
from absa_fl.model.runtime import Inference, Result
from absa_fl.tasks.base import Task
from absa_fl.tasks.found import Found
from absa_fl.tasks.inputs import Inputs


class BatchOutput(NamedTuple):
    """An `Inference` for one batch, on the model's device."""

    logits: Tensor
    attention: Tensor | None


class AspectClassifier(nn.Module):
    """An encoder, a topic memory and an output layer, which give each of U units C logits.

    h = the mean of the encoder's output over the unit's tokens    [U, d_h]
    u = the memory's topic vector, or 0 without a memory           [U, d_h]
    o = W (h + u) + b                                              [U, C]

    With sentence pooling, `h` is the output for the example's first token instead.
    """

    def __init__(
        self,
        encoder: PreTrainedModel,
        task: Task,
        w_phi: Tensor | None,
        pooling: Pooling,
        dropout: float = 0,
        memory_class: type | None = None,
    ) -> None:
        super().__init__()
        memory_class = memory_class or TopicMemory
        if not issubclass(memory_class, nn.Module):
            raise AbsaError(
                f"{memory_class.__name__} is not a torch module. Subclass absa_fl.TopicMemory."
            )
        hidden_size = encoder.config.hidden_size
        self.encoder, self.task, self.pooling = encoder, task, pooling
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden_size, len(task.classes))
        self.memory: Any = None if w_phi is None else memory_class(w_phi, hidden_size)
        self.head_modules = self.create_heads(hidden_size)
        self.backend: Backend = PaddedBackend()  # `hardware.place` chooses the fastest one.

    def create_heads(self, hidden_size: int) -> dict[int, HeadModule]:
        """Add the layers of any further heads, and return their modules by the heads' numbers."""
        return {}

    def heads_by_layer(self) -> dict[str, int]:
        """Return the number of the head that each output layer belongs to, by the layer's name."""
        numbers = {"head": 0}
        for number, module in self.head_modules.items():
            for name, layer in module.layers.items():
                inner = layer.named_modules(prefix=f"span_heads.{name}")
                numbers |= {path: number for path, _ in inner}
        return numbers

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    @property
    def attends(self) -> bool:
        """Whether the memory has an attention over the topics. A researcher's own need not."""
        return callable(getattr(self.memory, "attention", None))

    def forward(self, inputs: Inputs) -> Tensor:
        """Return the logits [U, C]."""
        return self.classify(
            self.backend.encode(self.encoder, inputs.pooled(self.pooling), self.device)
        )

    def classify(self, states: UnitStates) -> Tensor:
        """Return the logits [U, C] for what a backend has computed."""
        h = self._mean(states)
        if self.memory is not None:
            u = self.memory(h, states.words, states.word_mask)
            if not isinstance(u, Tensor) or u.shape != h.shape:
                raise AbsaError(
                    f"{type(self.memory).__name__}.forward must return one tensor of h's shape, "
                    f"{list(h.shape)}. See docs/python.md."
                )
            h = h + u
        logits: Tensor = self.head(self.dropout(h))
        return logits

    def topic_attention(self, states: UnitStates) -> Tensor:
        """Return the memory's attention over the topics, [U, d_t]."""
        h = self._mean(states)
        attention: Tensor = self.memory.attention(h, states.words, states.word_mask)
        return attention

    def padded_units(self, inputs: Inputs) -> dict[str, Tensor]:
        """Return the input by which an ONNX file takes the units: here a mask [B, longest]."""
        spans = indices(inputs.spans, self.device)
        places = torch.arange(int(inputs.lengths.max()), device=self.device)
        return {"aspect_mask": ((spans[:, :1] <= places) & (places < spans[:, 1:])).long()}

    def read_padded(
        self, hidden: Tensor, batch: PaddedBatch
    ) -> tuple[UnitStates, HeadInputs | None]:
        """Return what `classify` reads, and what any `head_modules` read, for an export.

        `hidden` [B, longest, d_h] is the encoder's output.
        """
        units = batch.units
        if self.pooling == "sentence":
            hidden, units = hidden[:, :1], torch.ones_like(units[:, :1])
        return UnitStates(hidden, units, batch.words, batch.word_mask), None

    def _mean(self, states: UnitStates) -> Tensor:
        """Return `h`: [U, W, d_h] -> [U, d_h]. It is 0 for the empty units of a bucketed batch."""
        weights = states.mask.unsqueeze(-1).to(self.head.weight.dtype)
        return (states.hidden * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)

    @torch.inference_mode()
    def infer(self, inputs: Inputs, after_batch: Callable[[int], None] | None = None) -> Inference:
        """Run any number of examples without dropout. `after_batch` gets each batch's size."""
        return self.in_batches(
            inputs, lambda rows: self.infer_batch(inputs.take(rows)), after_batch
        )

    def assess(
        self, inputs: Inputs, after_batch: Callable[[int], None] | None = None
    ) -> tuple[Inference, Found | None]:
        """Return all that the model is scored on. Only one that finds aspects has a second part."""
        return self.infer(inputs, after_batch), None

    def infer_batch(self, inputs: Inputs) -> BatchOutput:
        with self.backend.inferring():
            states = self.backend.encode(self.encoder, inputs.pooled(self.pooling), self.device)
        attention = self.topic_attention(states) if self.attends else None
        return BatchOutput(self.classify(states), attention)

    def in_batches(
        self,
        inputs: Inputs,
        run: Callable[[Ints], BatchOutput],
        after_batch: Callable[[int], None] | None,
    ) -> Inference:
        """Have `run` compute the batches, and put its results in the order of the units."""
        outputs = self.each_batch(inputs, run, after_batch)
        by_length = np.argsort(inputs.lengths, kind="stable")

        def in_order(parts: list[Tensor]) -> Floats:
            return on_host(torch.cat(parts))[np.argsort(inputs.units_of(by_length))]

        if not outputs:
            return Inference(np.empty((0, self.task.logit_width)), None)
        attention = [batch.attention for batch in outputs if batch.attention is not None]
        logits = in_order([batch.logits for batch in outputs])
        return Inference(logits, in_order(attention) if attention else None)

    def each_batch(
        self,
        inputs: Inputs,
        run: Callable[[Ints], Result],
        after_batch: Callable[[int], None] | None = None,
    ) -> list[Result]:
        """Give `run` the rows of each batch, from the shortest examples to the longest.

        If a batch does not fit the device's memory, batches of half its size follow.
        """
        self.eval()
        outputs: list[Result] = []
        by_length = np.argsort(inputs.lengths, kind="stable")
        done, most = 0, self.backend.inference_tokens
        while done < len(inputs):
            # Every example has a token, so no more than `most` can fit.
            tokens = np.cumsum(inputs.lengths[by_length[done : done + most]])
            rows = by_length[done : done + max(1, int(np.searchsorted(tokens, most, "right")))]
            try:
                outputs.append(run(rows))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or len(rows) == 1:
                    raise
                most = int(inputs.lengths[rows].sum()) // 2
                continue
            done += len(rows)
            if after_batch:
                after_batch(len(rows))
        return outputs


def on_host(values: Tensor) -> Floats:
    """Copy a tensor from its device into a float64 array."""
    array: Floats = values.detach().cpu().numpy().astype(np.float64)
    return array
