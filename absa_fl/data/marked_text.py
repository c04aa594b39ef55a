"""A text with all of its aspects and opinions, from which a model learns to find them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from absa_fl.data.aspects import Span
from absa_fl.data.example import Example


class Aspect(NamedTuple):
    span: Span
    label: int | None  # It indexes `POLARITIES`, and is None for "conflict" or without a label.


class Triplet(NamedTuple):
    aspect: Span | None  # It is None if no word names what the opinion is about.
    opinion: Span
    label: int | None


@dataclass(frozen=True)
class MarkedText:
    """A text and its marks, whose spans count characters.

        MarkedText("Hot soup", aspects=(Aspect((4, 8), 2),), triplets=(Triplet((4, 8), (0, 3), 2),))

    A window of a longer text is one too. Its marks may then reach past its ends.
    """

    text: str
    aspects: tuple[Aspect, ...] = ()
    triplets: tuple[Triplet, ...] = ()
    complete: bool = True  # Whether a word without a mark is known to be no aspect.
    has_opinions: bool = False  # Whether its opinions were marked. A window inherits this.
    own: Span | None = None  # Windows overlap. An aspect counts in the one that owns its start.
    continues: bool = False  # Whether it is a later window of the same text as the row before it.
    person: str = field(default="", kw_only=True, repr=False)  # Who wrote it, if a column says so.

    def owns(self, span: Span) -> bool:
        return self.own is None or self.own[0] <= span[0] < self.own[1]

    def examples(self) -> list[Example]:
        """Return an example for each of its own aspects that has a polarity."""
        return [
            Example(self.text, self.text[slice(*span)], span[0], label)
            for span, label in self.aspects
            if label is not None and self.owns(span) and 0 <= span[0] < span[1] <= len(self.text)
        ]

    def spans(self) -> list[Span]:
        """Return the span of every mark."""
        in_triplets = (span for one in self.triplets for span in (one.aspect, one.opinion) if span)
        return list(dict.fromkeys([*(one.span for one in self.aspects), *in_triplets]))

    def moved(self, text: str, move: Callable[[Span], Span]) -> Self:
        """Return the same marks on another form of the text. `move` gives each span's new place."""
        return replace(
            self,
            text=text,
            aspects=tuple(Aspect(move(span), label) for span, label in self.aspects),
            triplets=tuple(
                Triplet(aspect and move(aspect), move(opinion), label)
                for aspect, opinion, label in self.triplets
            ),
            own=self.own and move(self.own),
        )


Labelled = Example | MarkedText  # What a row of a node is, without and with `--find-aspects`.


def polarity_examples(rows: Iterable[Labelled]) -> list[Example]:
    return [one for row in rows for one in ([row] if isinstance(row, Example) else row.examples())]


def overlap(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]
