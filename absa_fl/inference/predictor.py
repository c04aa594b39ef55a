"""Makes one prediction for each of a user's rows, in order, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import tee
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import softmax

from absa_fl.core.arrays import Floats
from absa_fl.core.errors import AbsaError
from absa_fl.data import aspects
from absa_fl.data.aspects import Span
from absa_fl.data.columns import polarity_at
from absa_fl.data.document import Mention
from absa_fl.data.provenance import TrainingTexts
from absa_fl.data.rows import Row
from absa_fl.data.sentences import own_sentence, sentence_around, sentence_spans
from absa_fl.inference.results import (
    CANNOT_TELL,
    NOT_LEARNT,
    Explanation,
    InfluentialWord,
    LeadingTopic,
    Prediction,
)
from absa_fl.inference.summary import AspectSummary
from absa_fl.model.backends.base import out_of_memory_advice
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.hardware import choose_device, place_to_predict
from absa_fl.tasks.base import Decision
from topic_model.corpus import split_words

# MERGED absa_fl.prediction.explanation:
# Why a prediction came out as it did: the memory's topics, and the sentence's words.

TOPICS = 4  # As in the paper's case study.
WORDS = 5
_TRIED_WORDS = 64  # Each costs a forward pass, so only those nearest the aspect are tried.


def leading_topics(attention: Floats | None, words: list[list[str]]) -> list[LeadingTopic]:
    """Return the topics with the most attention. A text without a topic word has none."""
    if attention is None or np.ptp(attention) < 1e-6:
        return []
    return [
        LeadingTopic(int(k) + 1, float(attention[k]), list(words[k]))
        for k in np.argsort(-attention, kind="stable")[:TOPICS]
    ]


def influential_words(
    mention: Mention, shares: Floats, predict: Callable[[Sequence[Mention]], Floats], indent: int
) -> list[InfluentialWord]:
    """Return the words whose removal changes the predicted polarity's probability the most."""
    first = mention.start or 0
    last = first if mention.start is None else first + len(mention.aspect)
    others = [(a, b) for a, b in aspects.words(mention.text) if b <= first or a >= last]
    tried = sorted(others, key=lambda span: max(first - span[1], span[0] - last))[:_TRIED_WORDS]
    label = shares.argmax()
    effects = shares[label] - predict([_without(mention, span) for span in tried])[:, label]
    return [
        InfluentialWord(mention.text[slice(*tried[i])], tried[i][0] + indent, float(effects[i]))
        for i in np.argsort(-np.abs(effects), kind="stable")[:WORDS]
    ]


def _without(mention: Mention, span: aspects.Span) -> Mention:
    """Remove a word and one space, since some tokenizers make a token of a second space."""
    before, after = mention.text[: span[0]], mention.text[span[1] :]
    if before.endswith(" ") and not after[:1].isalnum():
        before = before[:-1]
    elif not before:
        after = after.removeprefix(" ")
    text, start = before + after, mention.start
    if start is not None and span[0] < start:
        start -= len(mention.text) - len(text)
    return Mention(text, mention.aspect, start)


# MERGED absa_fl.prediction.asked_for:
# Weighs what a heading such as "Cons" asks for against what the model reads under it.

_SURE = 0.9


def under_its_heading(decision: Decision, row: Row, aspect: Span, sentence: Span) -> Decision:
    """Give an aspect the polarity that its heading asks for, unless its words say the opposite.

    They do if the model is sure of that, and the `sentence` has more to say than the aspect. The
    probabilities become the mean of the model's and the heading's.
    """
    if not (asked := polarity_at(row, aspect[0])):
        return decision
    label, probabilities = decision
    rest = f"{row.text[sentence[0] : aspect[0]]} {row.text[aspect[1] : sentence[1]]}"
    if label not in (asked, "neutral") and probabilities[label] >= _SURE and split_words(rest):
        return decision
    return Decision(asked, {name: (p + (name == asked)) / 2 for name, p in probabilities.items()})


# MERGED absa_fl.prediction.predictor:
# (the docstring above is this part's)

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
