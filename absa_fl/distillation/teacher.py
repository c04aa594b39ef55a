"""Asks the teacher about sentences in which nobody has marked an aspect.

A model that reads the text alone gives a polarity for every word in one pass. So each word that
could be an aspect counts as one, and a sentence teaches as much as several labelled examples.
"""

import random
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import softmax

from absa_fl.core.arrays import Floats, Ints, starts
from absa_fl.core.versioned import TensorFormat
from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.document import Mention
from absa_fl.distillation.sentences import could_be_aspect
from absa_fl.inference.predictor import require_finite
from absa_fl.model.bundle import ModelBundle
from absa_fl.tasks.encoding import Featurizer, encode_words
from absa_fl.tasks.found import likely_spans
from absa_fl.tasks.inputs import HeadNumber, Inputs

_FORMAT = TensorFormat("teacher's answers", 1, "Remove it, and the teacher is asked again.")

_LEAST_CONFIDENCE = 0.1  # Of a span that is asked about. The student may find a doubtful one too.
_DETERMINERS = frozenset("a an the my our your his her its their this these".split())


@dataclass(frozen=True)
class Answers:
    """The teacher's logits for U units of some sentences. A polarity's are calibrated.

    A unit is a row of six numbers: its sentence, its head, the start and end of its span, and
    those of a link's opinion, or else two zeros. Spans count characters, so they suit any
    student's tokenizer.
    """

    units: Ints  # [U, 6]
    logits: Floats  # [U, C]

    def save(self, file: Path) -> None:
        _FORMAT.write(file, {}, vars(self))

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(**_FORMAT.read(file).arrays)


class Teacher:
    """A trained model, of either task."""

    def __init__(self, bundle: ModelBundle) -> None:
        self._bundle, self._featurizer = bundle, bundle.featurizer()

    def answer(self, sentences: Sequence[str]) -> Answers:
        """Return a polarity for each possible aspect, and tags and links if it finds aspects."""
        if self._bundle.aspect_segment and not self._bundle.extraction:
            return self._about_one_word_each(sentences)
        words = [(i, *span) for i, text in enumerate(sentences) for span in words_and_signs(text)]
        table = np.array(words)
        content = table[[could_be_aspect(sentences[i][start:end]) for i, start, end in words]]
        units = [units_of(HeadNumber.POLARITY, content[:, 0], content[:, 1:])]
        if not (extraction := self._bundle.extraction):
            return self._ask(sentences, units)
        heads = [HeadNumber.ASPECT_TAG] + [HeadNumber.OPINION_TAG] * extraction.opinions
        units += [units_of(head, table[:, 0], table[:, 1:]) for head in heads]
        tagged = self._ask(sentences, units)
        if not extraction.opinions:
            return tagged
        links = self._ask(sentences, [_links(tagged)])
        return Answers(
            np.vstack([tagged.units, links.units]), np.vstack([tagged.logits, links.logits])
        )

    def _ask(self, sentences: Sequence[str], parts: list[Ints]) -> Answers:
        units = np.concatenate(parts)
        inputs, rows = encode_units(self._featurizer, sentences, units)
        return self._calibrated(Answers(units[rows], self._bundle.classifier.infer(inputs).logits))

    def _about_one_word_each(self, sentences: Sequence[str]) -> Answers:
        """Ask about one word a sentence, since with an aspect segment each word takes a pass."""
        spans = [*map(_likely_aspect, sentences)]
        mentions = [
            Mention(text, text[start:end], start)
            for text, (start, end) in zip(sentences, spans, strict=True)
        ]
        logits, _ = self._bundle.classifier.infer(self._featurizer.encode(mentions))
        units = units_of(HeadNumber.POLARITY, np.arange(len(sentences)), np.array(spans))
        return self._calibrated(Answers(units, logits))

    def _calibrated(self, answers: Answers) -> Answers:
        require_finite(answers.logits)
        is_polarity = answers.units[:, 1:2] == HeadNumber.POLARITY
        divisors = np.where(is_polarity, self._bundle.temperature, 1)
        return Answers(answers.units, (answers.logits / divisors).astype(np.float32))


def encode_units(
    featurizer: Featurizer, sentences: Sequence[str], units: Ints
) -> tuple[Inputs, Ints]:
    """Encode each sentence once, with all its `units`, and return each encoded unit's row there.

    A unit that has no token is left out, and so is a sentence without any unit.
    """
    inputs, characters = encode_words(featurizer, sentences)
    offsets = starts(np.array([len(sentence) for sentence in sentences]))
    word_starts, word_ends = (characters + inputs.per_unit(offsets)[:, None]).T

    def in_tokens(spans: Ints) -> tuple[Ints, Ints]:
        start, end = (spans + offsets[units[:, 0], None]).T
        first, last = np.searchsorted(word_ends, start, "right"), word_starts.searchsorted(end) - 1
        tokens = inputs.spans[first.clip(max=inputs.units - 1), 0], inputs.spans[last, 1]
        return np.column_stack(tokens), first <= last

    spans, has_span = in_tokens(units[:, 2:4])
    partners, has_partner = in_tokens(units[:, 4:])
    is_link = units[:, 1] == HeadNumber.LINK
    rows = np.flatnonzero(has_span & (has_partner | ~is_link))
    rows = rows[np.argsort(units[rows, 0], kind="stable")]
    counts = np.bincount(units[rows, 0], minlength=len(sentences))
    encoded = replace(
        inputs,
        spans=spans[rows],
        unit_counts=counts,
        heads=units[rows, 1].astype(np.int8),
        partners=(partners * is_link[:, None])[rows],
    )
    return encoded.take(np.flatnonzero(counts)), rows


def units_of(head: HeadNumber, sentences: Ints, spans: Ints, opinions: Ints | None = None) -> Ints:
    """Return the units [U, 6] of one head, from their `sentences` [U] and their spans [U, 2]."""
    partners = np.zeros_like(spans) if opinions is None else opinions
    return np.column_stack([sentences, np.full(len(spans), head), spans, partners]).astype(np.int32)


def _likely_aspect(sentence: str) -> Span:
    """Draw a word that could be an aspect, and if possible one after "the", "my" or the like."""
    spans = words_and_signs(sentence)
    words = [sentence[start:end].lower() for start, end in spans]
    possible = [place for place, word in enumerate(words) if could_be_aspect(word)]
    likely = [place for place in possible if place and words[place - 1] in _DETERMINERS]
    generator = random.Random(zlib.crc32(sentence.encode()))
    return spans[generator.choice(likely or possible or [0])]


def _links(tagged: Answers) -> Ints:
    """Return a unit for each pair of a likely aspect and a likely opinion in one sentence."""
    aspects = _spans(tagged, HeadNumber.ASPECT_TAG)
    opinions = _spans(tagged, HeadNumber.OPINION_TAG)
    of_aspect, of_opinion = np.nonzero(aspects[:, :1] == opinions[:, 0])
    pairs = aspects[of_aspect]
    return units_of(HeadNumber.LINK, pairs[:, 0], pairs[:, 1:], opinions[of_opinion, 1:])


def _spans(tagged: Answers, head: HeadNumber) -> Ints:
    """Return the sentence, the start and the end of each span that this head's tags make likely."""
    of_head = tagged.units[:, 1] == head
    words, tags = tagged.units[of_head], softmax(tagged.logits[of_head], axis=1)
    first, last, _ = likely_spans(tags, words[:, 0], _LEAST_CONFIDENCE)
    return np.column_stack([words[first, 0], words[first, 2], words[last, 3]])
