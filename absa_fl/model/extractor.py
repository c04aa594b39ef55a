"""The model of `--find-aspects`: one pass of the encoder over a text feeds all heads."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from absa_fl.config.settings import Pooling
from absa_fl.core.arrays import Floats, Ints, ranges, starts
from absa_fl.core.errors import AbsaError
from absa_fl.model.backends.base import UnitStates, indices
from absa_fl.model.classifier import AspectClassifier, BatchOutput, Inference, on_host
from absa_fl.model.heads import HeadModule, PackedHeadInputs, PaddedHeadInputs
from absa_fl.tasks.base import Task
from absa_fl.tasks.found import LINKED, OPINION_THRESHOLD, Found, WordSpans, likely_spans
from absa_fl.tasks.inputs import HeadNumber, Inputs
from absa_fl.tasks.metrics import THRESHOLDS

_MOST_OPINIONS = 16  # In one example. Each is tried with every aspect.
# It fills the columns beyond a head's classes. Its probability is exactly 0, and it is finite,
# since the server takes differences of logits.
_UNUSED_LOGIT = -1e4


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
        floor: float = THRESHOLDS[0],
    ) -> tuple[Inference, Found]:
        """Do as `infer`, and find the aspects whose confidence is at least `floor`.

        The search uses only the units that are words, and none that says where a true aspect is.
        """
        parts = []

        def run(rows: Ints) -> BatchOutput:
            batch = inputs.take(rows)
            with self.backend.inferring():
                hidden = self._token_states(batch)
                output = self._output(hidden, batch)
                parts.append(self._find(hidden, batch, floor).renumbered(rows))
            return output

        return self.in_batches(inputs, run, after_batch), Found.join(parts)

    def padded_units(self, inputs: Inputs) -> dict[str, Tensor]:
        return {"spans": indices(_unit_table(inputs), self.device)}

    def read_padded(
        self, hidden: Tensor, units: Tensor, words: Tensor, word_mask: Tensor
    ) -> tuple[UnitStates, list[Tensor]]:
        padded = PaddedHeadInputs(hidden, units, self.dropout)
        logits = [module.logits(padded) for module in self.head_modules.values()]
        return padded.states(words, word_mask), logits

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
        packed = PackedHeadInputs(hidden, inputs, units, self.dropout)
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
        states = PackedHeadInputs(hidden, inputs, units, self.dropout).states()
        of_main = self.topic_attention(states)
        attention = of_main.new_zeros(inputs.units, of_main.shape[1])
        attention.index_copy_(0, indices(main, self.device), of_main[:-1])
        return BatchOutput(logits, attention)

    def _find(self, hidden: Tensor, inputs: Inputs, floor: float) -> Found:
        """Tag the words, link the spans that follow from the tags, and judge the aspects."""
        words = _unit_table(inputs)[inputs.heads == HeadNumber.ASPECT_TAG]

        def probabilities(number: int, units: Ints) -> Floats:
            logits = on_host(self._head_logits(number, hidden, inputs, units))
            values: Floats = softmax(logits, axis=1)
            return values

        tagged = likely_spans(probabilities(HeadNumber.ASPECT_TAG, words), words[:, 0], floor)
        opinion_tags = probabilities(HeadNumber.OPINION_TAG, words)
        candidates = likely_spans(opinion_tags, words[:, 0], OPINION_THRESHOLD)
        aspects, opinions = _in_tokens(tagged, words), _in_tokens(candidates, words)

        # Each aspect is tried with the likeliest opinions of its example.
        order = np.lexsort([-candidates.confidences, opinions[:, 0]])
        counts = np.bincount(opinions[:, 0], minlength=len(inputs))
        tried = counts.clip(max=_MOST_OPINIONS)[aspects[:, 0]]
        of_aspect = np.repeat(np.arange(len(aspects)), tried)
        of_opinion = order[ranges(starts(counts)[aspects[:, 0]], tried)]
        pairs = np.column_stack([aspects[of_aspect], opinions[of_opinion, 1:]])
        linked = probabilities(HeadNumber.LINK, pairs)[:, LINKED]
        kept = linked * candidates.confidences[of_opinion] >= OPINION_THRESHOLD
        links = np.column_stack([of_aspect, pairs[:, 3:]])[kept]
        polarity_logits = on_host(self._head_logits(HeadNumber.POLARITY, hidden, inputs, aspects))
        return Found(aspects, tagged.confidences, polarity_logits, links)


def _unit_table(inputs: Inputs) -> Ints:
    """Return each unit's example, its span and its partner's span: [U, 5]."""
    assert inputs.partners is not None
    return np.column_stack([inputs.per_unit(np.arange(len(inputs))), inputs.spans, inputs.partners])


def _in_tokens(spans: WordSpans, words: Ints) -> Ints:
    """Return each span's example, its first token, and the one after its last."""
    return np.column_stack([words[spans.first, :2], words[spans.last, 2]])
