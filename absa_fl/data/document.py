"""The one record of labelled data: a text with its opinions, and the views that models learn from.

    review = Document("Hot soup", (Opinion(polarity=2, aspect=(4, 8), words=(0, 3)),))
    review.aspects     # (Aspect(span=(4, 8), polarity=2),)
    review.examples()  # [Example("Hot soup", "soup", start=4, label=2)]

The polarity task learns from `examples`, and extraction from `aspects`, `triplets` and the
opinions themselves.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

from absa_fl.data.aspects import Span

POLARITIES = ("negative", "neutral", "positive")
NEGATIVE, NEUTRAL, POSITIVE = range(len(POLARITIES))
NO_CATEGORY = ""  # Of an opinion that is known to fit none of its site's categories.

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")
HELD_OUT_SHARE = 0.1  # Of the training examples, for a split that has no file.


class Opinion(NamedTuple):
    """One judgement in a text. Any part may be missing, and spans count characters.

    An opinion without an `aspect` or a `term` is implicit, as in "Too dear!".
    """

    polarity: int | None  # It indexes `POLARITIES`, and is None for "conflict" or without a label.
    aspect: Span | None = None
    words: Span | None = None  # The opinion words, which carry the polarity.
    category: str | None = None  # It is None if nobody has filed the opinion.
    term: str = ""  # The aspect as its file names it, if the text does not contain it.
    # This is False if the text's aspects come from another source, which may mark them otherwise.
    defines_aspect: bool = True


class Aspect(NamedTuple):
    """An aspect that the text names. Its polarity is None unless its opinions agree on one."""

    span: Span
    polarity: int | None


class Triplet(NamedTuple):
    """Opinion words with the aspect that they judge. Without an aspect, there is no polarity."""

    aspect: Span | None
    words: Span
    polarity: int | None


@dataclass(frozen=True)
class Mention:
    """An aspect to judge. `start` is its offset in `text`, or None if the text lacks it."""

    text: str
    aspect: str
    start: int | None

    @property
    def span(self) -> Span | None:
        return None if self.start is None else (self.start, self.start + len(self.aspect))


@dataclass(frozen=True)
class Example(Mention):
    """A mention with its true polarity, as an index into `POLARITIES`."""

    label: int


@dataclass(frozen=True)
class Document:
    """A text and its opinions.

    A window of a longer text is a document too. Its spans may then reach past its ends.
    """

    text: str
    opinions: tuple[Opinion, ...] = ()
    complete: bool = True  # Whether a word without a mark is known to be no aspect.
    has_words: bool = False  # Whether its opinion words were marked. A window inherits this.
    own: Span | None = None  # Windows overlap. An aspect counts in the one that owns its start.
    continues: bool = False  # Whether it is a later window of the same text as the one before it.
    person: str = field(default="", kw_only=True, repr=False)  # Who wrote it, if a column says so.
    # Whether it may hold opinions that it does not list, and words that its opinions have lost.
    omits_opinions: bool = field(default=False, kw_only=True)
    omits_words: bool = field(default=False, kw_only=True)
    # conventions.py fills in these two, from all the texts of a site.
    all_opinions: bool = field(default=False, kw_only=True)  # Whether implicit ones are marked too.
    categories: tuple[str, ...] = field(default=(), kw_only=True)  # Its opinions choose from these.

    @cached_property
    def aspects(self) -> tuple[Aspect, ...]:
        """The aspects that stand in the text, in order, each once."""
        polarities: dict[Span, set[int | None]] = {}
        for opinion in self.opinions:
            span = opinion.aspect
            if span and opinion.defines_aspect and overlap(span, (0, len(self.text))):
                polarities.setdefault(span, set()).add(opinion.polarity)
        return tuple(
            Aspect(span, labels.pop() if len(labels) == 1 else None)
            for span, labels in sorted(polarities.items())
        )

    @cached_property
    def triplets(self) -> tuple[Triplet, ...]:
        """The opinions that have words, each once. There are none unless all were marked."""
        triplets = (
            Triplet(opinion.aspect, opinion.words, opinion.polarity if opinion.aspect else None)
            for opinion in self.opinions
            if opinion.words and self.has_words
        )
        return tuple(dict.fromkeys(triplets))

    def examples(self) -> list[Example]:
        """Return an example for each aspect that has a polarity, and that this window owns."""
        text = self.text
        in_text = [
            Example(text, text[slice(*span)], span[0], polarity)
            for span, polarity in self.aspects
            if polarity is not None and self.owns(span) and 0 <= span[0] < span[1] <= len(text)
        ]
        absent = (
            Example(text, opinion.term, None, opinion.polarity)
            for opinion in self.opinions
            if opinion.term and opinion.polarity is not None
        )
        return [*in_text, *dict.fromkeys(absent)]

    def owns(self, span: Span) -> bool:
        """Return whether an aspect counts in this window. A whole text owns all of its aspects."""
        return self.own is None or self.own[0] <= span[0] < self.own[1]

    def spans(self) -> list[Span]:
        """Return the span of every aspect and of all opinion words."""
        spans = (span for opinion in self.opinions for span in (opinion.aspect, opinion.words))
        return list(dict.fromkeys(filter(None, spans)))

    def moved(self, text: str, move: Callable[[Span], Span]) -> Self:
        """Return the same opinions on another form of the text. `move` gives each new span."""
        opinions = tuple(
            opinion._replace(
                aspect=opinion.aspect and move(opinion.aspect),
                words=opinion.words and move(opinion.words),
            )
            for opinion in self.opinions
        )
        return replace(self, text=text, opinions=opinions, own=self.own and move(self.own))


def polarity_examples(documents: Iterable[Document]) -> list[Example]:
    return [example for document in documents for example in document.examples()]


def overlap(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def count_opposed(examples: Iterable[Example]) -> int:
    """Count the examples whose aspect stands again in their sentence, with another polarity."""
    groups: dict[tuple[str, str], list[Example]] = {}
    for example in examples:
        groups.setdefault((example.text, example.aspect.casefold()), []).append(example)
    return sum(
        len(group)
        for group in groups.values()
        if len({example.start for example in group}) > 1
        and len({example.label for example in group}) > 1
    )


def pooling_warnings(count: int, pooling: str) -> list[str]:
    """Warn of aspects with two polarities in one text, if `pooling` cannot tell them apart."""
    if pooling != "sentence" or not count:
        return []
    return [
        f"In {count:,} examples the aspect occurs twice with different polarities. Sentence "
        "pooling, as in the paper preset, cannot tell the two apart; --pooling aspect can."
    ]
