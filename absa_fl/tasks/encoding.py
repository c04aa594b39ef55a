"""Turns text into `Inputs`, for nodes and prediction alike. This is no encryption: ids decode.

`Featurizer.encode` gives each example one unit, its aspect. `encode_words` gives it one for each
word, so that a model can tag words and never their pieces.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from pydantic import ConfigDict, with_config
from tokenizers import Encoding, Tokenizer

from absa_fl.config.settings import MaxLength
from absa_fl.core.arrays import Ints, starts
from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.categories import category_key
from absa_fl.data.document import Mention
from absa_fl.data.prose import Prose
from absa_fl.tasks.inputs import NO_INPUTS, HeadNumber, Inputs
from topic_model.corpus import split_words

NAME_TOKENS = 64  # So many are read of a category's name with its description.


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Featurizer:
    """A tokenizer and a topic vocabulary. The server sends it, so a node needs no model hub."""

    tokenizer_json: str
    topic_vocab: list[str]
    max_length: MaxLength
    unknown_token: int | None = None
    aspect_segment: bool = True

    def encode(self, mentions: Sequence[Mention], with_aspect: bool = True) -> Inputs:
        """Encode each text and its aspect as a sentence pair, with the aspect as its one unit.

        Without `with_aspect` or `aspect_segment`, a text that holds its aspect is encoded alone, as
        by `tokenize`.
        """
        with_aspect &= self.aspect_segment
        mentions = [*map(_in_prose, mentions)]
        pairs = self.tokenizer.encode_batch(
            [
                (mention.text, mention.aspect)
                if with_aspect or mention.start is None
                else _spaced(mention.text)
                for mention in mentions
            ]
        )
        tokens, segments, spans = [], [], []
        for mention, pair in zip(mentions, pairs, strict=True):
            ids, types = pair.ids, pair.type_ids
            if len(ids) > self.max_length or not (span := _plain_span(mention, pair)):
                kept, span = _cut_pair(mention, pair, self.max_length)
                ids, types = [ids[place] for place in kept], [types[place] for place in kept]
            tokens.append(ids)
            segments.append(types)
            spans.append(span)
        words, word_counts = self.topic_words([mention.text for mention in mentions])
        return Inputs(
            tokens=_joined(tokens),
            segments=_joined(segments).astype(np.int8),
            lengths=np.array([len(row) for row in tokens], dtype=np.int32),
            spans=_joined(spans).reshape(-1, 2),
            unit_counts=np.ones(len(mentions), dtype=np.int32),
            words=words,
            word_counts=word_counts,
        )

    def tokenize(self, texts: Sequence[str]) -> list[Encoding]:
        """Tokenize each text alone, whatever its length."""
        encodings: list[Encoding] = self.tokenizer.encode_batch([*map(_spaced, texts)])
        return encodings

    def category_names(self, names: Sequence[str]) -> tuple[Ints, Ints]:
        """Return the names' tokens, laid end to end, and their number in each name."""
        distinct = [*dict.fromkeys(names)]
        # After a space, a word has the token that it has within a sentence.
        spaced = [f" {category_key(name)}" for name in distinct]
        encodings = self.tokenizer.encode_batch(spaced, add_special_tokens=False)
        by_name = {name: e.ids[:NAME_TOKENS] for name, e in zip(distinct, encodings, strict=True)}
        tokens = [by_name[name] for name in names]
        return _joined(tokens), np.array([len(row) for row in tokens], dtype=np.int32)

    def topic_words(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        """Return the texts' topic words, laid end to end, and their number in each text."""
        rows = self._word_ids
        by_text = {
            text: [rows[word] for word in split_words(text) if word in rows] for text in set(texts)
        }
        words = [by_text[text] for text in texts]
        return _joined(words), np.array([len(row) for row in words], dtype=np.int32)

    @cached_property
    def vocabulary_digest(self) -> str:
        """Identify the tokens and their ids, however a library's version lays out its JSON."""
        vocabulary = sorted(self.tokenizer.get_vocab().items())
        return hashlib.sha256(json.dumps(vocabulary).encode()).hexdigest()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return _parsed_tokenizer(self.tokenizer_json)

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.topic_vocab)}


class EncodedWords(NamedTuple):
    """A text that has no token gets one unit at its first position, with no characters."""

    inputs: Inputs
    characters: Ints  # [U, 2] each unit's span in its text, as that was given

    def in_tokens(self, examples: Ints, spans: Ints) -> Ints:
        """Return the tokens of the words that each of these `spans` of characters touches.

        A span that touches none gives (0, 0).
        """
        room = max(self.characters.max(initial=0), spans.max(initial=0)) + 1
        owners = self.inputs.per_unit(np.arange(len(self.inputs)))
        words, spans = self.characters + room * owners[:, None], spans + room * examples[:, None]
        first = np.searchsorted(words[:, 1], spans[:, 0], "right")
        last = np.searchsorted(words[:, 0], spans[:, 1]) - 1
        tokens = self.inputs.spans
        edges = np.column_stack([tokens[np.minimum(first, last), 0], tokens[last, 1]])
        return np.where((first <= last)[:, None], edges, 0)


def encode_words(featurizer: Featurizer, texts: Sequence[str]) -> EncodedWords:
    """Encode each text alone, with one unit for each word. Words that share a token become one.

    Words are found in the text, and not by the tokenizer. So a span of them maps back to exact
    characters, whatever the tokenizer has normalised.
    """
    if not texts:
        return EncodedWords(NO_INPUTS.with_heads(HeadNumber.ASPECT_TAG), NO_INPUTS.spans)
    proses = [*map(Prose.of, texts)]
    texts = [prose.text for prose in proses]
    encodings = featurizer.tokenize(texts)
    lengths = np.array([len(encoding) for encoding in encodings])
    first_tokens = starts(lengths)
    spans, characters, owners = _word_units(texts, encodings, lengths)

    tokens = _joined([encoding.ids for encoding in encodings])
    kept = np.ones(len(tokens), dtype=bool)
    for row in np.flatnonzero(lengths > featurizer.max_length):
        first = first_tokens[row]
        units = spans[owners == row] - first
        kept[first : first + lengths[row]] = _kept_tokens(
            encodings[row], units, featurizer.max_length
        )
    places = np.append(0, np.cumsum(kept))  # Where each token comes to stand.
    left = kept[spans[:, 0]]
    owners, characters = owners[left], characters[left]
    spans = places[spans[left]] - places[first_tokens[owners], None]
    for place, prose in enumerate(proses):
        if prose.starts:
            of_text = characters[slice(*np.searchsorted(owners, [place, place + 1]))]
            of_text[:] = np.reshape([*map(prose.span_as_given, of_text.tolist())], (-1, 2))

    empty = np.setdiff1d(np.arange(len(texts)), owners)
    at = np.searchsorted(owners, empty)
    words, word_counts = featurizer.topic_words(texts)
    inputs = Inputs(
        tokens=tokens[kept],
        segments=np.zeros(places[-1], dtype=np.int8),
        lengths=(places[first_tokens + lengths] - places[first_tokens]).astype(np.int32),
        spans=np.insert(spans, at, [0, 1], axis=0).astype(np.int32),
        unit_counts=np.bincount(owners, minlength=len(texts)).clip(min=1).astype(np.int32),
        words=words,
        word_counts=word_counts,
    )
    return EncodedWords(
        inputs.with_heads(HeadNumber.ASPECT_TAG), np.insert(characters, at, 0, axis=0)
    )


@lru_cache(maxsize=1)  # Each simulated node is sent the same one.
def _parsed_tokenizer(tokenizer_json: str) -> Tokenizer:
    tokenizer: Tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "[SEP]" in a review is text.
    return tokenizer


def _in_prose(mention: Mention) -> Mention:
    """Return the mention without its text's markup. An aspect inside the markup is then absent."""
    if (prose := Prose.of(mention.text)).starts is None:
        return mention
    in_markup = mention.start or 0, (mention.start or 0) + len(mention.aspect)
    start, end = prose.span_of(in_markup)
    if mention.start is None or not prose.text[start:end].strip():
        return Mention(prose.text, mention.aspect, None)
    return Mention(prose.text, prose.text[start:end], start)


def _spaced(text: str) -> str:
    """Turn line breaks and tabs into spaces, as some tokenizers have other tokens after them."""
    return text if text.isprintable() else re.sub(r"\s", " ", text)


def _plain_span(mention: Mention, pair: Encoding) -> Span | None:
    """Return the span of `_cut_pair`, but faster, if the aspect begins and ends in a token."""
    if mention.start is None or not mention.aspect:
        return None
    end = mention.start + len(mention.aspect)
    first, last = pair.char_to_token(mention.start, 0), pair.char_to_token(end - 1, 0)
    if first is None or last is None:
        return None
    # One character can be several tokens.
    while (following := pair.token_to_chars(last + 1)) and following[0] < end:
        if pair.token_to_sequence(last + 1) != 0:
            break
        last += 1
    return first, last + 1


def _cut_pair(mention: Mention, pair: Encoding, max_length: int) -> tuple[list[int], Span]:
    """Return the positions of `pair` to keep, and the aspect's span among them.

    A long sentence keeps a window around the aspect. An aspect that is not in the sentence takes
    its span from the second segment, and one without any token takes the first position.
    """
    special, sentence, second = (
        [position for position, owner in enumerate(pair.sequence_ids) if owner == segment]
        for segment in (None, 0, 1)
    )
    aspect = []
    if mention.start is not None:
        offsets, end = pair.offsets, mention.start + len(mention.aspect)
        aspect = [i for i in sentence if offsets[i][0] < end and offsets[i][1] > mention.start]
        aspect = [*range(aspect[0], aspect[-1] + 1)] if aspect else []  # Spaces may have no width.

    room = max_length - len(special)
    if len(sentence) + len(second) > room:
        second = second[: room // 2]
        room -= len(second)
        aspect = aspect[:room]
        centred = aspect[0] - sentence[0] - (room - len(aspect)) // 2 if aspect else 0
        first = max(0, min(centred, len(sentence) - room))
        sentence = sentence[first : first + room]

    kept = sorted(special + sentence + second)
    aspect = aspect or second or kept[:1]
    return kept, (kept.index(aspect[0]), kept.index(aspect[-1]) + 1)


def _word_units(
    texts: Sequence[str], encodings: Sequence[Encoding], lengths: Ints
) -> tuple[Ints, Ints, Ints]:
    """Return each unit's tokens among those of all texts, its characters, and its text's index."""
    first_characters = starts(np.array([len(text) for text in texts]))
    token_owners = np.repeat(np.arange(len(texts)), lengths)
    offsets = _joined_spans([encoding.offsets for encoding in encodings], first_characters)
    words = _joined_spans([words_and_signs(text) for text in texts], first_characters)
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


def _kept_tokens(encoding: Encoding, units: Ints, max_length: int) -> Ints:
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


def _joined_spans(by_text: Sequence[Sequence[Span]], first_characters: Ints) -> Ints:
    """Lay the spans of all texts end to end, counted from the first text's start."""
    flat = _joined([*chain.from_iterable(by_text)]).reshape(-1, 2)
    return flat + np.repeat(first_characters, [len(spans) for spans in by_text])[:, None]


def _joined(rows: Sequence[Sequence[int]]) -> Ints:
    return np.fromiter(chain.from_iterable(rows), dtype=np.int32)
