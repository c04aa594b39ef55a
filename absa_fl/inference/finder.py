"""Finds the aspects and opinions of each of a user's reviews, in order, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple, Self

import numpy as np
import regex

from absa_fl.config.manifest import check_finds_aspects, check_reads_categories, check_threshold
from absa_fl.core.arrays import Floats, Ints, softmax, starts
from absa_fl.data.aspects import Span, has_few_words
from absa_fl.data.categories import Categories
from absa_fl.data.document import POLARITIES
from absa_fl.data.prose import SYMBOL
from absa_fl.data.rows import Row
from absa_fl.data.sentences import WINDOW_WORDS, Window, windows
from absa_fl.inference.predictor import (
    answer_in_chunks,
    under_its_heading,
)
from absa_fl.inference.results import ExtractedText, FoundAspect, FoundOpinion
from absa_fl.model.loaded import LoadedModel
from absa_fl.model.runtime import Batch
from absa_fl.tasks.encoding import EncodedWords, encode_words
from absa_fl.tasks.found import NO_SPAN, Found, Whole

_NO_WORD = regex.compile(rf"(?:(?={SYMBOL})\X|\s)*")  # An emoji is no aspect.
# On dev data, a lower threshold for so few words gains such sentences 3 points of pair F1.
_FEW_WORDS, _FEW_WORDS_FACTOR = 3, 0.3

# It takes windows' numbers and a span of tokens in each, and gives spans of their texts.
_Characters = Callable[[Ints, Ints], list[Span]]


class _InWindow(NamedTuple):
    """What has been found in one window's text. Spans count from its start."""

    aspects: list[FoundAspect]
    opinions: list[FoundOpinion]


class AspectFinder:
    """A model that is ready to find aspects and opinions.

    Args:
        threshold: The least confidence of an aspect. None takes the one that dev data chose.
        categories: The list to file opinions under. None takes the model's own, if it has one.
        with_vectors: Whether each opinion keeps its vector from the category head, if that has
            learnt anything. It can then be filed under any list without another reading.
    """

    def __init__(
        self,
        model: LoadedModel,
        threshold: float | None = None,
        categories: Categories | None = None,
        with_vectors: bool = False,
    ) -> None:
        self._learnt = learnt = check_finds_aspects(model.extraction)
        self.threshold = check_threshold(threshold) or learnt.threshold
        self.reads_categories = learnt.reads_categories
        self._with_vectors = with_vectors and learnt.reads_categories
        self._has_default_threshold = threshold is None
        self._why_unreadable = model.readability().fault
        self._model = model
        # With one token for each word and the special ones, a window always fits.
        (special,) = model.featurizer.tokenize([""])
        self._window_words = min(WINDOW_WORDS, model.featurizer.max_length - len(special))
        self._take_categories(categories)

    def with_categories(self, categories: Categories | None) -> Self:
        """Return the same model with another list, which costs only the reading of that list."""
        other = copy(self)
        other._take_categories(categories)
        return other

    def extract(self, reviews: Iterable[Row]) -> Iterator[ExtractedText]:
        """Yield a result for each review. One that cannot be read keeps its place."""
        return answer_in_chunks(
            reviews,
            self._question,
            self._answer,
            skip=lambda row, why: ExtractedText(row, skipped=why),
            overlaps=self._model.runtime.is_thread_safe,
        )

    def _question(self, review: Row) -> Row | str:
        """Return the review itself, or the reason to skip it."""
        return review.unusable(needs_aspect=False) or self._why_unreadable(review.text) or review

    def _take_categories(self, categories: Categories | None) -> None:
        self.categories = listed = check_reads_categories(self._learnt, categories)
        self._category_vectors = self._model.category_vectors(listed)

    def _answer(self, reviews: list[Row]) -> Iterator[ExtractedText]:
        """Read each distinct sentence once, by itself, and give each review what its own hold."""
        parts = [windows(review.text, self._window_words) for review in reviews]
        texts = [
            [review.text[slice(*window.span)] for window in of_review]
            for review, of_review in zip(reviews, parts, strict=True)
        ]
        in_text = self._read([*dict.fromkeys(chain(*texts))])
        for review, of_review, own_texts in zip(reviews, parts, texts, strict=True):
            yield _put_together(review, of_review, [in_text[text] for text in own_texts])

    def _read(self, texts: list[str]) -> dict[str, _InWindow]:
        """Return what the model finds in each of these windows' texts."""
        model, floors = self._model, np.array([*map(self._least_confidence, texts)])
        encoded = encode_words(model.featurizer, texts)

        def find(batch: Batch) -> tuple[Found, Iterable[Floats | None]]:
            found = model.find(batch, floors, self._category_vectors)
            if not (self._with_vectors and len(table := found.whole)):
                return found, [None] * len(found.whole)
            spans = table[:, Whole.ASPECT : Whole.POLARITY]
            return found, batch.vectors_of(table[:, Whole.EXAMPLE], spans)

        batches = model.runtime.each_batch(encoded.inputs, find)
        found = Found.join([found for found, _ in batches])
        vectors = chain(*(vectors for _, vectors in batches))
        characters = partial(_in_characters, encoded)
        in_text = [_InWindow([], []) for _ in texts]
        for place, aspect in self._aspects(found, characters):
            has_a_word = not _NO_WORD.fullmatch(texts[place], *aspect.span)
            if has_a_word and aspect.confidence >= floors[place]:
                in_text[place].aspects.append(aspect)
        for place, opinion in self._opinions(found, characters, vectors):
            in_text[place].opinions.append(opinion)
        return dict(zip(texts, in_text, strict=True))

    def _least_confidence(self, text: str) -> float:
        """Ask less of a few words, such as "Comfortable bed", of which a model is too unsure."""
        if self._has_default_threshold and has_few_words(text, _FEW_WORDS):
            return self.threshold * _FEW_WORDS_FACTOR
        return self.threshold

    def _aspects(self, found: Found, characters: _Characters) -> Iterator[tuple[int, FoundAspect]]:
        """Yield each aspect with the number of its window."""
        examples, owners = found.aspects[:, 0], found.opinions[:, 0]
        opinions: list[list[Span]] = [[] for _ in examples]
        spans = characters(examples[owners], found.opinions[:, 1:])
        for owner, span in sorted(zip(owners.tolist(), spans, strict=True)):
            opinions[owner].append(span)
        decisions = self._model.task.decode(
            softmax(found.polarity_logits / self._model.temperature)
        )
        spans, confidences = characters(examples, found.aspects[:, 1:]), found.confidences.tolist()
        aspects = map(FoundAspect, spans, confidences, decisions, opinions)
        return zip(examples.tolist(), aspects, strict=True)

    def _opinions(
        self, found: Found, characters: _Characters, vectors: Iterable[Floats | None]
    ) -> Iterator[tuple[int, FoundOpinion]]:
        """Yield each whole opinion with the number of its window."""
        table, examples = found.whole, found.whole[:, Whole.EXAMPLE]

        def spans(column: int) -> list[Span | None]:
            tokens = table[:, column : column + 2]
            in_text = zip(characters(examples, tokens), tokens[:, 1].tolist(), strict=True)
            return [span if after else None for span, after in in_text]

        names = [*(category.name for category in self.categories), None]
        opinions = map(
            FoundOpinion,
            [POLARITIES[polarity] for polarity in table[:, Whole.POLARITY]],
            found.whole_confidences.tolist(),
            [names[place] for place in table[:, Whole.CATEGORY]],
            spans(Whole.ASPECT),
            spans(Whole.WORDS),
            repeat(NO_SPAN),
            vectors,
        )
        return zip(examples.tolist(), opinions, strict=True)


def _put_together(review: Row, parts: list[Window], found: list[_InWindow]) -> ExtractedText:
    """Give a review what was `found` in each of its windows, from left to right."""
    aspects, by_heading = [], dict[Span | None, str]()
    for window, in_window in zip(parts, found, strict=True):
        for aspect in in_window.aspects:
            if window.owns(span := _moved(aspect.span, window)):
                decision = under_its_heading(aspect.decision, review, span, window.span)
                judged_by = [_moved(words, window) for words in aspect.opinions]
                aspects.append(
                    FoundAspect(span, aspect.confidence, decision, judged_by, window.span)
                )
                if decision is not aspect.decision:
                    by_heading[span] = decision.label
    aspects = _without_overlaps(aspects)

    opinions, kept = [], {aspect.span for aspect in aspects}
    for window, in_window in zip(parts, found, strict=True):
        for opinion in in_window.opinions:
            term = opinion.aspect and _moved(opinion.aspect, window)
            words = opinion.words and _moved(opinion.words, window)
            if (first := term or words) and not window.owns(first):
                continue
            term = term if term in kept else None
            polarity = by_heading.get(term, opinion.polarity)
            judged = polarity, opinion.confidence, opinion.category
            opinions.append(FoundOpinion(*judged, term, words, window.span, opinion.vector))
    return ExtractedText(review, aspects, _in_order(opinions))


def _moved(span: Span, window: Window) -> Span:
    return span[0] + window.span[0], span[1] + window.span[0]


def _in_characters(encoded: EncodedWords, examples: Ints, tokens: Ints) -> list[Span]:
    """Turn spans of `tokens` into spans of the characters of their `examples`."""
    inputs = encoded.inputs
    first_tokens = starts(inputs.lengths)
    word_tokens = inputs.spans + inputs.per_unit(first_tokens)[:, None]
    first, after = (tokens + first_tokens[examples, None]).T
    start = encoded.characters[np.searchsorted(word_tokens[:, 0], first), 0]
    end = encoded.characters[np.searchsorted(word_tokens[:, 1], after), 1]
    return list(zip(start.tolist(), end.tolist(), strict=True))


def _in_order(opinions: list[FoundOpinion]) -> list[FoundOpinion]:
    return sorted(dict.fromkeys(opinions), key=lambda found: (found.start, found.words or NO_SPAN))


def _without_overlaps(aspects: list[FoundAspect]) -> list[FoundAspect]:
    """Sort the aspects. Those of two windows can overlap at an edge, and the likelier one stays."""
    kept: list[FoundAspect] = []
    for aspect in sorted(aspects, key=lambda aspect: aspect.span):
        if not kept or kept[-1].span[1] <= aspect.span[0]:
            kept.append(aspect)
        elif aspect.confidence > kept[-1].confidence:
            kept[-1] = aspect
    return kept
