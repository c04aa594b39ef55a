"""Encodes texts with one unit for each word, so that a model can tag words and never their pieces.

Words are found in the text, and not by the tokenizer. So a span of them maps back to exact
characters, whatever the tokenizer has normalised. Words that share a token become one unit.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding

from absa_fl.arrays import Ints, starts
from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.prose import Prose
from absa_fl.features.encoding import Featurizer
from absa_fl.features.inputs import NO_INPUTS, Head, Inputs


class EncodedWords(NamedTuple):
    """A text that has no token gets one unit at its first position, with no characters."""

    inputs: Inputs
    characters: Ints  # [U, 2] each unit's span in its text, as that was given


def encode_words(featurizer: Featurizer, texts: Sequence[str]) -> EncodedWords:
    if not texts:
        return EncodedWords(NO_INPUTS.with_heads(Head.ASPECT_TAG), NO_INPUTS.spans)
    proses = [*map(Prose.of, texts)]
    texts = [prose.text for prose in proses]
    encodings = featurizer.tokenize(texts)
    lengths = np.array([len(one) for one in encodings])
    first_tokens = starts(lengths)
    spans, characters, owners = _units(texts, encodings, lengths)

    tokens, kept = _joined([one.ids for one in encodings]), np.ones(lengths.sum(), dtype=bool)
    for row in np.flatnonzero(lengths > featurizer.max_length):
        first = first_tokens[row]
        own = spans[owners == row] - first
        kept[first : first + lengths[row]] = _fitted(encodings[row], own, featurizer.max_length)
    places = np.append(0, np.cumsum(kept))  # Where each token comes to stand.
    left = kept[spans[:, 0]]
    owners, characters = owners[left], characters[left]
    spans = places[spans[left]] - places[first_tokens[owners], None]
    for place, prose in enumerate(proses):
        if prose.starts:
            own = characters[slice(*np.searchsorted(owners, [place, place + 1]))]
            own[:] = np.reshape([*map(prose.span_as_given, own.tolist())], (-1, 2))

    empty = np.setdiff1d(np.arange(len(texts)), owners)
    at = np.searchsorted(owners, empty)
    words, word_counts = featurizer.topic_words(texts)
    inputs = Inputs(
        tokens=tokens[kept].astype(np.int32),
        segments=np.zeros(places[-1], dtype=np.int8),
        lengths=(places[first_tokens + lengths] - places[first_tokens]).astype(np.int32),
        spans=np.insert(spans, at, [0, 1], axis=0).astype(np.int32),
        unit_counts=np.bincount(owners, minlength=len(texts)).clip(min=1).astype(np.int32),
        words=words,
        word_counts=word_counts,
    )
    return EncodedWords(inputs.with_heads(Head.ASPECT_TAG), np.insert(characters, at, 0, axis=0))


def _units(
    texts: Sequence[str], encodings: Sequence[Encoding], lengths: Ints
) -> tuple[Ints, Ints, Ints]:
    """Return each unit's tokens among those of all texts, its characters, and its text's index."""
    first_characters = starts(np.array([len(text) for text in texts]))
    token_owners = np.repeat(np.arange(len(texts)), lengths)
    offsets = _spans([one.offsets for one in encodings], first_characters)
    words = _spans([words_and_signs(text) for text in texts], first_characters)
    first_word = np.searchsorted(words[:, 1], offsets[:, 0], "right")
    last_word = np.searchsorted(words[:, 0], offsets[:, 1], "left") - 1

    # Special tokens and spaces belong to no word.
    real = np.flatnonzero((offsets[:, 0] < offsets[:, 1]) & (first_word <= last_word))
    first_word, last_word = first_word[real], np.maximum.accumulate(last_word[real])
    begins = np.flatnonzero(first_word > np.append(-1, last_word)[:-1])
    ends = np.append(begins, len(real))[1:] - 1
    owners = token_owners[real[begins]]
    characters = np.column_stack([words[first_word[begins], 0], words[last_word[ends], 1]])
    tokens = np.column_stack([real[begins], real[ends] + 1])
    return tokens, characters - first_characters[owners, None], owners


def _fitted(encoding: Encoding, units: Ints, max_length: int) -> Ints:
    """Choose the tokens to keep of a text that is too long, as a mask.

    The last pieces of the longest words go first, so a word is lost only if the words alone are
    too many.
    """
    rank = np.where(encoding.special_tokens_mask, -1, len(encoding))
    for first, after in units.tolist():
        rank[first:after] = np.arange(after - first)
    kept = np.zeros(len(encoding), dtype=np.int64)
    kept[np.argsort(rank, kind="stable")[:max_length]] = 1
    return kept


def _spans(by_text: Sequence[Sequence[Span]], first_characters: Ints) -> Ints:
    """Lay the spans of all texts end to end, counted from the first text's start."""
    flat = _joined([*chain.from_iterable(by_text)]).reshape(-1, 2)
    return flat + np.repeat(first_characters, [len(spans) for spans in by_text])[:, None]


def _joined(rows: Sequence[Sequence[int]]) -> Ints:
    return np.fromiter(chain.from_iterable(rows), dtype=np.int64)
