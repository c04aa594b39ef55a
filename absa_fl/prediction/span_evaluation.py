"""The scores of a model that finds aspects, on a labelled file."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from absa_fl.arrays import Ints
from absa_fl.data.document import Document
from absa_fl.data.reviews import Review
from absa_fl.data.rows import Row
from absa_fl.prediction.results import FileScores, FoundAspect, FoundFileScores
from absa_fl.tasks.found import Found
from absa_fl.tasks.metrics import ExtractionScores
from absa_fl.tasks.span_metrics import GoldSpans

if TYPE_CHECKING:  # It imports torch, and a fault in a file should show before that.
    from absa_fl.prediction.finder import AspectFinder


def with_matches(
    scores: FileScores, texts: Sequence[Document], finder: "AspectFinder"
) -> FoundFileScores:
    """Add to the polarity's `scores` how well `extract` finds the marks of `texts`."""
    complete = [one for one in texts if one.complete]
    counts = count_matches(complete, finder).sum(axis=0)
    matches = ExtractionScores.of_counts(np.array(scores.confusion), counts, finder.threshold)
    if left_out := len(texts) - len(complete):
        scores.warnings.append(
            f"{left_out:,} of the {len(texts):,} texts have incomplete marks or a skipped one, so "
            "they count only for polarity."
        )
    return FoundFileScores(**vars(scores) | vars(matches))


def count_matches(texts: Sequence[Document], finder: "AspectFinder") -> Ints:
    """Return each text's right, predicted and gold terms, pairs and triplets, [texts, 3, 3]."""
    results = finder.extract(Review(Row(0, one.text)) for one in texts)
    gold, rows = GoldSpans.of(texts, [_InCharacters()] * len(texts)), np.arange(len(texts))
    found = _found(one.aspects for one in results)
    return gold.counts_by(rows, rows, found, np.array([finder.threshold]))[:, 0]


class _InCharacters:
    """Whole texts are compared by their characters, so every span stays as it is."""

    def exactly(self, span: tuple[int, int]) -> tuple[int, int]:
        return span

    def owned(self, text: Document) -> tuple[int, int]:
        return 0, len(text.text)


def _found(by_text: Iterable[Sequence[FoundAspect]]) -> Found:
    aspects = [(row, one) for row, own in enumerate(by_text) for one in own]
    opinions = [(index, *span) for index, (_, one) in enumerate(aspects) for span in one.opinions]
    return Found(
        np.array([(row, *one.span) for row, one in aspects], dtype=np.int64).reshape(-1, 3),
        np.array([one.confidence for _, one in aspects]),
        np.array([[*one.decision.probabilities.values()] for _, one in aspects]).reshape(-1, 3),
        np.array(opinions, dtype=np.int64).reshape(-1, 3),
    )
