"""Canaries: invented examples, each of which is planted in a node's data on the toss of a coin."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from tokenizers import Tokenizer

from absa_fl.data.document import POLARITIES, Document, Opinion

_WORDS = 8


class Canary(NamedTuple):
    """A few unrelated words with a random label, which only training on them could explain."""

    text: str  # Its first word is its aspect.
    label: int
    planted: bool

    def document(self) -> Document:
        return Document(self.text, (Opinion(self.label, (0, len(self.text.split()[0]))),))


def make_canaries(count: int, tokenizer: Tokenizer, seed: int) -> list[Canary]:
    """Make canaries from the vocabulary's rarer half, with no word twice if it has enough."""
    ids = range(tokenizer.get_vocab_size() // 2, tokenizer.get_vocab_size())
    tokens = (text.strip() for text in tokenizer.decode_batch([[id_] for id_ in ids]))
    words, chance = sorted({word for word in tokens if word.isalpha()}), random.Random(seed)
    words = words or ["canary"]
    drawn: list[str] = []
    while len(drawn) < count * _WORDS:
        drawn += chance.sample(words, len(words))
    texts = (" ".join(drawn[at * _WORDS : (at + 1) * _WORDS]) for at in range(count))
    return [
        Canary(text, chance.randrange(len(POLARITIES)), chance.random() < 0.5) for text in texts
    ]


def planted_on(node: int, nodes: int, canaries: Sequence[Canary]) -> list[Canary]:
    """Return the canaries that one `node`, of so many `nodes`, trains on."""
    return [canary for canary in canaries[node::nodes] if canary.planted]
