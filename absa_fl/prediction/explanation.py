"""Why a prediction came out as it did: the memory's topics, and the sentence's words."""

from collections.abc import Callable, Sequence

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.data import aspects
from absa_fl.data.document import Mention
from absa_fl.prediction.results import InfluentialWord, LeadingTopic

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
