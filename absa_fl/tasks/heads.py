"""The heads of a model that finds aspects, and the units that a marked text gives each of them.

    "Hot soup" gives the units:   Hot: O   soup: B   (aspect tags)    soup: positive
                                  Hot: B   soup: O   (opinion tags)   soup + Hot: linked
                                  complaint: no     praise: yes      Hot: positive
                                  soup + Hot: "food" yes, "service" no

A text has units only for what its file has marked, so each site teaches only that.
CONTRIBUTING.md shows how to add a head.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

from absa_fl.core.arrays import Ints
from absa_fl.data.aspects import Span
from absa_fl.data.document import NEGATIVE, POLARITIES, POSITIVE, Document, overlap
from absa_fl.tasks.found import BEGIN, INSIDE, NO, NO_SPAN, OUTSIDE, TAGS, YES

_NOWHERE = (-1, -1)  # The tokens of a span that the model cannot give.
_FIRST_TOKEN = (0, 1)  # It stands for an aspect that is missing.
_MOST_CATEGORY_UNITS = 1024


@dataclass(frozen=True)
class Head:
    """One classification that the model learns from the encoder's output.

    Args:
        name: It names the head's stored weights, and its output in an ONNX file.
        classes: The head gives each unit one logit for each of these.
        units: Yields the labelled units of one text, of which there may be none.
        module: The `HeadModule` that computes the logits. Given as "package.module:Class", it is
            imported only where a model is built, so a node in split mode needs no torch. None
            stands for the classifier's own output layer, which reads the topic memory too.
        weight: Each of its units counts so many times in the gradient. A head with one unit in a
            sentence would otherwise be drowned by those with a unit for every word.
    """

    name: str
    classes: tuple[str, ...]
    units: Callable[[Document, "Words"], Iterable["Unit"]]
    module: type | str | None = "absa_fl.model.heads:LinearModule"
    weight: float = 1


class Unit(NamedTuple):
    """One thing that a head classifies. Spans count tokens."""

    span: Span
    label: int  # An index into the head's classes.
    partner: Span = NO_SPAN  # The second span, if the head classifies pairs.


class Words:
    """The words of one text, by which a span of characters becomes one of tokens."""

    def __init__(self, tokens: Ints, characters: Ints) -> None:
        self.tokens: list[Span] = [(first, after) for first, after in tokens.tolist()]
        self._starts, self._ends = characters.T.tolist()

    @property
    def whole_text(self) -> Span:
        """The tokens from the first word to the last."""
        return self.tokens[0][0], self.tokens[-1][1]

    def touching(self, span: Span) -> range:
        """Return the indices of the words that the span touches."""
        return range(bisect_right(self._ends, span[0]), bisect_left(self._starts, span[1]))

    def around(self, span: Span) -> Span | None:
        """Return the tokens of the words that the span touches."""
        words = self.touching(span)
        return (self.tokens[words[0]][0], self.tokens[words[-1]][1]) if words else None

    def exactly(self, span: Span) -> Span:
        """Return the span's tokens, if it is made of whole words of this text."""
        words = self.touching(span)
        whole = words and (self._starts[words[0]], self._ends[words[-1]]) == span
        return (whole and self.around(span)) or _NOWHERE

    def owned(self, text: Document) -> Span:
        """Return the tokens at which the window's own aspects can begin."""
        spans = zip(self._starts, self._ends, self.tokens, strict=True)
        owned = [tokens for start, end, tokens in spans if start < end and text.owns((start, end))]
        return (owned[0][0], owned[-1][1]) if owned else (0, 0)


def _polarity_units(text: Document, words: Words) -> Iterator[Unit]:
    for span, polarity in text.aspects:
        if polarity is not None and text.owns(span) and (tokens := words.around(span)):
            yield Unit(tokens, polarity)


def _aspect_tag_units(text: Document, words: Words) -> Iterator[Unit]:
    return _tags([aspect.span for aspect in text.aspects], words, text.complete)


def _opinion_tag_units(text: Document, words: Words) -> Iterator[Unit]:
    if text.has_words:
        yield from _tags(_opinion_spans(text), words, text.complete)


def _link_units(text: Document, words: Words) -> Iterator[Unit]:
    """Pair each aspect with each opinion."""
    aspects = [aspect.span for aspect in text.aspects if text.owns(aspect.span)]
    for aspect, opinion in product(aspects, _opinion_spans(text)):
        tokens, partner = words.around(aspect), words.around(opinion)
        if tokens and partner:
            judged = (triplet.aspect for triplet in text.triplets if triplet.words == opinion)
            linked = any(overlap(aspect, span) for span in judged if span)
            yield Unit(tokens, YES if linked else NO, partner)


def _sentence_units(polarity: int, text: Document, words: Words) -> Iterator[Unit]:
    """Say whether the sentence holds an opinion of this polarity, if its marks can tell.

    Where only aspects are marked, a sentence without any may still be an implicit opinion.
    """
    polarities = {opinion.polarity for opinion in text.opinions}
    can_tell = text.all_opinions or (text.complete and polarities)
    knows_all = None not in polarities and not text.omits_opinions
    if can_tell and (polarity in polarities or knows_all):
        yield Unit(words.whole_text, YES if polarity in polarities else NO)


def _words_polarity_units(text: Document, words: Words) -> Iterator[Unit]:
    for span, polarity in dict.fromkeys((o.words, o.polarity) for o in text.opinions):
        if span and polarity is not None and (tokens := words.around(span)):
            yield Unit(tokens, polarity)


def _category_units(text: Document, words: Words) -> Iterator[Unit]:
    """Ask of each filed opinion, and of the sentence as a whole, whether it is in each category."""
    filed: dict[tuple[Span, Span], set[str]] = {}
    whole_sentence: set[str] = set()
    if not text.omits_opinions:
        filed[_FIRST_TOKEN, NO_SPAN] = whole_sentence
    for opinion in text.opinions:
        if opinion.category is not None:
            aspect = (opinion.aspect and words.around(opinion.aspect)) or _FIRST_TOKEN
            partner = (opinion.words and words.around(opinion.words)) or NO_SPAN
            filed.setdefault((aspect, partner), set()).add(opinion.category)
            whole_sentence.add(opinion.category)
    if whole_sentence and text.categories:
        most = _MOST_CATEGORY_UNITS // len(text.categories)
        for (aspect, partner), true in [*filed.items()][:most]:
            yield from (Unit(aspect, YES if c in true else NO, partner) for c in text.categories)


def _opinion_spans(text: Document) -> list[Span]:
    return list(dict.fromkeys(triplet.words for triplet in text.triplets))


def _tags(spans: Sequence[Span], words: Words, complete: bool) -> Iterator[Unit]:
    """Tag the words. Of two spans that overlap, the longer one is taught.

    If the marks are incomplete, only they and the word on each side are taught. Those show where
    a span ends, and without any word that is outside, the model would learn to tag all.
    """
    marked: dict[int, int] = {}
    for span in sorted(spans, key=lambda span: span[0] - span[1]):
        inside = words.touching(span)
        if inside and not marked.keys() & inside:
            marked |= dict.fromkeys(inside, INSIDE) | {inside[0]: BEGIN if span[0] >= 0 else INSIDE}
    for word, tokens in enumerate(words.tokens):
        if complete or marked.keys() & {word - 1, word, word + 1}:
            yield Unit(tokens, marked.get(word, OUTSIDE))


BUILT_IN_HEADS = (  # In the order of `HeadNumber`.
    Head("polarity", POLARITIES, _polarity_units, module=None),
    Head("aspect_tags", TAGS, _aspect_tag_units, "absa_fl.model.heads:TagModule"),
    Head("opinion_tags", TAGS, _opinion_tag_units, "absa_fl.model.heads:TagModule"),
    # No unit has the third class, but stored models have an output for it.
    Head("linked", ("no", "yes", "unused"), _link_units, "absa_fl.model.heads:LinkModule"),
    Head("complaint", ("no", "yes"), partial(_sentence_units, NEGATIVE), weight=4),
    Head("praise", ("no", "yes"), partial(_sentence_units, POSITIVE), weight=2),
    Head("words_polarity", POLARITIES, _words_polarity_units),
    Head("category", ("no", "yes"), _category_units, "absa_fl.model.categories:CategoryModule"),
)
