"""The layers of each head of a model that finds aspects, and what they read about a unit."""

from abc import ABC, abstractmethod
from copy import copy
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from absa_fl.core.arrays import Ints, ranges, starts
from absa_fl.model.backends.base import Layout, UnitStates, indices
from absa_fl.model.backends.packed import drop
from absa_fl.tasks.found import OUTSIDE, YES
from absa_fl.tasks.heads import Head
from absa_fl.tasks.inputs import Inputs

_LINK_WIDTH = 128
_LONGEST_GAP = 12  # Longer gaps between an aspect and an opinion, in tokens, count as this one.


class HeadModule(ABC):
    """The layers of one head. A subclass creates them in `__init__`, and uses them in `logits`.

    The model trains and stores each of the `layers`, as `span_heads.<its name>`.
    """

    def __init__(self, head: Head, hidden_size: int) -> None:
        self.head = head
        self.layers: dict[str, nn.Module] = {}

    @abstractmethod
    def logits(self, units: "HeadInputs") -> Tensor:
        """Return the logits [U, the head's classes]."""

    def exported(self, probabilities: Tensor) -> Tensor:
        """Return the part of the head's probabilities that an ONNX file gives."""
        return probabilities

    @staticmethod
    def of(head: Head, hidden_size: int) -> "HeadModule":
        """Create the module that `head` names."""
        kind = resolve_name(head.module) if isinstance(head.module, str) else head.module
        assert kind is not None
        module: HeadModule = kind(head, hidden_size)
        return module


class LinearModule(HeadModule):
    """One linear layer on the mean of a unit's tokens."""

    def __init__(self, head: Head, hidden_size: int) -> None:
        super().__init__(head, hidden_size)
        self.linear = self.layers[head.name] = nn.Linear(hidden_size, len(head.classes))

    def logits(self, units: "HeadInputs") -> Tensor:
        logits: Tensor = self.linear(units.mean())
        return logits


class TagModule(LinearModule):
    """One linear layer on a word's first token."""

    def __init__(self, head: Head, hidden_size: int) -> None:
        super().__init__(head, hidden_size)
        self.linear.bias.data[OUTSIDE] = 3  # Nine words in ten are outside.

    def logits(self, units: "HeadInputs") -> Tensor:
        logits: Tensor = self.linear(units.first_token())
        return logits


class LinkModule(HeadModule):
    """Decides whether an opinion is about an aspect.

    It reads the means `a` and `o` of their tokens, the maximum `m` of the tokens between them, and
    their gap:

        link = W_2 gelu(W_1 [a, o, a * o, m] + E[gap])
    """

    def __init__(self, head: Head, hidden_size: int) -> None:
        super().__init__(head, hidden_size)
        self.layers["link_in"] = nn.Linear(4 * hidden_size, _LINK_WIDTH)
        self.layers["gaps"] = gaps = nn.Embedding(2 * _LONGEST_GAP + 2, _LINK_WIDTH)
        self.layers["link_out"] = nn.Linear(_LINK_WIDTH, len(head.classes))
        gaps.weight.data.mul_(0.1)

    def logits(self, units: "HeadInputs") -> Tensor:
        link_in, gaps, link_out = self.layers.values()
        aspect, opinion, between = units.mean(), units.partner_mean(), units.between()
        first, after, opinion_first, opinion_after = units.spans().unbind(dim=1)
        gap = torch.maximum(opinion_first - after, first - opinion_after).clamp(0, _LONGEST_GAP)
        side = (opinion_first > first).long()
        hidden = link_in(torch.cat([aspect, opinion, aspect * opinion, between], dim=1))
        logits: Tensor = link_out(functional.gelu(hidden + gaps(2 * gap + side)))
        return logits

    def exported(self, probabilities: Tensor) -> Tensor:
        return probabilities[:, YES]


class HeadInputs(ABC):
    """What a head can read about its U units. Vectors are [U, d_h], and have had their dropout.

    `units` [U, 5] has each unit's example, its span and its partner's span.
    """

    def __init__(self, hidden: Tensor, units: Ints | Tensor, dropout: nn.Dropout) -> None:
        self._hidden, self._dropout = hidden, partial(drop, module=dropout)
        self._units: Any = units

    def mean(self) -> Tensor:
        """Return the mean of each unit's tokens."""
        return self._dropout(self._pooled(self._units[:, 1], self._units[:, 2], "mean"))

    def partner_mean(self) -> Tensor:
        """Return the mean of the tokens of each unit's partner, or 0 without one."""
        return self._dropout(self._pooled(self._units[:, 3], self._units[:, 4], "mean"))

    def between(self) -> Tensor:
        """Return the maximum of the tokens between each unit and its partner, or 0 without any."""
        first, after, partner_first, partner_after = (self._units[:, i] for i in range(1, 5))
        gap = after.clip(max=partner_after), first.clip(min=partner_first)
        return self._dropout(self._pooled(*gap, "max"))

    @abstractmethod
    def sentence_mean(self) -> Tensor:
        """Return the mean of all the tokens of each unit's example."""

    @abstractmethod
    def before_encoder(self) -> Self:
        """Return the same units, with their tokens' rows of the word table as the vectors."""

    @abstractmethod
    def first_token(self) -> Tensor:
        """Return the encoder's output for each unit's first token."""

    @abstractmethod
    def spans(self) -> Tensor:
        """Return [U, 4]: the first token and the one after the last, of each unit and partner."""

    @abstractmethod
    def _pooled(self, first: Any, after: Any, mode: str) -> Tensor:
        """Return the "mean" or the "max" of one span of tokens for each unit."""


class PackedHeadInputs(HeadInputs):
    """Reads `hidden` [T, d_h], the encoder's output for the tokens of `inputs`.

    `word_table` is the encoder's, with a row for each token.
    """

    def __init__(
        self, hidden: Tensor, inputs: Inputs, units: Ints, dropout: nn.Dropout, word_table: Tensor
    ) -> None:
        super().__init__(hidden, units, dropout)
        self.inputs, self.word_table, self._device = inputs, word_table, hidden.device
        self.examples = units[:, 0]
        self._offsets = starts(inputs.lengths)[self.examples]

    def take(self, places: Ints) -> Self:
        """Return the same for some of the units."""
        part = copy(self)
        part._units, part._offsets = self._units[places], self._offsets[places]
        part.examples = self.examples[places]
        return part

    def before_encoder(self) -> Self:
        words = copy(self)
        words._hidden = self.word_table[indices(self.inputs.tokens, self._device)]
        return words

    def sentence_mean(self) -> Tensor:
        lengths = self.inputs.lengths[self.examples]
        return self._dropout(self._pooled(np.zeros_like(lengths), lengths, "mean"))

    def first_token(self) -> Tensor:
        rows = indices(self._offsets + self._units[:, 1], self._device)
        return self._dropout(self._hidden.index_select(0, rows))

    def spans(self) -> Tensor:
        return indices(self._units[:, 1:], self._device)

    def states(self) -> UnitStates:
        """Return what the classifier's own output layer reads, which has had no dropout."""
        examples, counts = self._units[:, 0], self.inputs.word_counts
        mean = self._pooled(self._units[:, 1], self._units[:, 2], "mean")[:, None]
        words = self.inputs.words[ranges(starts(counts)[examples], counts[examples])]
        bags = Layout.of(counts[examples], self._device)
        real = torch.ones(mean.shape[:2], dtype=torch.bool, device=self._device)
        return UnitStates(mean, real, bags.pad(indices(words, self._device)), bags.mask)

    def _pooled(self, first: Ints, after: Ints, mode: str) -> Tensor:
        widths = (after - first).clip(min=0)
        rows = indices(ranges(self._offsets + first, widths), self._device)
        offsets = indices(starts(widths), self._device)
        return functional.embedding_bag(rows, self._hidden, offsets, mode=mode)


class PaddedBatch(NamedTuple):
    """The inputs of an ONNX file, which are padded on the right."""

    tokens: Tensor  # [B, longest]
    token_mask: Tensor
    units: Tensor  # As the model's `padded_units` gives them.
    words: Tensor  # [B, N] the topic words
    word_mask: Tensor


class PaddedHeadInputs(HeadInputs):
    """Reads a padded batch `hidden` [B, longest, d_h] with masks, which an export can trace."""

    def __init__(
        self, hidden: Tensor, batch: PaddedBatch, dropout: nn.Dropout, word_table: Tensor
    ) -> None:
        super().__init__(hidden, batch.units, dropout)
        self._batch, self.word_table, self._examples = batch, word_table, batch.units[:, 0]
        self._tokens = hidden[self._examples]  # [U, longest, d_h]

    def before_encoder(self) -> Self:
        words = copy(self)
        words._hidden = functional.embedding(self._batch.tokens, self.word_table)
        words._tokens = words._hidden[self._examples]
        return words

    def sentence_mean(self) -> Tensor:
        lengths = self._batch.token_mask.sum(dim=1)[self._examples]
        return self._pooled(torch.zeros_like(lengths), lengths, "mean")

    def first_token(self) -> Tensor:
        """Return all tokens, [B, longest, d_h], since the file's user finds the words."""
        return self._hidden

    def spans(self) -> Tensor:
        spans: Tensor = self._units[:, 1:]
        return spans

    def states(self) -> UnitStates:
        """Return what the classifier's own output layer reads."""
        batch, examples = self._batch, self._examples
        inside = self._within(self._units[:, 1], self._units[:, 2])
        return UnitStates(self._tokens, inside, batch.words[examples], batch.word_mask[examples])

    def _pooled(self, first: Tensor, after: Tensor, mode: str) -> Tensor:
        mask = self._within(first, after).to(self._tokens.dtype)[..., None]
        if mode == "max":
            return torch.where(mask > 0, self._tokens, -1e9).amax(dim=1) * mask.amax(dim=1)
        return (self._tokens * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)

    def _within(self, first: Tensor, after: Tensor) -> Tensor:
        """Return a mask [U, longest] of the tokens in each span."""
        places = torch.arange(self._hidden.shape[1])
        return (first[:, None] <= places) & (places < after[:, None])
