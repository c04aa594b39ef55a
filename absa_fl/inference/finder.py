"""Finds the aspects of each of a user's reviews, in order, a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import regex
from scipy.special import softmax

from absa_fl.config.manifest import check_finds_aspects, check_threshold
from absa_fl.core.arrays import Ints, starts
from absa_fl.data.aspects import Span, words
from absa_fl.data.prose import SYMBOL
from absa_fl.data.reviews import Review
from absa_fl.data.rows import Row
from absa_fl.data.sentences import WINDOW_WORDS, windows
from absa_fl.inference.predictor import MORE_MEMORY, chunks, require_finite, under_its_heading
from absa_fl.inference.results import ExtractedText, FoundAspect
from absa_fl.model.backends.base import out_of_memory_advice
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.extractor import AspectExtractor
from absa_fl.tasks.encoding import EncodedWords, encode_words
from absa_fl.tasks.found import Found

_CHUNK_TEXTS = 1024
_NO_WORD = regex.compile(rf"(?:(?={SYMBOL})\X|\s)*")  # An emoji is no aspect.
_BARE_WORDS, _BARE_SHARE = 3, 0.3  # On dev data, that gains such sentences 3 points of pair F1.


class AspectFinder:
    """`threshold` is the least confidence of an aspect. None takes the one that dev data chose."""

    def __init__(self, bundle: ModelBundle, threshold: float | None = None) -> None:
        learnt = check_finds_aspects(bundle.extraction)
        assert isinstance(bundle.classifier, AspectExtractor)
        self.threshold = check_threshold(threshold) or learnt.threshold
        self._is_default, self._fault = threshold is None, bundle.readability().fault
        self._model, self._temperature = bundle.classifier, bundle.temperature
        self._featurizer, self._gives_opinions = bundle.featurizer(), learnt.opinions
        # With one token for each word and the special ones, a window always fits.
        (special,) = self._featurizer.tokenize([""])
        self._window_words = min(WINDOW_WORDS, bundle.max_length - len(special))

    def extract(self, reviews: Iterable[Review]) -> Iterator[ExtractedText]:
        """Yield a result for each review. One that cannot be read keeps its place."""
        for chunk in chunks(reviews, _CHUNK_TEXTS, lambda review: len(review.row.text)):
            rows = [review.row for review in chunk]
            reasons = [row.unusable(needs_aspect=False) or self._fault(row.text) for row in rows]
            usable = [Row(0) if why else row for row, why in zip(rows, reasons, strict=True)]
            yield from map(ExtractedText, chunk, self._find(usable), reasons)

    def _find(self, rows: Sequence[Row]) -> list[list[FoundAspect]]:
        """Return each text's aspects from left to right."""
        parts = [
            (index, window)
            for index, row in enumerate(rows)
            for window in windows(row.text, self._window_words)
        ]
        floors = [self._least_confidence(rows[index], window.span) for index, window in parts]
        encoded = encode_words(self._featurizer, [rows[i].text[slice(*w.span)] for i, w in parts])
        with out_of_memory_advice(MORE_MEMORY):
            floor = min(floors, default=self.threshold)
            (logits, _), found = self._model.assess(encoded.inputs, floor=floor)
        require_finite(logits)

        by_text: list[list[FoundAspect]] = [[] for _ in rows]
        offsets = np.array([window.span[0] for _, window in parts], dtype=np.int64)
        for part, aspect in self._in_characters(found, encoded, offsets):
            index, window = parts[part]
            row = rows[index]
            is_own = window.own[0] <= aspect.span[0] < window.own[1]
            has_a_word = not _NO_WORD.fullmatch(row.text, *aspect.span)
            if is_own and has_a_word and aspect.confidence >= floors[part]:
                decision = under_its_heading(aspect.decision, row, aspect.span, window.span)
                by_text[index].append(replace(aspect, decision=decision, sentence=window.span))
        return list(map(_without_overlaps, by_text))

    def _least_confidence(self, row: Row, window: Span) -> float:
        """Ask less of a few words, such as "Comfortable bed", of which a model is too unsure."""
        lowered = self._is_default and len(words(row.text[slice(*window)])) <= _BARE_WORDS
        return self.threshold * _BARE_SHARE if lowered else self.threshold

    def _in_characters(
        self, found: Found, encoded: EncodedWords, offsets: Ints
    ) -> Iterator[tuple[int, FoundAspect]]:
        """Yield each aspect with its window. `offsets` are the windows' starts in their texts."""
        inputs = encoded.inputs
        first_tokens = starts(inputs.lengths)
        words = inputs.spans + inputs.per_unit(first_tokens)[:, None]

        def characters(examples: Ints, tokens: Ints) -> list[Span]:
            first, after = (tokens + first_tokens[examples, None]).T
            start = encoded.characters[np.searchsorted(words[:, 0], first), 0] + offsets[examples]
            end = encoded.characters[np.searchsorted(words[:, 1], after), 1] + offsets[examples]
            return list(zip(start.tolist(), end.tolist(), strict=True))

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
    for aspect in sorted(aspects, key=lambda one: one.span):
        if not kept or kept[-1].span[1] <= aspect.span[0]:
            kept.append(aspect)
        elif aspect.confidence > kept[-1].confidence:
            kept[-1] = aspect
    return kept
