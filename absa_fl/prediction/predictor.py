"""Makes one prediction for each of a user's rows, in order, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import tee
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import softmax

from absa_fl.arrays import Floats
from absa_fl.data import aspects
from absa_fl.data.document import Mention
from absa_fl.data.headings import polarity_at
from absa_fl.data.rows import Row
from absa_fl.data.sentences import own_sentence, sentence_around, sentence_spans
from absa_fl.data.training_texts import TrainingTexts
from absa_fl.errors import AbsaError
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.hardware import choose_device, place_to_predict
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.prediction.asked_for import under_its_heading
from absa_fl.prediction.explanation import influential_words, leading_topics
from absa_fl.prediction.notes import CANNOT_TELL, NOT_LEARNT
from absa_fl.prediction.results import Explanation, Prediction
from absa_fl.prediction.summary import AspectSummary

# A chunk is sorted by length, so a large one wastes less on padding. These bound its memory.
_CHUNK_ROWS, _CHUNK_CHARACTERS, _EXPLAINED_ROWS = 1024, 400_000, 16

MORE_MEMORY = "Close other programs that use the device, or give another --device."

_CONTEXTS = ("auto", "sentence", "text")

Item = TypeVar("Item")


class _Question(NamedTuple):
    mention: Mention  # In the context that the model reads.
    start: int | None  # Of the aspect, in the text as it was given.
    note: str


class Predictor:
    """`context` is "sentence" or "text", or "auto" for the one that the model learnt from."""

    def __init__(self, bundle: ModelBundle, context: str = "auto") -> None:
        self.pooling, self.hold_out = bundle.classifier.pooling, bundle.hold_out
        self.bundle, self._task = bundle, bundle.classifier.task
        self._featurizer = bundle.featurizer()
        # A review's mentions come one after the other.
        self.why_unreadable = lru_cache(maxsize=1)(bundle.readability().fault)
        self._topic_words = bundle.topics.top_words() if bundle.topics else []
        # A model of release 0.1.0 has no record, and answers as it did then.
        learnt = bundle.learnt_from or TrainingTexts(absent_aspects=True, whole_reviews=True)
        self.learnt_absent_aspects = learnt.absent_aspects
        if context not in _CONTEXTS:
            raise AbsaError(f"There is no context {context!r}. Choose from {', '.join(_CONTEXTS)}.")
        self._reads_whole_texts = learnt.whole_reviews if context == "auto" else context == "text"

    @classmethod
    def load(
        cls,
        folder: Path,
        device: str,
        precision: str,
        memory_class: type | None,
        context: str = "auto",
    ) -> "Predictor":
        where = choose_device("cpu" if (device, precision) == ("auto", "int8") else device)
        bundle = ModelBundle.load(folder, memory_class)
        with out_of_memory_advice(MORE_MEMORY):
            place_to_predict(bundle.classifier, where, precision)
        return cls(bundle, context)

    def predict(
        self, rows: Iterable[Row], explain: bool = False, absent_aspects: bool = False
    ) -> Iterator[Prediction]:
        """Yield a prediction for each row. A row that cannot be scored keeps its place.

        With `absent_aspects`, an aspect that its text lacks is scored whatever the model learnt.
        """
        for chunk in chunks(rows, _EXPLAINED_ROWS if explain else _CHUNK_ROWS, _characters):
            asked = [self._question(row, absent_aspects) for row in chunk]
            mentions = [one.mention for one in asked if isinstance(one, _Question)]
            probabilities, attention = self._infer(mentions)
            scored = enumerate(self._task.decode(probabilities))
            for row, question in zip(chunk, asked, strict=True):
                given = row.line, row.row, row.id, row.text, row.aspect.strip(), row.columns
                if isinstance(question, str):
                    yield Prediction(*given, skipped=question)
                    continue
                (index, decision), (mention, start, note), why = next(scored), question, None
                if explain:
                    indent = row.indent if start is None else start - (mention.start or 0)
                    words = influential_words(mention, probabilities[index], self._scores, indent)
                    own = None if attention is None else attention[index]
                    why = Explanation(leading_topics(own, self._topic_words), words)
                if start is not None and polarity_at(row, start):
                    span = start, start + len(mention.aspect)
                    sentence = sentence_around(sentence_spans(row.text), span)
                    decision = under_its_heading(decision, row, span, sentence)
                part = None if start is None else row.part_at(start)
                yield Prediction(*given, start, decision, note=note, explanation=why, part=part)

    def summarize(
        self, summary: AspectSummary, reviews: Iterable[Row], explain: bool = False
    ) -> Iterator[Prediction]:
        """Yield a prediction for each mention, and count it in `summary` under its aspect."""
        for_names, for_rows = tee(summary.mentions(reviews, self.why_unreadable))
        predictions = self.predict((found.row for found in for_rows), explain)
        for prediction, found in zip(predictions, for_names, strict=True):
            summary.count(named := replace(prediction, aspect=found.aspect))
            yield named

    def probabilities(self, mentions: Iterable[Mention]) -> Floats:
        """Return the calibrated probabilities, [mentions, classes]."""
        return self._scores(map(self.in_context, mentions))

    def in_context(self, mention: Mention) -> Mention:
        """Return the mention with as much of its text as the model is to read."""
        if self._reads_whole_texts:
            return mention
        return own_sentence(mention, even_if_short=bool(self.bundle.extraction))

    def _question(self, row: Row, absent_aspects: bool) -> _Question | str:
        """Return what the model is asked about a row, or the reason to skip it."""
        if reason := row.unusable() or self.why_unreadable(row.text):
            return reason
        whole, note = row.mention()
        if whole.start is None and not (absent_aspects or self.learnt_absent_aspects):
            return NOT_LEARNT
        mention = self.in_context(whole)
        if self.pooling == "sentence" and whole.start is not None:
            again = len(aspects.occurrences(mention.text, mention.aspect)) > 1
            note = CANNOT_TELL if again else note
        return _Question(mention, None if whole.start is None else whole.start + row.indent, note)

    def _scores(self, mentions: Iterable[Mention]) -> Floats:
        parts = [self._infer(chunk)[0] for chunk in chunks(mentions, _CHUNK_ROWS, _characters)]
        return np.concatenate([np.empty((0, len(self._task.classes))), *parts])

    def _infer(self, mentions: Sequence[Mention]) -> tuple[Floats, Floats | None]:
        with out_of_memory_advice(MORE_MEMORY):
            inputs = self._task.encode(self._featurizer, mentions)
            logits, attention = self.bundle.classifier.infer(inputs)
        require_finite(logits)
        return softmax(logits / self.bundle.temperature, axis=1), attention


def require_finite(logits: Floats) -> None:
    if not np.isfinite(logits).all():
        raise AbsaError("The model gives numbers that are not finite. Train it again.")


def _characters(item: Row | Mention) -> int:
    return len(item.text) + len(item.aspect)


def chunks(items: Iterable[Item], most: int, size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Group the items, with at `most` so many in a chunk. `size` gives an item's characters."""
    chunk, characters = [], 0
    for item in items:
        chunk.append(item)
        characters += size(item)
        if len(chunk) == most or characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
