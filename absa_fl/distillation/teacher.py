"""Asks the teacher about sentences in which nobody has marked an aspect.

A model that reads the text alone gives a polarity for every word in one pass. So each word that
could be an aspect counts as one, and a sentence teaches as much as several labelled examples.
"""

import random
import zlib
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from absa_fl.arrays import Ints
from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.document import Mention
from absa_fl.distillation.answers import Answers, encode_units, units_of
from absa_fl.distillation.sentences import could_be_aspect
from absa_fl.features.inputs import Head
from absa_fl.model.bundle import ModelBundle
from absa_fl.prediction.predictor import require_finite
from absa_fl.tasks.found import likely_spans

_LEAST_CONFIDENCE = 0.1  # Of a span that is asked about. The student may find a doubtful one too.
_DETERMINERS = frozenset("a an the my our your his her its their this these".split())


class Teacher:
    def __init__(self, bundle: ModelBundle) -> None:
        self._bundle, self._featurizer = bundle, bundle.featurizer()

    def answer(self, sentences: Sequence[str]) -> Answers:
        if self._bundle.aspect_segment and not self._bundle.extraction:
            return self._about_one_word_each(sentences)
        words = [(i, *span) for i, text in enumerate(sentences) for span in words_and_signs(text)]
        table = np.array(words)
        content = table[[could_be_aspect(sentences[i][start:end]) for i, start, end in words]]
        units = [units_of(Head.POLARITY, content[:, 0], content[:, 1:])]
        if not (extraction := self._bundle.extraction):
            return self._ask(sentences, units)
        heads = [Head.ASPECT_TAG] + [Head.OPINION_TAG] * extraction.opinions
        tagged = self._ask(
            sentences, units + [units_of(h, table[:, 0], table[:, 1:]) for h in heads]
        )
        if not extraction.opinions:
            return tagged
        return Answers.join([tagged, self._ask(sentences, [_links(tagged)])])

    def _ask(self, sentences: Sequence[str], parts: list[Ints]) -> Answers:
        units = np.concatenate(parts)
        inputs, rows = encode_units(self._featurizer, sentences, units)
        return self._calibrated(Answers(units[rows], self._bundle.classifier.infer(inputs).logits))

    def _about_one_word_each(self, sentences: Sequence[str]) -> Answers:
        """A model with an aspect segment needs a pass for each word, so it is asked about one."""
        spans = [*map(_likely_aspect, sentences)]
        mentions = [
            Mention(text, text[start:end], start)
            for text, (start, end) in zip(sentences, spans, strict=True)
        ]
        logits, _ = self._bundle.classifier.infer(self._featurizer.encode(mentions))
        units = units_of(Head.POLARITY, np.arange(len(sentences)), np.array(spans))
        return self._calibrated(Answers(units, logits))

    def _calibrated(self, answers: Answers) -> Answers:
        require_finite(answers.logits)
        divisors = np.where(answers.units[:, 1:2] == Head.POLARITY, self._bundle.temperature, 1)
        return Answers(answers.units, (answers.logits / divisors).astype(np.float32))


def _likely_aspect(sentence: str) -> Span:
    """Draw a word that could be an aspect, and if possible one after "the", "my" or the like."""
    spans = words_and_signs(sentence)
    words = [sentence[start:end].lower() for start, end in spans]
    possible = [place for place, word in enumerate(words) if could_be_aspect(word)]
    likely = [place for place in possible if place and words[place - 1] in _DETERMINERS]
    chance = random.Random(zlib.crc32(sentence.encode()))
    return spans[chance.choice(likely or possible or [0])]


def _links(tagged: Answers) -> Ints:
    """Return a unit for each pair of a likely aspect and a likely opinion in one sentence."""
    aspects, opinions = (_spans(tagged, head) for head in (Head.ASPECT_TAG, Head.OPINION_TAG))
    of_aspect, of_opinion = np.nonzero(aspects[:, :1] == opinions[:, 0])
    pairs = aspects[of_aspect]
    return units_of(Head.LINK, pairs[:, 0], pairs[:, 1:], opinions[of_opinion, 1:])


def _spans(tagged: Answers, head: Head) -> Ints:
    """Return the sentence, the start and the end of each span that this head's tags make likely."""
    own = tagged.units[:, 1] == head
    words, tags = tagged.units[own], softmax(tagged.logits[own], axis=1)
    first, last, _ = likely_spans(tags, words[:, 0], _LEAST_CONFIDENCE)
    return np.column_stack([words[first, 0], words[first, 2], words[last, 3]])
