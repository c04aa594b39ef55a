"""The head that files an opinion under a category, which it knows only by its words."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from absa_fl.core.arrays import Ints, starts
from absa_fl.model.backends.base import indices
from absa_fl.model.heads import HeadInputs, HeadModule, PackedHeadInputs
from absa_fl.tasks.categories import category_logits
from absa_fl.tasks.heads import Head

_ASPECT_SHARE, _WORDS_SHARE, _SENTENCE_SHARE = 0.4, 0.2, 0.5  # In the literal similarity.


class CategoryModule(HeadModule):
    """Scores an opinion against a name, as the sum of a learnt and a literal similarity.

    An opinion is the means `a`, `o` and `s` of its aspect, its words and its sentence. A name is
    the mean `n` of its tokens' rows in the encoder's word table, which costs next to nothing:

        learnt  = cos(a + o + s + W_1 [a, o, s], n + W_2 n)
        literal = a weighted sum of the cosines of n with a, o and s, taken from the word table too

    The literal part serves words that no list in training had. No weight belongs to one category,
    so the model has the same shape at every site.
    """

    def __init__(self, head: Head, hidden_size: int) -> None:
        super().__init__(head, hidden_size)
        self.opinion = self.layers["category_opinion"] = nn.Linear(3 * hidden_size, hidden_size)
        self.name = self.layers["category_name"] = nn.Linear(hidden_size, hidden_size)

    def logits(self, units: HeadInputs) -> Tensor:
        """Return the logits of no and yes. Each opinion has a unit for every name in its list."""
        assert isinstance(units, PackedHeadInputs)
        firsts = units.inputs.first_name_units(units.examples)
        return functional.pad(self.own_list_scores(units.take(firsts))[:, None], (1, 0))

    def scores(self, opinions: HeadInputs, names: Tensor) -> Tensor:
        """Return the logits [U, K] that each opinion belongs under each of the `names`."""
        return category_logits(self.opinion_vectors(opinions), names)

    def own_list_scores(self, opinions: PackedHeadInputs) -> Tensor:
        """Return each opinion's logits for the list of its own example, laid end to end."""
        inputs, examples = opinions.inputs, opinions.examples
        assert inputs.name_tokens is not None
        assert inputs.name_lengths is not None
        names = self.name_vectors(opinions.word_table, inputs.name_tokens, inputs.name_lengths)
        places = inputs.own_name_cells(examples)
        return self.scores(opinions, names).flatten()[indices(places, names.device)]

    def opinion_vectors(self, units: HeadInputs) -> Tensor:
        """Return the learnt and the literal part of each opinion, side by side."""
        aspect, words, sentence = parts = _means(units)
        learnt = aspect + words + sentence + self.opinion(torch.cat(parts, dim=1))
        aspect, words, sentence = map(functional.normalize, _means(units.before_encoder()))
        aspect = aspect * (units.spans()[:, :1] > 0)  # The first token stands for a missing one.
        literal = _ASPECT_SHARE * aspect + _WORDS_SHARE * words + _SENTENCE_SHARE * sentence
        return torch.cat([functional.normalize(learnt), literal], dim=1)

    def name_vectors(self, word_table: Tensor, tokens: Ints, lengths: Ints) -> Tensor:
        """Return the same two parts for names with these `tokens`, which are laid end to end."""
        rows, firsts = (indices(array, word_table.device) for array in (tokens, starts(lengths)))
        return self.vectors_of_means(functional.embedding_bag(rows, word_table, firsts))

    def vectors_of_means(self, means: Tensor) -> Tensor:
        """Do the same, given the mean of each name's rows in the word table."""
        mean = functional.normalize(means)
        return torch.cat([functional.normalize(mean + self.name(mean)), mean], dim=1)


def _means(units: HeadInputs) -> tuple[Tensor, Tensor, Tensor]:
    return units.mean(), units.partner_mean(), units.sentence_mean()
