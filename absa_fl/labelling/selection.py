"""Takes a seeded random sample of texts, and has the model mark only those."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from absa_fl.core import console
from absa_fl.data.aspects import Span
from absa_fl.data.categories import Categories
from absa_fl.data.document import Mention
from absa_fl.data.rows import Row
from absa_fl.data.splits import sentence_key
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor

_SEED = 0


class Mark(NamedTuple):
    """One opinion that the model has marked. An implicit one has no `aspect`."""

    aspect: str
    span: Span | None  # It is None too if the text lacks the aspect.
    polarity: str
    words: Span | None = None
    category: str | None = None
    sentence: Span = (0, 0)


class MarkedText(NamedTuple):
    row: Row  # The first that has this text.
    marks: list[Mark]

    @property
    def name(self) -> str:
        """Where a person finds the text in their file."""
        return self.row.id or f"line {self.row.line}"


class Sample(NamedTuple):
    texts: list[MarkedText]  # In random order, so that the first few are a random sample too.
    candidates: int  # The number of distinct texts that it was drawn from.
    skipped: Counter[str]  # The rows that the model cannot be asked about, by reason.
    categories: list[str]  # Those that the marks choose from.


def sample_texts(
    predictor: Predictor, rows: Sequence[Row], count: int, categories: Categories | None = None
) -> Sample:
    """Draw up to `count` distinct texts. Unless the model finds aspects, the `rows` name them."""
    finds_aspects = bool(predictor.model.extraction)
    skipped: Counter[str] = Counter()
    by_text: dict[str, list[Row]] = {}
    for row in rows:
        if reason := predictor.why_skipped(row, needs_aspect=not finds_aspects):
            skipped[reason] += 1
            continue
        same_text = by_text.setdefault(sentence_key(row.text), [])
        # In another spelling of the text, an aspect would have other offsets.
        if not same_text or same_text[0].text == row.text:
            same_text.append(row)
    chosen = random.Random(_SEED).sample([*by_text.values()], min(count, len(by_text)))
    if finds_aspects or categories:  # The finder refuses a model that can find nothing.
        finder = AspectFinder(predictor.model, categories=categories)
        marked, names = _found_marks(finder, chosen), [item.name for item in finder.categories]
    else:
        marked, names = _named_marks(predictor, chosen), []
    with console.counting("Marking", marked, len(chosen)) as texts:
        return Sample(list(texts), len(by_text), skipped, names)


def _found_marks(finder: AspectFinder, texts: list[list[Row]]) -> Iterator[MarkedText]:
    """Yield each text with the opinions that the model finds in it."""
    for result in finder.extract(rows[0] for rows in texts):
        marks = [
            Mark(
                result.text[slice(*found.aspect)] if found.aspect else "",
                found.aspect,
                found.polarity,
                found.words,
                found.category,
                found.sentence,
            )
            for found in result.opinions
        ]
        yield MarkedText(result.review, marks)


def _named_marks(predictor: Predictor, texts: list[list[Row]]) -> Iterator[MarkedText]:
    """Yield each text with the polarities of the aspects that its rows name."""
    predictions = predictor.predict(chain(*texts))
    for rows in texts:
        marks = []
        for result in islice(predictions, len(rows)):
            if result.decision:
                span = Mention(result.text, result.aspect, result.start).span
                marks.append(Mark(result.aspect, span, result.decision.label))
        yield MarkedText(rows[0], marks)
