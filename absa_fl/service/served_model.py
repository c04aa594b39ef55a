"""The model as the service uses it: one call answers a batch of items of both kinds."""

from collections.abc import Iterator, Sequence
from functools import cache

from absa_fl.data.reviews import Review
from absa_fl.data.rows import Row
from absa_fl.model.memory import TopicMemory
from absa_fl.prediction.finder import AspectFinder
from absa_fl.prediction.predictor import Predictor
from absa_fl.prediction.results import ExtractedText, Prediction

Item = Row | Review  # Of /predict, or of /extract.
Result = Prediction | ExtractedText

PROBE = Row(1, "The soup was hot.", "soup")  # Any model that works can answer it.


class ServedModel:
    """`threshold` is that of `AspectFinder`, if the model finds aspects."""

    def __init__(self, predictor: Predictor, threshold: float | None = None) -> None:
        bundle, self._predictor = predictor.bundle, predictor
        self._finder = AspectFinder(bundle, threshold) if bundle.extraction else None
        self.extraction = bundle.extraction
        # The target memories depend on the weights alone, yet cost as much as a sentence or two.
        if type(memory := bundle.classifier.memory) is TopicMemory:
            memory.targets = cache(memory.targets)  # type: ignore[method-assign]

    def answer(self, items: Sequence[Item]) -> list[Result]:
        """Return a result for each item, in order."""
        predictions = self._predictor.predict(one for one in items if isinstance(one, Row))
        extractions = self._extract([one for one in items if isinstance(one, Review)])
        return [next(predictions) if isinstance(one, Row) else next(extractions) for one in items]

    def _extract(self, reviews: Sequence[Review]) -> Iterator[ExtractedText]:
        return self._finder.extract(reviews) if self._finder else iter(())


def characters(item: Item) -> int:
    """Return the item's length, which stands for the time that the model needs for it."""
    row = item if isinstance(item, Row) else item.row
    return len(row.text) + len(row.aspect)


def result_characters(result: Result) -> int:
    """Return how much text a result's JSON would hold, without building it."""
    if isinstance(result, Prediction):
        return len(result.text) + len(result.aspect)
    spans = (span for one in result.aspects for span in (one.span, one.sentence, *one.opinions))
    return len(result.review.row.text) + sum(end - start for start, end in spans)
