"""Finds the aspects of each of a user's reviews, in order, a chunk at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from absa_fl.arrays import Ints, starts
from absa_fl.config.manifest import check_finds_aspects, check_threshold
from absa_fl.data.aspects import Span
from absa_fl.data.reviews import Review
from absa_fl.data.sentences import sentence_spans
from absa_fl.data.windows import WINDOW_WORDS, windows
from absa_fl.features.words import EncodedWords, encode_words
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.extractor import AspectExtractor
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.prediction.notes import UNREADABLE
from absa_fl.prediction.predictor import MORE_MEMORY, chunks, require_finite
from absa_fl.prediction.results import ExtractedText, FoundAspect
from absa_fl.tasks.found import Found

_CHUNK_TEXTS = 1024


class AspectFinder:
    """`threshold` is the least confidence of an aspect. None takes the one that dev data chose."""

    def __init__(self, bundle: ModelBundle, threshold: float | None = None) -> None:
        learnt = check_finds_aspects(bundle.extraction)
        assert isinstance(bundle.classifier, AspectExtractor)
        self.threshold = check_threshold(threshold) or learnt.threshold
        self._model, self._temperature = bundle.classifier, bundle.temperature
        self._featurizer, self._gives_opinions = bundle.featurizer(), learnt.opinions
        # With one token for each word and the special ones, a window always fits.
        (special,) = self._featurizer.tokenize([""])
        self._window_words = min(WINDOW_WORDS, bundle.max_length - len(special))

    def extract(self, reviews: Iterable[Review]) -> Iterator[ExtractedText]:
        """Yield a result for each review. One that cannot be read keeps its place."""
        for chunk in chunks(reviews, _CHUNK_TEXTS, lambda review: len(review.row.text)):
            reasons = [review.row.unusable(needs_aspect=False) for review in chunk]
            texts = ["" if why else one.row.text for one, why in zip(chunk, reasons, strict=True)]
            notes = ["" if self._featurizer.can_read(text) else UNREADABLE for text in texts]
            yield from map(ExtractedText, chunk, self._find(texts), reasons, notes)

    def _find(self, texts: Sequence[str]) -> list[list[FoundAspect]]:
        """Return each text's aspects, from left to right."""
        parts = [
            (index, window)
            for index, text in enumerate(texts)
            for window in windows(text, self._window_words)
        ]
        encoded = encode_words(self._featurizer, [texts[i][slice(*w.span)] for i, w in parts])
        with out_of_memory_advice(MORE_MEMORY):
            (logits, _), found = self._model.assess(encoded.inputs, floor=self.threshold)
        require_finite(logits)

        by_text: list[list[FoundAspect]] = [[] for _ in texts]
        offsets = np.array([window.span[0] for _, window in parts], dtype=np.int64)
        for part, aspect in self._in_characters(found, encoded, offsets):
            (index, window), (start, end) = parts[part], aspect.span
            if window.own[0] <= start < window.own[1] and start < end:
                by_text[index].append(aspect)
        return list(map(_with_sentences, map(_without_overlaps, by_text), texts))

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


def _with_sentences(aspects: list[FoundAspect], text: str) -> list[FoundAspect]:
    firsts, afters = zip(*sentence_spans(text), strict=True) if aspects else ((), ())

    def sentence(start: int, end: int) -> Span:
        return firsts[bisect_right(firsts, start) - 1], afters[bisect_left(afters, end)]

    return [replace(one, sentence=sentence(*one.span)) for one in aspects]
