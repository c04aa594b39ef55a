"""Asks the teacher about sentences in which nobody has marked an aspect.

A model that reads the text alone gives a polarity for every word in one pass. So each word that
could be an aspect counts as one, and a sentence teaches as much as several labelled examples.

A teacher that reads categories is asked about a few names for each sentence: those under which it
files the sentence's opinions, and others that it could take for them.
"""

import random
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from absa_fl.config.manifest import Extraction
from absa_fl.core.arrays import Floats, Ints, softmax, starts
from absa_fl.core.versioned import TensorFormat
from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.base_data import base_datasets
from absa_fl.data.categories import Categories
from absa_fl.data.document import Mention
from absa_fl.distillation.sentences import could_be_aspect
from absa_fl.model.loaded import LoadedModel
from absa_fl.model.runtime import Batch, require_finite
from absa_fl.tasks.encoding import Featurizer, encode_words
from absa_fl.tasks.found import NO_SPAN, Found, Whole, likely_spans
from absa_fl.tasks.inputs import HeadNumber, Inputs

_LEAST_CONFIDENCE = 0.1  # Of a span that is asked about. The student may find a doubtful one too.
_DETERMINERS = frozenset("a an the my our your his her its their this these".split())
_NAMES = 8  # So many categories are tried for each sentence.

Names = Sequence[Sequence[str]]  # Each sentence's list of categories, if there are any lists.


def _migrate(stored: dict[str, Any], version: int) -> None:
    stored.setdefault("names", [])


_FORMAT = TensorFormat(
    "teacher's answers", 2, "Remove it, and the teacher is asked again.", _migrate
)


@dataclass(frozen=True)
class Answers:
    """The teacher's logits for U units of some sentences. A polarity's are calibrated.

    A unit is a row of six numbers: its sentence, its head, the start and end of its span, and
    those of its partner. A missing span is two zeros. Spans count characters, so they suit any
    student's tokenizer. An opinion has a category's unit for each of its sentence's `names`.
    """

    units: Ints  # [U, 6]
    logits: Floats  # [U, C]
    names: Names = ()

    def save(self, file: Path) -> None:
        _FORMAT.write(file, {"names": self.names}, {"units": self.units, "logits": self.logits})

    @classmethod
    def load(cls, file: Path) -> Self:
        stored = _FORMAT.read(file)
        return cls(stored.arrays["units"], stored.arrays["logits"], stored.fields["names"])


class Teacher:
    """A trained model, of either task."""

    def __init__(self, model: LoadedModel) -> None:
        self._model, self._featurizer = model, model.featurizer
        self._lists = lists_to_teach(model.extraction)
        self._categories = tuple(chain(*self._lists))
        self._list_of = [part for part in self._lists for _ in part]  # For each of the categories.

    def answer(self, sentences: Sequence[str]) -> Answers:
        """Return a polarity for each possible aspect, and what each further trained head says."""
        if self._featurizer.aspect_segment and not self._model.extraction:
            return self._about_one_word_each(sentences)
        words = [(i, *span) for i, text in enumerate(sentences) for span in words_and_signs(text)]
        table = np.array(words)
        content = table[[could_be_aspect(sentences[i][start:end]) for i, start, end in words]]
        units = [units_of(HeadNumber.POLARITY, content[:, 0], content[:, 1:])]
        if not (extraction := self._model.extraction):
            return self._ask(sentences, units)
        heads = [HeadNumber.ASPECT_TAG] + [HeadNumber.OPINION_TAG] * extraction.opinions
        units += [units_of(head, table[:, 0], table[:, 1:]) for head in heads]
        if extraction.implicit:
            whole = np.array([(0, len(text)) for text in sentences])
            heads = [HeadNumber.COMPLAINT, HeadNumber.PRAISE]
            units += [units_of(head, np.arange(len(sentences)), whole) for head in heads]
        tagged, opinions = self._tag(sentences, np.concatenate(units), extraction.threshold)

        # The remaining units follow from the spans that the teacher has found.
        units = [_links(tagged)]
        if extraction.implicit:
            spans = _spans(tagged, HeadNumber.OPINION_TAG)
            units.append(units_of(HeadNumber.WORDS_POLARITY, spans[:, 0], spans[:, 1:]))
        names: Names = ()
        if self._lists:
            names = [
                self._names(text, opinions[opinions[:, 0] == place, -1])
                for place, text in enumerate(sentences)
            ]
            units.append(_category_units(opinions, names))
        more = self._ask(sentences, units, names)
        return Answers(
            np.vstack([tagged.units, more.units]), np.vstack([tagged.logits, more.logits]), names
        )

    def _ask(self, sentences: Sequence[str], parts: list[Ints], names: Names = ()) -> Answers:
        units = np.concatenate(parts)
        inputs, rows = encode_units(self._featurizer, sentences, units, names)
        runtime = self._model.runtime
        logits = (
            runtime.infer_all(inputs)
            if self._model.extraction
            else runtime.infer(inputs.pooled(self._model.pooling)).logits
        )
        return self._calibrated(Answers(units[rows], logits))

    def _tag(self, sentences: Sequence[str], units: Ints, threshold: float) -> tuple[Answers, Ints]:
        """Do as `_ask`, and also return the whole opinions that the teacher finds.

        Each is a row of six numbers: its sentence, its aspect, its words, and the place of its
        category among those of all the lists, or -1. Spans count characters.
        """
        model, parts = self._model, []
        inputs, rows = encode_units(self._featurizer, sentences, units)
        thresholds, names = (
            np.full(len(inputs), threshold),
            model.category_vectors(self._categories),
        )

        def search(batch: Batch) -> None:
            parts.append(model.find(batch, thresholds, names))

        logits, found = model.runtime.infer_all(inputs, search), Found.join(parts)
        units = units[rows]

        is_word = units[:, 1] == HeadNumber.ASPECT_TAG
        words = np.column_stack([units[:, [0, 2, 3]], inputs.spans])[is_word].tolist()
        start_of = {(place, first): start for place, start, _, first, _ in words}
        end_of = {(place, after): end for place, _, end, _, after in words}

        def in_characters(place: int, first: int, after: int) -> Span:
            return (start_of[place, first], end_of[place, after]) if after else NO_SPAN

        places = np.unique(units[:, 0])[found.whole[:, Whole.EXAMPLE]].tolist()
        opinions = [
            (
                place,
                *in_characters(place, *row[Whole.ASPECT : Whole.WORDS]),
                *in_characters(place, *row[Whole.WORDS : Whole.POLARITY]),
                row[Whole.CATEGORY],
            )
            for place, row in zip(places, found.whole.tolist(), strict=True)
        ]
        return self._calibrated(Answers(units, logits)), np.array(opinions, int).reshape(-1, 6)

    def _names(self, sentence: str, filed: Ints) -> list[str]:
        """Word the categories that are `filed` in a sentence, and others from the first's list."""
        draw = _generator(sentence)
        places = filed[filed >= 0].tolist()
        others = self._list_of[places[0]] if places else draw.choice(self._lists)
        chosen = [self._categories[place] for place in places] + draw.sample(others, len(others))
        return [draw.choice(category.wordings()) for category in dict.fromkeys(chosen)][:_NAMES]

    def _about_one_word_each(self, sentences: Sequence[str]) -> Answers:
        """Ask about one word a sentence, since with an aspect segment each word takes a pass."""
        spans = [*map(_likely_aspect, sentences)]
        mentions = [
            Mention(text, text[start:end], start)
            for text, (start, end) in zip(sentences, spans, strict=True)
        ]
        inputs = self._featurizer.encode(mentions).pooled(self._model.pooling)
        logits, _ = self._model.runtime.infer(inputs)
        units = units_of(HeadNumber.POLARITY, np.arange(len(sentences)), np.array(spans))
        return self._calibrated(Answers(units, logits))

    def _calibrated(self, answers: Answers) -> Answers:
        require_finite(answers.logits)
        is_polarity = answers.units[:, 1:2] == HeadNumber.POLARITY
        divisors = np.where(is_polarity, self._model.temperature, 1)
        return Answers(answers.units, (answers.logits / divisors).astype(np.float32))


def lists_to_teach(extraction: Extraction | None) -> list[Categories]:
    """Return a teacher's own list of categories, or without one, those of the bundled corpus."""
    if not (extraction and extraction.reads_categories):
        return []
    if extraction.categories:
        return [extraction.categories]
    (corpus,) = base_datasets(None)
    return [*corpus.lists.values()]


def encode_units(
    featurizer: Featurizer, sentences: Sequence[str], units: Ints, names: Names = ()
) -> tuple[Inputs, Ints]:
    """Encode each sentence once, with all its `units`, and return each encoded unit's row there.

    A unit that has no token is left out, and so is a sentence without any unit.
    """
    inputs, characters = encode_words(featurizer, sentences)
    offsets = starts(np.array([len(sentence) for sentence in sentences]))
    word_starts, word_ends = (characters + inputs.per_unit(offsets)[:, None]).T

    def in_tokens(spans: Ints) -> tuple[Ints, Ints]:
        start, end = (spans + offsets[units[:, 0], None]).T
        first, last = np.searchsorted(word_ends, start, "right"), word_starts.searchsorted(end) - 1
        tokens = inputs.spans[first.clip(max=inputs.units - 1), 0], inputs.spans[last, 1]
        return np.column_stack(tokens), first <= last

    spans, has_span = in_tokens(units[:, 2:4])
    partners, has_partner = in_tokens(units[:, 4:])
    no_aspect, is_pair = units[:, 3] == 0, units[:, 5] > 0
    spans[no_aspect] = 0, 1  # The first token stands for it.
    rows = np.flatnonzero((has_span | no_aspect) & (has_partner | ~is_pair))
    rows = rows[np.argsort(units[rows, 0], kind="stable")]
    counts = np.bincount(units[rows, 0], minlength=len(sentences))
    encoded = replace(
        inputs,
        spans=spans[rows],
        unit_counts=counts,
        heads=units[rows, 1].astype(np.int8),
        partners=(partners * is_pair[:, None])[rows],
    )
    if names:
        tokens, lengths = featurizer.category_names([*chain(*names)])
        sizes = np.array([*map(len, names)], dtype=np.int32)
        encoded = replace(encoded, name_tokens=tokens, name_lengths=lengths, name_counts=sizes)
    return encoded.take(np.flatnonzero(counts)), rows


def units_of(head: HeadNumber, sentences: Ints, spans: Ints, opinions: Ints | None = None) -> Ints:
    """Return the units [U, 6] of one head, from their `sentences` [U] and their spans [U, 2]."""
    partners = np.zeros_like(spans) if opinions is None else opinions
    return np.column_stack([sentences, np.full(len(spans), head), spans, partners]).astype(np.int32)


def _likely_aspect(sentence: str) -> Span:
    """Draw a word that could be an aspect, and if possible one after "the", "my" or the like."""
    spans = words_and_signs(sentence)
    words = [sentence[start:end].lower() for start, end in spans]
    possible = [place for place, word in enumerate(words) if could_be_aspect(word)]
    likely = [place for place in possible if place and words[place - 1] in _DETERMINERS]
    return spans[_generator(sentence).choice(likely or possible or [0])]


def _generator(sentence: str) -> random.Random:
    return random.Random(zlib.crc32(sentence.encode()))


def _category_units(opinions: Ints, names: Names) -> Ints:
    """Return a unit for each name of each opinion, and of each sentence as a whole."""
    whole_sentences = np.pad(np.arange(len(names))[:, None], ((0, 0), (0, 4)))
    asked = np.unique(np.vstack([whole_sentences, opinions[:, :5]]), axis=0)
    asked = np.repeat(asked, [len(names[place]) for place in asked[:, 0]], axis=0)
    return units_of(HeadNumber.CATEGORY, asked[:, 0], asked[:, 1:3], asked[:, 3:])


def _links(tagged: Answers) -> Ints:
    """Return a unit for each pair of a likely aspect and a likely opinion in one sentence."""
    aspects = _spans(tagged, HeadNumber.ASPECT_TAG)
    opinions = _spans(tagged, HeadNumber.OPINION_TAG)
    of_aspect, of_opinion = np.nonzero(aspects[:, :1] == opinions[:, 0])
    pairs = aspects[of_aspect]
    return units_of(HeadNumber.LINK, pairs[:, 0], pairs[:, 1:], opinions[of_opinion, 1:])


def _spans(tagged: Answers, head: HeadNumber) -> Ints:
    """Return the sentence, the start and the end of each span that this head's tags make likely."""
    of_head = tagged.units[:, 1] == head
    words, tags = tagged.units[of_head], softmax(tagged.logits[of_head])
    first, last, _ = likely_spans(tags, words[:, 0], _LEAST_CONFIDENCE)
    return np.column_stack([words[first, 0], words[first, 2], words[last, 3]])
