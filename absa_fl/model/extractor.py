"""The model of `--find-aspects`: one pass of the encoder over a text feeds four heads."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from absa_fl.config.settings import Pooling
from absa_fl.core.arrays import Floats, Ints, ranges, starts
from absa_fl.model.backends.base import Layout, UnitStates, indices
from absa_fl.model.classifier import AspectClassifier, BatchOutput, Inference, on_host
from absa_fl.tasks.base import Task
from absa_fl.tasks.found import LINKED, OUTSIDE, Found, WordSpans, likely_spans
from absa_fl.tasks.inputs import Head, Inputs
from absa_fl.tasks.metrics import THRESHOLDS

OPINION_THRESHOLD = 0.4  # For an opinion's confidence, times that of its link to the aspect.

_LINK_WIDTH = 128
_GAPS = 12  # Longer gaps between an aspect and an opinion, in tokens, count as this one.
_MOST_OPINIONS = 16  # In one example. Each is tried with every aspect.


class SpanHeads(nn.Module):
    """The heads that polarity does not need.

    A word's two tags come from its first token. A link comes from the means `a` and `o` of the
    aspect's and the opinion's tokens, the maximum `m` of the tokens between them, and their gap:

        link = W_2 gelu(W_1 [a, o, a * o, m] + E[gap])
    """

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.aspect_tags, self.opinion_tags = nn.Linear(hidden_size, 3), nn.Linear(hidden_size, 3)
        self.link_in = nn.Linear(4 * hidden_size, _LINK_WIDTH)
        self.gaps = nn.Embedding(2 * _GAPS + 2, _LINK_WIDTH)
        self.link_out = nn.Linear(_LINK_WIDTH, 3)
        with torch.no_grad():
            self.gaps.weight.mul_(0.1)
            for tags in (self.aspect_tags, self.opinion_tags):
                tags.bias[OUTSIDE] = 3  # Nine words in ten are outside.

    def link(self, aspect: Tensor, opinion: Tensor, between: Tensor, spans: Tensor) -> Tensor:
        """Return the logits [U, 3]. `spans` [U, 4] has the aspect's tokens and the opinion's."""
        first, after, opinion_first, opinion_after = spans.unbind(dim=1)
        gap = torch.maximum(opinion_first - after, first - opinion_after).clamp(0, _GAPS)
        side = (opinion_first > first).long()
        hidden = self.link_in(torch.cat([aspect, opinion, aspect * opinion, between], dim=1))
        logits: Tensor = self.link_out(functional.gelu(hidden + self.gaps(2 * gap + side)))
        return logits


class AspectExtractor(AspectClassifier):
    """A classifier that also tags words and links spans. Only polarity uses the topic memory."""

    def __init__(
        self,
        encoder: PreTrainedModel,
        task: Task,
        w_phi: Tensor | None,
        pooling: Pooling,
        dropout: float = 0,
        memory_class: type | None = None,
    ) -> None:
        super().__init__(encoder, task, w_phi, pooling, dropout, memory_class)
        self.span_heads = SpanHeads(encoder.config.hidden_size)

    def forward(self, inputs: Inputs) -> Tensor:
        return self._logits(self._encoded(inputs), inputs)

    def infer_batch(self, inputs: Inputs) -> BatchOutput:
        with self.backend.inferring():
            return self._output(self._encoded(inputs), inputs)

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
                encoded = self._encoded(batch)
                output = self._output(encoded, batch)
                parts.append(self._find(encoded, batch, floor).renumbered(rows))
            return output

        return self.in_batches(inputs, run, after_batch), Found.join(parts)

    def _encoded(self, inputs: Inputs) -> "_Encoded":
        hidden = self.backend.token_states(self.encoder, inputs, self.device)
        return _Encoded(hidden.to(self.head.weight.dtype), inputs)

    def _logits(self, encoded: "_Encoded", inputs: Inputs) -> Tensor:
        """Give each unit to its head, and return the logits in the order of the units."""
        if inputs.heads is None or inputs.partners is None:
            raise ValueError("These inputs were encoded for a model that does not find aspects.")
        examples = inputs.per_unit(np.arange(len(inputs)))
        units = np.column_stack([examples, inputs.spans, inputs.partners])
        given = {head: units[inputs.heads == head] for head in Head}
        # A head without units gets no gradient, so the optimiser leaves it as it is.
        logits = [self._head(head, encoded, own) for head, own in given.items() if len(own)]
        places = np.argsort(np.argsort(inputs.heads, kind="stable"))
        return torch.cat(logits).index_select(0, indices(places, self.device))

    def _output(self, encoded: "_Encoded", inputs: Inputs) -> BatchOutput:
        """Return the logits, and the memory's attention, which is 0 but for polarity units."""
        logits, main = self._logits(encoded, inputs), np.flatnonzero(inputs.main_units)
        if not self.attends:
            return BatchOutput(logits, None)
        units = np.column_stack([inputs.per_unit(np.arange(len(inputs))), inputs.spans])
        # A researcher's own memory need not take an empty batch, so it gets one unit more.
        own = self.topic_attention(encoded.states(units[np.append(main, 0)]))[:-1]
        attention = own.new_zeros(inputs.units, own.shape[1])
        return BatchOutput(logits, attention.index_copy_(0, indices(main, self.device), own))

    def _head(self, head: Head, encoded: "_Encoded", units: Ints) -> Tensor:
        """Return the logits [U, 3] of `units` that all belong to one head."""
        if not len(units):
            return encoded.hidden.new_empty(0, len(self.task.classes))
        if head == Head.POLARITY:
            return self.classify(encoded.states(units))
        if head == Head.LINK:
            return self._links(encoded, units)
        heads = self.span_heads
        tags = heads.aspect_tags if head == Head.ASPECT_TAG else heads.opinion_tags
        logits: Tensor = tags(self.dropout(encoded.first_tokens(units)))
        return logits

    def _links(self, encoded: "_Encoded", units: Ints) -> Tensor:
        """Return the logits for `units` [U, 5]: an example, an aspect's span, an opinion's span."""
        examples, first, after, opinion_first, opinion_after = units.T
        gap = np.minimum(after, opinion_after), np.maximum(first, opinion_first)
        pooled = (
            encoded.pooled(examples, first, after, "mean"),
            encoded.pooled(examples, opinion_first, opinion_after, "mean"),
            encoded.pooled(examples, *gap, "max"),
        )
        aspect, opinion, between = map(self.dropout, pooled)
        return self.span_heads.link(aspect, opinion, between, indices(units[:, 1:], self.device))

    def _find(self, encoded: "_Encoded", inputs: Inputs, floor: float) -> Found:
        units = np.column_stack([inputs.per_unit(np.arange(len(inputs))), inputs.spans])
        words = units[inputs.heads == Head.ASPECT_TAG]

        def probabilities(head: Head, own: Ints) -> Floats:
            values: Floats = softmax(on_host(self._head(head, encoded, own)), axis=1)
            return values

        found = likely_spans(probabilities(Head.ASPECT_TAG, words), words[:, 0], floor)
        tags = probabilities(Head.OPINION_TAG, words)
        candidates = likely_spans(tags, words[:, 0], OPINION_THRESHOLD)
        aspects, opinions = _in_tokens(found, words), _in_tokens(candidates, words)

        # Each aspect is tried with the likeliest opinions of its example.
        order = np.lexsort([-candidates.confidences, opinions[:, 0]])
        counts = np.bincount(opinions[:, 0], minlength=len(inputs))
        tried = counts.clip(max=_MOST_OPINIONS)[aspects[:, 0]]
        of_aspect = np.repeat(np.arange(len(aspects)), tried)
        of_opinion = order[ranges(starts(counts)[aspects[:, 0]], tried)]
        pairs = np.column_stack([aspects[of_aspect], opinions[of_opinion, 1:]])
        linked = probabilities(Head.LINK, pairs)[:, LINKED]
        kept = linked * candidates.confidences[of_opinion] >= OPINION_THRESHOLD
        links = np.column_stack([of_aspect, pairs[:, 3:]])[kept]
        polarity_logits = on_host(self._head(Head.POLARITY, encoded, aspects))
        return Found(aspects, found.confidences, polarity_logits, links)


class _Encoded:
    """The encoder's output for a batch. A unit is a row that begins: example, first, after."""

    def __init__(self, hidden: Tensor, inputs: Inputs) -> None:
        self.hidden, self._inputs, self._device = hidden, inputs, hidden.device
        self._first_tokens = starts(inputs.lengths)

    def first_tokens(self, units: Ints) -> Tensor:
        rows = self._first_tokens[units[:, 0]] + units[:, 1]
        return self.hidden.index_select(0, indices(rows, self._device))

    def pooled(self, examples: Ints, first: Ints, after: Ints, mode: str) -> Tensor:
        """Return the mean or the maximum of each span's tokens, [U, d_h]. An empty span gives 0."""
        widths = (after - first).clip(min=0)
        rows = indices(ranges(self._first_tokens[examples] + first, widths), self._device)
        offsets = indices(starts(widths), self._device)
        return functional.embedding_bag(rows, self.hidden, offsets, mode=mode)

    def states(self, units: Ints) -> UnitStates:
        """Return what the polarity head reads about these units."""
        examples, counts = units[:, 0], self._inputs.word_counts
        mean = self.pooled(examples, units[:, 1], units[:, 2], "mean")[:, None]
        words = self._inputs.words[ranges(starts(counts)[examples], counts[examples])]
        bags = Layout.of(counts[examples], self._device)
        real = torch.ones(mean.shape[:2], dtype=torch.bool, device=self._device)
        return UnitStates(mean, real, bags.pad(indices(words, self._device)), bags.mask)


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


def _in_tokens(spans: WordSpans, words: Ints) -> Ints:
    """Return each span's example, its first token, and the one after its last."""
    return np.column_stack([words[spans.first, :2], words[spans.last, 2]])
