"""The model of `--find-aspects`: one pass of the encoder over a text feeds all heads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from absa_fl.config.settings import Pooling
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import Categories
from absa_fl.model.backends.base import UnitStates, indices
from absa_fl.model.categories import CategoryModule, with_examples
from absa_fl.model.classifier import AspectClassifier, BatchOutput, Inference, on_host
from absa_fl.model.heads import HeadModule, PackedHeadInputs, PaddedBatch, PaddedHeadInputs
from absa_fl.tasks.base import Task
from absa_fl.tasks.encoding import Featurizer, encode_words
from absa_fl.tasks.found import Found, Whole, category_units
from absa_fl.tasks.inputs import HeadNumber, Inputs
from absa_fl.tasks.metrics import THRESHOLDS
from absa_fl.tasks.opinions import find, likeliest_categories

# It fills the columns beyond a head's classes. Its probability is exactly 0, and it is finite,
# since the server takes differences of logits.
_UNUSED_LOGIT = -1e4
_EXAMPLES_AT_ONCE = 32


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
        return self._logits(self._token_states(inputs), inputs)

    def infer_batch(self, inputs: Inputs) -> BatchOutput:
        with self.backend.inferring():
            return self._output(self._token_states(inputs), inputs)

    @torch.inference_mode()
    def assess(
        self,
        inputs: Inputs,
        after_batch: Callable[[int], None] | None = None,
        thresholds: Floats = THRESHOLDS,
        categories: Tensor | None = None,
    ) -> tuple[Inference, Found]:
        """Do as `infer`, and find each example's aspects and whole opinions.

        The search uses only the units that are words, and none that says where a true aspect is.

        Args:
            thresholds: The least confidences of an aspect, [T] for all examples or [B, T].
            categories: The vectors of one list for all examples, in the place of their own lists.
        """
        parts, by_example = [], np.broadcast_to(thresholds, (len(inputs), thresholds.shape[-1]))

        def run(rows: Ints) -> BatchOutput:
            batch = inputs.take(rows)
            with self.backend.inferring():
                hidden = self._token_states(batch)
                output = self._output(hidden, batch)
                found = find(
                    partial(self._host_logits, hidden, batch),
                    _unit_table(batch)[batch.heads == HeadNumber.ASPECT_TAG],
                    by_example[rows],
                    self.finds_implicit,
                    self.finds_words,
                )
                parts.append(self._filed(found, hidden, batch, categories).renumbered(rows))
            return output

        return self.in_batches(inputs, run, after_batch), Found.join(parts)

    @torch.inference_mode()
    def category_vectors(self, featurizer: Featurizer, categories: Categories) -> Tensor | None:
        """Return a vector for each of the `categories`, from its wordings and its examples."""
        if not categories:
            return None
        self.eval()
        wordings = [category.wordings() for category in categories]
        tokens, lengths = featurizer.category_names([*chain(*wordings)])
        vectors = self._categories.name_vectors(self._word_table, tokens, lengths)
        names = torch.stack([part.mean(dim=0) for part in vectors.split([*map(len, wordings)])])
        examples = [[*filter(None, category.examples)] for category in categories]
        if not any(examples):
            return names
        # Without examples of its own, a category is shown by its wordings, as a contrast.
        examples = [own or texts for own, texts in zip(examples, wordings, strict=True)]
        inputs = encode_words(featurizer, [*chain(*examples)]).inputs
        batches = np.split(
            np.arange(len(inputs)), range(_EXAMPLES_AT_ONCE, len(inputs), _EXAMPLES_AT_ONCE)
        )
        shown = torch.cat([self._as_one_opinion(inputs.take(rows)) for rows in batches])
        return with_examples(names, shown, [*map(len, examples)])

    def padded_units(self, inputs: Inputs) -> dict[str, Tensor]:
        return {"spans": indices(_unit_table(inputs), self.device)}

    def read_padded(
        self, hidden: Tensor, batch: PaddedBatch
    ) -> tuple[UnitStates, PaddedHeadInputs]:
        table: Any = self.encoder.get_input_embeddings()  # Detached, a file would hold it twice.
        padded = PaddedHeadInputs(hidden, batch, self.dropout, table.weight)
        return padded.states(), padded

    @torch.inference_mode()
    def category_scores(self, inputs: Inputs, names: Tensor) -> Tensor:
        """Score every unit as an opinion, against the `category_vectors` of a list: [U, K]."""
        opinions = self._head_inputs(self._token_states(inputs), inputs, _unit_table(inputs))
        return self._categories.scores(opinions, names)

    def _as_one_opinion(self, inputs: Inputs) -> Tensor:
        """Return the category head's vector for each example as a whole."""
        units = category_units(np.arange(len(inputs)), np.zeros((len(inputs), 4), np.int64))
        with self.backend.inferring():
            hidden = self._token_states(inputs)
        return self._categories.opinion_vectors(self._head_inputs(hidden, inputs, units))

    def _token_states(self, inputs: Inputs) -> Tensor:
        hidden = self.backend.token_states(self.encoder, inputs, self.device)
        return hidden.to(self.head.weight.dtype)

    def _logits(self, hidden: Tensor, inputs: Inputs) -> Tensor:
        """Give each unit to its head, and return the logits in the order of the units."""
        if inputs.heads is None:
            raise ValueError("These inputs were encoded for a model that does not find aspects.")
        units, by_head = _unit_table(inputs), []
        # A head without units gets no gradient, so the optimiser leaves it as it is.
        for number in np.unique(inputs.heads).tolist():
            logits = self._head_logits(number, hidden, inputs, units[inputs.heads == number])
            if logits.requires_grad and (weight := self.task.heads[number].weight) != 1:
                # The values stay as they are, and their gradient is multiplied.
                logits = logits.detach() + weight * (logits - logits.detach())
            unused = self.task.logit_width - logits.shape[1]
            by_head.append(functional.pad(logits, (0, unused), value=_UNUSED_LOGIT))
        places = np.argsort(np.argsort(inputs.heads, kind="stable"))
        return torch.cat(by_head).index_select(0, indices(places, self.device))

    def _head_logits(self, number: int, hidden: Tensor, inputs: Inputs, units: Ints) -> Tensor:
        """Return the logits [U, its classes] of `units` that all belong to one head."""
        head = self.task.heads[number]
        shape = len(units), len(head.classes)
        if not len(units):
            return hidden.new_empty(shape)
        packed = self._head_inputs(hidden, inputs, units)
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
        units = _unit_table(inputs)[np.append(main, 0)]
        states = self._head_inputs(hidden, inputs, units).states()
        of_main = self.topic_attention(states)
        attention = of_main.new_zeros(inputs.units, of_main.shape[1])
        attention.index_copy_(0, indices(main, self.device), of_main[:-1])
        return BatchOutput(logits, attention)

    def _head_inputs(self, hidden: Tensor, inputs: Inputs, units: Ints) -> PackedHeadInputs:
        return PackedHeadInputs(hidden, inputs, units, self.dropout, self._word_table)

    def _host_logits(self, hidden: Tensor, inputs: Inputs, number: int, units: Ints) -> Floats:
        return on_host(self._head_logits(number, hidden, inputs, units))

    def _filed(self, found: Found, hidden: Tensor, inputs: Inputs, names: Tensor | None) -> Found:
        """Give each whole opinion its category, from its example's list or else from `names`."""
        assert inputs.name_counts is not None
        if not len(found.whole) or (names is None and not inputs.name_counts.any()):
            return found
        spans = found.whole[:, Whole.ASPECT : Whole.POLARITY]
        units = category_units(found.whole[:, Whole.EXAMPLE], spans)
        units, places = np.unique(units, axis=0, return_inverse=True)
        opinions, module = self._head_inputs(hidden, inputs, units), self._categories
        if names is None:
            scores, counts = module.own_list_scores(opinions), inputs.name_counts[units[:, 0]]
        else:
            scores, counts = module.scores(opinions, names), np.full(len(units), len(names))
        whole, probabilities = found.whole.copy(), on_host(scores.sigmoid()).ravel()
        whole[:, Whole.CATEGORY] = likeliest_categories(probabilities, counts)[places]
        return replace(found, whole=whole)

    @property
    def _categories(self) -> CategoryModule:
        module = self.head_modules[HeadNumber.CATEGORY]
        assert isinstance(module, CategoryModule)
        return module

    @property
    def _word_table(self) -> Tensor:
        """Category names are read from it, and do not train it."""
        table: Any = self.encoder.get_input_embeddings()
        weight: Tensor = table.weight.detach()
        return weight


def _unit_table(inputs: Inputs) -> Ints:
    """Return each unit's example, its span and its partner's span: [U, 5]."""
    assert inputs.partners is not None
    return np.column_stack([inputs.per_unit(np.arange(len(inputs))), inputs.spans, inputs.partners])
