"""Finds the aspects of each of a user's reviews, in order, a chunk at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import regex
from scipy.special import softmax

from absa_fl.config.manifest import check_finds_aspects, check_threshold
from absa_fl.core.arrays import Ints, starts
from absa_fl.data.aspects import Span, words
from absa_fl.data.prose import SYMBOL
from absa_fl.data.rows import Row
from absa_fl.data.sentences import WINDOW_WORDS, windows
from absa_fl.inference.predictor import (
    MORE_MEMORY,
    answer_in_chunks,
    require_finite,
    under_its_heading,
)
from absa_fl.inference.results import ExtractedText, FoundAspect
from absa_fl.model.backends.base import out_of_memory_advice
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.extractor import AspectExtractor
from absa_fl.tasks.encoding import EncodedWords, encode_words
from absa_fl.tasks.found import Found

_NO_WORD = regex.compile(rf"(?:(?={SYMBOL})\X|\s)*")  # An emoji is no aspect.
# On dev data, a lower threshold for so few words gains such sentences 3 points of pair F1.
_FEW_WORDS, _FEW_WORDS_FACTOR = 3, 0.3


class AspectFinder:
    """A model that is ready to find aspects.

    `threshold` is the least confidence of an aspect. None takes the one that dev data chose.
    """

    def __init__(self, bundle: ModelBundle, threshold: float | None = None) -> None:
        learnt = check_finds_aspects(bundle.extraction)
        assert isinstance(bundle.classifier, AspectExtractor)
        self.threshold = check_threshold(threshold) or learnt.threshold
        self._has_default_threshold = threshold is None
        self._why_unreadable = bundle.readability().fault
        self._model, self._temperature = bundle.classifier, bundle.temperature
        self._featurizer, self._gives_opinions = bundle.featurizer(), learnt.opinions
        # With one token for each word and the special ones, a window always fits.
        (special,) = self._featurizer.tokenize([""])
        self._window_words = min(WINDOW_WORDS, bundle.max_length - len(special))

    def extract(self, reviews: Iterable[Row]) -> Iterator[ExtractedText]:
        """Yield a result for each review. One that cannot be read keeps its place."""
        return answer_in_chunks(
            reviews, self._question, self._answer, lambda row, why: ExtractedText(row, skipped=why)
        )

    def _question(self, review: Row) -> Row | str:
        """Return the review itself, or the reason to skip it."""
        return review.unusable(needs_aspect=False) or self._why_unreadable(review.text) or review

    def _answer(self, reviews: list[Row]) -> Iterator[ExtractedText]:
        """Read each sentence by itself, and give each review its aspects from left to right."""
        parts = [
            (index, window)
            for index, review in enumerate(reviews)
            for window in windows(review.text, self._window_words)
        ]
        texts = [reviews[index].text[slice(*window.span)] for index, window in parts]
        floors = [self._least_confidence(text) for text in texts]
        encoded = encode_words(self._featurizer, texts)
        with out_of_memory_advice(MORE_MEMORY):
            floor = min(floors, default=self.threshold)
            (logits, _), found = self._model.assess(encoded.inputs, floor=floor)
        require_finite(logits)

        by_text: list[list[FoundAspect]] = [[] for _ in reviews]
        offsets = np.array([window.span[0] for _, window in parts], dtype=np.int64)
        for part, aspect in self._in_characters(found, encoded, offsets):
            index, window = parts[part]
            review = reviews[index]
            # Windows overlap, and an aspect counts in the one that owns its start.
            starts_here = window.own[0] <= aspect.span[0] < window.own[1]
            has_a_word = not _NO_WORD.fullmatch(review.text, *aspect.span)
            if starts_here and has_a_word and aspect.confidence >= floors[part]:
                decision = under_its_heading(aspect.decision, review, aspect.span, window.span)
                by_text[index].append(replace(aspect, decision=decision, sentence=window.span))
        return map(ExtractedText, reviews, map(_without_overlaps, by_text))

    def _least_confidence(self, text: str) -> float:
        """Ask less of a few words, such as "Comfortable bed", of which a model is too unsure."""
        if self._has_default_threshold and len(words(text)) <= _FEW_WORDS:
            return self.threshold * _FEW_WORDS_FACTOR
        return self.threshold

    def _in_characters(
        self, found: Found, encoded: EncodedWords, offsets: Ints
    ) -> Iterator[tuple[int, FoundAspect]]:
        """Yield each aspect with its window. `offsets` are the windows' starts in their texts."""
        inputs = encoded.inputs
        first_tokens = starts(inputs.lengths)
        word_tokens = inputs.spans + inputs.per_unit(first_tokens)[:, None]

        def characters(examples: Ints, tokens: Ints) -> list[Span]:
            first, after = (tokens + first_tokens[examples, None]).T
            start = encoded.characters[np.searchsorted(word_tokens[:, 0], first), 0]
            end = encoded.characters[np.searchsorted(word_tokens[:, 1], after), 1]
            shift = offsets[examples]
            return list(zip((start + shift).tolist(), (end + shift).tolist(), strict=True))

        examples, owners = found.aspects[:, 0], found.opinions[:, 0]
        opinions: list[list[Span]] = [[] for _ in examples]
        if self._gives_opinions:
            spans = characters(examples[owners], found.opinions[:, 1:])
            for owner, span in sorted(zip(owners.tolist(), spans, strict=True)):
                opinions[owner].append(span)
        decisions = self._model.task.decode(softmax(found.polarity_logits / self._temperature, 1))
        spans, confidences = characters(examples, found.aspects[:, 1:]), found.confidences.tolist()
        aspects = map(FoundAspect, spans, confidences, decisions, opinions)
        return zip(examples.tolist(), aspects, strict=True)


def _without_overlaps(aspects: list[FoundAspect]) -> list[FoundAspect]:
    """Sort the aspects. Those of two windows can overlap at an edge, and the likelier one stays."""
    kept: list[FoundAspect] = []
    for aspect in sorted(aspects, key=lambda aspect: aspect.span):
        if not kept or kept[-1].span[1] <= aspect.span[0]:
            kept.append(aspect)
        elif aspect.confidence > kept[-1].confidence:
            kept[-1] = aspect
    return kept
