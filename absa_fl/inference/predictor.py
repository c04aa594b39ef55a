"""Judges the aspects that a user names, and explains each answer on request.

`answer_in_chunks` is the loop that `predict` and `extract` share. It keeps the rows in order, and
the memory flat.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import tee
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from absa_fl.core.arrays import Floats, softmax
from absa_fl.core.errors import AbsaError
from absa_fl.core.threads import in_threads, usable_cores
from absa_fl.data import aspects
from absa_fl.data.aspects import Span
from absa_fl.data.columns import polarity_at
from absa_fl.data.document import Mention
from absa_fl.data.provenance import TrainingTexts
from absa_fl.data.rows import Row
from absa_fl.data.sentences import in_its_sentence, sentence_around, sentence_spans
from absa_fl.inference.results import (
    NOT_LEARNT,
    Explanation,
    InfluentialWord,
    LeadingTopic,
    Prediction,
    Result,
)
from absa_fl.inference.summary import AspectSummary
from absa_fl.model.loaded import LoadedModel
from absa_fl.model.runtime import require_finite
from absa_fl.tasks.base import Decision
from topic_model.corpus import split_words

# A chunk is sorted by length, so a large one wastes less on padding. These bound its memory.
_CHUNK_ROWS, _CHUNK_CHARACTERS, _EXPLAINED_ROWS = 1024, 400_000, 16
_CONTEXTS = ("auto", "sentence", "text")
# If it is unknown what a model learnt from, no aspect is skipped and no text is cut.
_UNKNOWN_TRAINING = TrainingTexts(absent_aspects=True, whole_reviews=True)
_CANNOT_TELL = (
    "aspect occurs again, and this model (sentence pooling, as in the paper preset) cannot tell "
    "occurrences apart"
)
_SURE = 0.9  # With this probability, the model overrules a heading such as "Cons".
_EXPLAINING_TOPICS = 4  # As in the paper's case study.
_EXPLAINING_WORDS = 5
_TRIED_WORDS = 64  # Each costs a forward pass, so only those nearest the aspect are tried.

_Item = TypeVar("_Item")
_Text = TypeVar("_Text", Row, Mention)
_Result = TypeVar("_Result", bound=Result)


class _Question(NamedTuple):
    row: Row
    mention: Mention  # In the context that the model reads.
    start: int | None  # Of the aspect, in the text as it was given.
    note: str


class Predictor:
    """A model that is ready to judge named aspects.

    `context` is "sentence" or "text", or "auto" for the one that the model learnt from.
    """

    def __init__(self, model: LoadedModel, context: str = "auto") -> None:
        if context not in _CONTEXTS:
            raise AbsaError(f"There is no context {context!r}. Choose from {', '.join(_CONTEXTS)}.")
        self.model, self.task = model, model.task
        self.learnt_from = model.learnt_from or _UNKNOWN_TRAINING
        # A review's mentions come one after the other.
        self.why_unreadable = lru_cache(maxsize=1)(model.readability().fault)
        self._topic_words = model.topics.top_words() if model.topics else []
        self._reads_whole_texts = (
            self.learnt_from.whole_reviews if context == "auto" else context == "text"
        )

    @classmethod
    def load(
        cls,
        folder: Path,
        device: str,
        precision: str,
        memory_class: type | None,
        context: str = "auto",
    ) -> "Predictor":
        return cls(LoadedModel.load(folder, device, precision, memory_class), context)

    def predict(
        self, rows: Iterable[Row], explain: bool = False, absent_aspects: bool = False
    ) -> Iterator[Prediction]:
        """Yield a prediction for each row. A row that cannot be scored keeps its place.

        With `absent_aspects`, an aspect that its text lacks is scored whatever the model learnt.
        """
        return answer_in_chunks(
            rows,
            ask=partial(self._question, absent_aspects=absent_aspects),
            answer=partial(self._answer, explain=explain),
            skip=lambda row, why: Prediction(row, row.aspect.strip(), skipped=why),
            overlaps=self.model.runtime.is_thread_safe,
            most_rows=_EXPLAINED_ROWS if explain else _CHUNK_ROWS,
        )

    def summarize(
        self, summary: AspectSummary, reviews: Iterable[Row], explain: bool = False
    ) -> Iterator[Prediction]:
        """Yield a prediction for each mention, and count it in `summary` under its aspect."""
        for_names, for_rows = tee(summary.mentions(reviews, self.why_unreadable))
        predictions = self.predict((mention.row for mention in for_rows), explain)
        for prediction, mention in zip(predictions, for_names, strict=True):
            summary.count(renamed := replace(prediction, aspect=mention.aspect))
            yield renamed

    def probabilities(self, mentions: Iterable[Mention]) -> Floats:
        """Return the calibrated probabilities, [mentions, classes]."""
        return self._probabilities(map(self.in_context, mentions))

    def in_context(self, mention: Mention) -> Mention:
        """Return the mention with as much of its text as the model is to read."""
        if self._reads_whole_texts:
            return mention
        return in_its_sentence(mention, even_if_short=bool(self.model.extraction))

    def why_skipped(self, row: Row, needs_aspect: bool = True) -> str:
        """Return why `predict` would skip a row, or without `needs_aspect`, why `extract` would."""
        if not needs_aspect:
            return row.unusable(needs_aspect=False) or self.why_unreadable(row.text)
        question = self._question(row, absent_aspects=False)
        return question if isinstance(question, str) else ""

    def _question(self, row: Row, absent_aspects: bool) -> _Question | str:
        """Return what the model is asked about a row, or the reason to skip it."""
        if reason := row.unusable() or self.why_unreadable(row.text):
            return reason
        whole, note = row.mention()
        mention = self.in_context(whole)
        if whole.start is None:
            is_scored = absent_aspects or self.learnt_from.absent_aspects
            return _Question(row, mention, None, note) if is_scored else NOT_LEARNT
        pools_sentence = self.model.pooling == "sentence"
        if pools_sentence and len(aspects.occurrences(mention.text, mention.aspect)) > 1:
            note = _CANNOT_TELL
        return _Question(row, mention, whole.start + row.indent, note)

    def _answer(self, questions: list[_Question], explain: bool) -> Iterator[Prediction]:
        probabilities, attention = self._infer([question.mention for question in questions])
        for index, decision in enumerate(self.task.decode(probabilities)):
            row, mention, start, note = questions[index]
            explanation = None
            if explain:
                offset = row.indent if start is None else start - (mention.start or 0)
                topics = [] if attention is None else self._leading_topics(attention[index])
                words = self._influential_words(mention, probabilities[index], offset)
                explanation = Explanation(topics, words)
            if start is not None and polarity_at(row, start):
                span = start, start + len(mention.aspect)
                sentence = sentence_around(sentence_spans(row.text), span)
                decision = under_its_heading(decision, row, span, sentence)
            yield Prediction(row, row.aspect.strip(), start, decision, explanation, note=note)

    def _leading_topics(self, attention: Floats) -> list[LeadingTopic]:
        """Return the topics with the most attention. A text without a topic word has none."""
        if np.ptp(attention) < 1e-6:
            return []
        return [
            LeadingTopic(int(topic) + 1, float(attention[topic]), list(self._topic_words[topic]))
            for topic in np.argsort(-attention, kind="stable")[:_EXPLAINING_TOPICS]
        ]

    def _influential_words(
        self, mention: Mention, probabilities: Floats, offset: int
    ) -> list[InfluentialWord]:
        """Return the words whose removal changes the predicted polarity's probability the most.

        `offset` is where the mention's text begins in the text as it was given.
        """
        first, after = mention.span or (0, 0)
        others = [(a, b) for a, b in aspects.words(mention.text) if b <= first or a >= after]
        tried = sorted(others, key=lambda span: max(first - span[1], span[0] - after))
        del tried[_TRIED_WORDS:]
        label = probabilities.argmax()
        without_each = self._probabilities(_without(mention, span) for span in tried)
        effects = probabilities[label] - without_each[:, label]
        return [
            InfluentialWord(mention.text[slice(*tried[i])], tried[i][0] + offset, float(effects[i]))
            for i in np.argsort(-np.abs(effects), kind="stable")[:_EXPLAINING_WORDS]
        ]

    def _probabilities(self, mentions: Iterable[Mention]) -> Floats:
        parts = [self._infer(chunk)[0] for chunk in chunks(mentions, _CHUNK_ROWS)]
        return np.concatenate([np.empty((0, len(self.task.classes))), *parts])

    def _infer(self, mentions: Sequence[Mention]) -> tuple[Floats, Floats | None]:
        """Return the probabilities, and the attention on each topic if the model has a memory."""
        inputs = self.task.encode(self.model.featurizer, mentions).pooled(self.model.pooling)
        logits, attention = self.model.runtime.infer(inputs)
        require_finite(logits)
        return softmax(logits / self.model.temperature), attention


def answer_in_chunks(
    rows: Iterable[Row],
    ask: Callable[[Row], _Item | str],
    answer: Callable[[list[_Item]], Iterator[_Result]],
    skip: Callable[[Row, str], _Result],
    overlaps: bool,
    most_rows: int = _CHUNK_ROWS,
) -> Iterator[_Result]:
    """Yield a result for each row, in order, and read at most three chunks ahead.

    `ask` turns a row into a question for the model, or else gives the reason to `skip` it.
    `answer` runs the model on all questions of a chunk. If it `overlaps`, two chunks are answered
    at a time, so that the encoder has work while rows are read and results are written.
    """

    def results(asked: tuple[list[Row], list[_Item | str]]) -> list[_Result]:
        chunk, questions = asked
        answers = answer([question for question in questions if not isinstance(question, str)])
        return [
            skip(row, question) if isinstance(question, str) else next(answers)
            for row, question in zip(chunk, questions, strict=True)
        ]

    asked = ((chunk, [*map(ask, chunk)]) for chunk in chunks(rows, most_rows))
    threads = min(usable_cores(), 2) if overlaps else 1
    for of_chunk in in_threads(results, asked, threads, ahead=3):
        yield from of_chunk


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


def _without(mention: Mention, span: Span) -> Mention:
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


def chunks(items: Iterable[_Text], most: int = _CHUNK_ROWS) -> Iterator[list[_Text]]:
    """Group the items, with at `most` so many in a chunk, and fewer if their texts are long."""
    chunk, characters = [], 0
    for item in items:
        chunk.append(item)
        characters += len(item.text) + len(item.aspect)
        if len(chunk) == most or characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
