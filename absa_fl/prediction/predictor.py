"""Makes one prediction for each of a user's rows, in order, a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy.special import softmax

from absa_fl.arrays import Floats
from absa_fl.data import aspects
from absa_fl.data.example import Mention
from absa_fl.data.rows import NOT_IN_TEXT, Row
from absa_fl.errors import AbsaError
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.hardware import choose_device, place_to_predict
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.prediction.explanation import influential_words, leading_topics
from absa_fl.prediction.results import Explanation, Prediction
from absa_fl.prediction.summary import AspectSummary

CANNOT_TELL = (
    "aspect occurs again, and this model (sentence pooling, as in the paper preset) cannot tell "
    "occurrences apart"
)

# A chunk is sorted by length, so a large one wastes less on padding. These bound its memory.
_CHUNK_ROWS, _CHUNK_CHARACTERS, _EXPLAINED_ROWS = 1024, 400_000, 16

_MORE_MEMORY = "Close other programs that use the device, or give another --device."

Item = TypeVar("Item", Row, Mention)


class Predictor:
    def __init__(self, bundle: ModelBundle) -> None:
        self.pooling = bundle.classifier.pooling
        self._bundle, self._task = bundle, bundle.classifier.task
        self._featurizer = bundle.featurizer()
        self._topic_words = bundle.topics.top_words() if bundle.topics else []

    @classmethod
    def load(
        cls, folder: Path, device: str, precision: str, memory_class: type | None
    ) -> "Predictor":
        where = choose_device("cpu" if (device, precision) == ("auto", "int8") else device)
        bundle = ModelBundle.load(folder, memory_class)
        with out_of_memory_advice(_MORE_MEMORY):
            place_to_predict(bundle.classifier, where, precision)
        return cls(bundle)

    def predict(self, rows: Iterable[Row], explain: bool = False) -> Iterator[Prediction]:
        """Yield a prediction for each row. A row that cannot be scored keeps its place."""
        for chunk in _chunks(rows, _EXPLAINED_ROWS if explain else _CHUNK_ROWS):
            located = [row.mention() for row in chunk if not row.unusable()]
            probabilities, attention = self._infer([mention for mention, _ in located])
            scored = enumerate(zip(located, self._task.decode(probabilities), strict=True))
            for row in chunk:
                given = row.line, row.id, row.text, row.aspect.strip()
                if reason := row.unusable():
                    yield Prediction(*given, skipped=reason)
                    continue
                index, ((mention, note), decision) = next(scored)
                why = None
                if explain:
                    own, shares = (
                        None if attention is None else attention[index],
                        probabilities[index],
                    )
                    words = influential_words(mention, shares, self.probabilities, row.indent)
                    why = Explanation(leading_topics(own, self._topic_words), words)
                start = None if mention.start is None else mention.start + row.indent
                note = self._note(mention, note)
                yield Prediction(*given, start, decision, note=note, explanation=why)

    def summarize(
        self, summary: AspectSummary, reviews: Iterable[Row], explain: bool = False
    ) -> Iterator[Prediction]:
        """Yield a prediction for each mention, and count it in `summary` under its aspect."""
        for_names, for_rows = tee(summary.mentions(reviews))
        predictions = self.predict((found.row for found in for_rows), explain)
        for prediction, found in zip(predictions, for_names, strict=True):
            summary.count(named := replace(prediction, aspect=found.aspect))
            yield named

    def probabilities(self, mentions: Iterable[Mention]) -> Floats:
        """Return the calibrated probabilities, [mentions, classes]."""
        parts = [self._infer(chunk)[0] for chunk in _chunks(mentions, _CHUNK_ROWS)]
        return np.concatenate([np.empty((0, len(self._task.classes))), *parts])

    def _infer(self, mentions: Sequence[Mention]) -> tuple[Floats, Floats | None]:
        with out_of_memory_advice(_MORE_MEMORY):
            inputs = self._task.encode(self._featurizer, mentions)
            logits, attention = self._bundle.classifier.infer(inputs)
        if not np.isfinite(logits).all():
            raise AbsaError("The model gives numbers that are not finite. Train it again.")
        return softmax(logits / self._bundle.temperature, axis=1), attention

    def _note(self, mention: Mention, note: str) -> str:
        blind = self.pooling == "sentence" and note != NOT_IN_TEXT
        if blind and len(aspects.occurrences(mention.text, mention.aspect)) > 1:
            return CANNOT_TELL
        return note


def _chunks(items: Iterable[Item], most: int) -> Iterator[list[Item]]:
    chunk, characters = [], 0
    for item in items:
        chunk.append(item)
        characters += len(item.text) + len(item.aspect)
        if len(chunk) == most or characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
