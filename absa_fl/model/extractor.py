"""The model of `--find-aspects`: one pass of the encoder over a text feeds all heads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from absa_fl.config.settings import Pooling
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.model.backends.base import UnitStates, indices
from absa_fl.model.categories import CategoryModule
from absa_fl.model.classifier import AspectClassifier, BatchOutput, on_host
from absa_fl.model.heads import HeadModule, PackedHeadInputs, PaddedBatch, PaddedHeadInputs
from absa_fl.model.runtime import Inference
from absa_fl.tasks.base import Task
from absa_fl.tasks.categories import filed
from absa_fl.tasks.found import Found
from absa_fl.tasks.inputs import UNUSED_LOGIT, HeadNumber, Inputs
from absa_fl.tasks.metrics import THRESHOLDS
from absa_fl.tasks.opinions import find


def create_classifier(
    encoder: PreTrainedModel,
    task: Task,
    w_phi: Tensor | None,
    pooling: Pooling,
    dropout: float = 0,
    memory_class: type | None = None,
) -> AspectClassifier:
    """Return a new model with the heads that `task` needs."""
    kind = AspectExtractor if task.finds_aspects else AspectClassifier
    return kind(encoder, task, w_phi, pooling, dropout, memory_class)


class AspectExtractor(AspectClassifier):
    """A classifier with a module for each further head of its task.

    All units share one table of logits, which is as wide as the head with the most classes.
    """

    # A loaded model looks for no implicit opinions and no opinion words, unless it has learnt them.
    finds_implicit = finds_words = True

    def create_heads(self, hidden_size: int) -> dict[int, HeadModule]:
        heads = enumerate(self.task.heads)
        modules = {n: HeadModule.of(head, hidden_size) for n, head in heads if head.module}
        self.span_heads = nn.Module()
        for module in modules.values():
            for name, layer in module.layers.items():
                if hasattr(self.span_heads, name):
                    raise AbsaError(f"The head {module.head.name} needs another name for {name}.")
                self.span_heads.add_module(name, layer)
        return modules

    def forward(self, inputs: Inputs) -> Tensor:
        return self._logits(self.token_states(inputs), inputs)

    def infer_batch(self, inputs: Inputs) -> BatchOutput:
        with self.backend.inferring():
            return self._output(self.token_states(inputs), inputs)

    @torch.inference_mode()
    def assess(
        self, inputs: Inputs, after_batch: Callable[[int], None] | None = None
    ) -> tuple[Inference, Found]:
        """Do as `infer`, and find each example's aspects and whole opinions.

        The search uses only the units that are words, and none that says where a true aspect is.
        """
        parts = []

        def run(rows: Ints) -> BatchOutput:
            batch = inputs.take(rows)
            with self.backend.inferring():
                hidden = self.token_states(batch)
                output = self._output(hidden, batch)
                found = find(
                    partial(self.host_logits, hidden, batch),
                    batch.unit_table()[batch.heads == HeadNumber.ASPECT_TAG],
                    np.tile(THRESHOLDS, (len(rows), 1)),
                    self.finds_implicit,
                    self.finds_words,
                )
                parts.append(self._filed(found, hidden, batch).renumbered(rows))
            return output

        return self.in_batches(inputs, run, after_batch), Found.join(parts)

    def padded_units(self, inputs: Inputs) -> dict[str, Tensor]:
        return {"spans": indices(inputs.unit_table(), self.device)}

    def read_padded(
        self, hidden: Tensor, batch: PaddedBatch
    ) -> tuple[UnitStates, PaddedHeadInputs]:
        table: Any = self.encoder.get_input_embeddings()  # Detached, a file would hold it twice.
        padded = PaddedHeadInputs(hidden, batch, self.dropout, table.weight)
        return padded.states(), padded

    @torch.inference_mode()
    def category_scores(self, inputs: Inputs, names: Tensor) -> Tensor:
        """Score every unit as an opinion, against the `category_vectors` of a list: [U, K]."""
        opinions = self.head_inputs(self.token_states(inputs), inputs, inputs.unit_table())
        return self.categories.scores(opinions, names)

    def token_states(self, inputs: Inputs) -> Tensor:
        """Run the encoder, and return its output [T, d_h]."""
        hidden = self.backend.token_states(self.encoder, inputs, self.device)
        return hidden.to(self.head.weight.dtype)

    def _logits(self, hidden: Tensor, inputs: Inputs) -> Tensor:
        """Give each unit to its head, and return the logits in the order of the units."""
        if inputs.heads is None:
            raise ValueError("These inputs were encoded for a model that does not find aspects.")
        units, by_head = inputs.unit_table(), []
        # A head without units gets no gradient, so the optimiser leaves it as it is.
        for number in np.unique(inputs.heads).tolist():
            logits = self._head_logits(number, hidden, inputs, units[inputs.heads == number])
            if logits.requires_grad and (weight := self.task.heads[number].weight) != 1:
                # The values stay as they are, and their gradient is multiplied.
                logits = logits.detach() + weight * (logits - logits.detach())
            unused = self.task.logit_width - logits.shape[1]
            by_head.append(functional.pad(logits, (0, unused), value=UNUSED_LOGIT))
        places = np.argsort(np.argsort(inputs.heads, kind="stable"))
        return torch.cat(by_head).index_select(0, indices(places, self.device))

    def _head_logits(self, number: int, hidden: Tensor, inputs: Inputs, units: Ints) -> Tensor:
        """Return the logits [U, its classes] of `units` that all belong to one head."""
        head = self.task.heads[number]
        shape = len(units), len(head.classes)
        if not len(units):
            return hidden.new_empty(shape)
        packed = self.head_inputs(hidden, inputs, units)
        module = self.head_modules.get(number)
        logits = module.logits(packed) if module else self.classify(packed.states())
        if logits.shape != shape:
            raise AbsaError(
                f"The head {head.name} must give logits of the shape {list(shape)}, with a column "
                f"for each of its classes, and not {list(logits.shape)}."
            )
        return logits

    def _output(self, hidden: Tensor, inputs: Inputs) -> BatchOutput:
        """Return the logits, and the memory's attention, which is 0 but for polarity units."""
        logits, main = self._logits(hidden, inputs), np.flatnonzero(inputs.main_units)
        if not self.attends:
            return BatchOutput(logits, None)
        # A researcher's own memory need not take an empty batch, so it gets one unit more.
        units = inputs.unit_table()[np.append(main, 0)]
        states = self.head_inputs(hidden, inputs, units).states()
        of_main = self.topic_attention(states)
        attention = of_main.new_zeros(inputs.units, of_main.shape[1])
        attention.index_copy_(0, indices(main, self.device), of_main[:-1])
        return BatchOutput(logits, attention)

    def head_inputs(self, hidden: Tensor, inputs: Inputs, units: Ints) -> PackedHeadInputs:
        return PackedHeadInputs(hidden, inputs, units, self.dropout, self.word_table)

    def host_logits(self, hidden: Tensor, inputs: Inputs, number: int, units: Ints) -> Floats:
        return on_host(self._head_logits(number, hidden, inputs, units))

    def _filed(self, found: Found, hidden: Tensor, inputs: Inputs) -> Found:
        """Give each whole opinion its category, from its example's own list."""
        counts = inputs.name_counts
        assert counts is not None

        def list_logits(units: Ints) -> tuple[Floats, Ints]:
            scores = self.categories.own_list_scores(self.head_inputs(hidden, inputs, units))
            return on_host(scores), counts[units[:, 0]]

        return filed(found, list_logits) if counts.any() else found

    @property
    def categories(self) -> CategoryModule:
        module = self.head_modules[HeadNumber.CATEGORY]
        assert isinstance(module, CategoryModule)
        return module

    @property
    def word_table(self) -> Tensor:
        """Category names are read from it, and do not train it."""
        table: Any = self.encoder.get_input_embeddings()
        weight: Tensor = table.weight.detach()
        return weight
