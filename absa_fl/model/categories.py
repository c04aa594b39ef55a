"""The head that files an opinion under a category, which it knows only by its words."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from absa_fl.core.arrays import Ints, starts
from absa_fl.model.backends.base import indices
from absa_fl.model.heads import HeadInputs, HeadModule, PackedHeadInputs
from absa_fl.tasks.heads import Head

_SHARPNESS, _OFFSET = 12.0, -4.0


class CategoryModule(HeadModule):
    def __init__(self, head: Head, hidden_size: int) -> None:
        super().__init__(head, hidden_size)
        self.opinion = self.layers["category_opinion"] = nn.Linear(3 * hidden_size, hidden_size)
        self.name = self.layers["category_name"] = nn.Linear(hidden_size, hidden_size)

    def opinion_vectors(self, units: HeadInputs) -> Tensor:
        parts = [units.mean(), units.partner_mean(), units.sentence_mean()]
        return functional.normalize(sum(parts) + self.opinion(torch.cat(parts, dim=1)))

    def name_vectors(self, word_table: Tensor, tokens: Ints, lengths: Ints) -> Tensor:
        device = word_table.device
        mean = functional.embedding_bag(
            indices(tokens, device), word_table, indices(starts(lengths), device)
        )
        mean = functional.normalize(mean)
        return functional.normalize(mean + self.name(mean))

    def list_vectors(self, wordings, examples) -> Tensor:
        return functional.normalize(
            torch.stack(
                [
                    functional.normalize(names.mean(dim=0), dim=0)
                    + shown.sum(dim=0) / max(len(shown), 1)
                    for names, shown in zip(wordings, examples, strict=True)
                ]
            )
        )

    def scores(self, opinions: HeadInputs, names: Tensor) -> Tensor:
        return _SHARPNESS * self.opinion_vectors(opinions) @ names.T + _OFFSET

    def own_list_scores(self, opinions: PackedHeadInputs) -> Tensor:
        inputs, examples = opinions.inputs, opinions.examples
        names = self.name_vectors(opinions.word_table, inputs.name_tokens, inputs.name_lengths)
        rows = np.repeat(np.arange(len(examples)), inputs.name_counts[examples])
        places = rows * len(names) + inputs.names_of(examples)
        return self.scores(opinions, names).flatten()[indices(places, names.device)]

    def logits(self, units: HeadInputs) -> Tensor:
        examples = units.examples
        within = np.arange(len(examples)) - np.searchsorted(examples, examples)
        firsts = np.flatnonzero(within % units.inputs.name_counts[examples] == 0)
        return functional.pad(self.own_list_scores(units.take(firsts))[:, None], (1, 0))
