"""Turns text into `Inputs`, for nodes and prediction alike. This is no encryption: ids decode."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np
from pydantic import ConfigDict, with_config
from tokenizers import Encoding, Tokenizer

from absa_fl.arrays import Ints
from absa_fl.config.choices import MaxLength
from absa_fl.data.document import Mention
from absa_fl.data.prose import Prose
from absa_fl.features.inputs import Inputs
from topic_model.words import split_words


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
                (one.text, one.aspect) if with_aspect or one.start is None else _spaced(one.text)
                for one in mentions
            ]
        )
        tokens, segments, spans = [], [], []
        for mention, pair in zip(mentions, pairs, strict=True):
            ids, types = pair.ids, pair.type_ids
            if len(ids) > self.max_length or not (span := _plain_span(mention, pair)):
                kept, span = _fit(mention, pair, self.max_length)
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
    given = mention.start or 0, (mention.start or 0) + len(mention.aspect)
    start, end = prose.span_of(given)
    if mention.start is None or not prose.text[start:end].strip():
        return Mention(prose.text, mention.aspect, None)
    return Mention(prose.text, prose.text[start:end], start)


def _spaced(text: str) -> str:
    """Turn line breaks and tabs into spaces, as some tokenizers have other tokens after them."""
    return text if text.isprintable() else re.sub(r"\s", " ", text)


def _plain_span(mention: Mention, pair: Encoding) -> tuple[int, int] | None:
    """Return the span that `_fit` would, but faster, if the aspect begins and ends in a token."""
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


def _fit(mention: Mention, pair: Encoding, max_length: int) -> tuple[list[int], tuple[int, int]]:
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


def _joined(rows: Sequence[Sequence[int]]) -> Ints:
    return np.fromiter(chain.from_iterable(rows), dtype=np.int32)
