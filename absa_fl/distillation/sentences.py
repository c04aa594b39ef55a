"""The unlabelled sentences that the teacher is asked about."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from absa_fl.data.aspects import words_and_signs
from absa_fl.data.formats.passage import detokenize
from absa_fl.data.prose import words_at
from absa_fl.data.sentences import windows
from absa_fl.tasks.encoding import Featurizer
from topic_model.corpus import Reader, review_of, split_words

_TOKENISED = re.compile(r" (?:n't|[.,!?])(?: |$)")


def draw_sentences(
    domains: Sequence[Sequence[Path]], read: Reader, count: int, seed: int, implicit: bool = False
) -> list[str]:
    """Take up to `count` distinct sentences, from each domain's files in turn.

    A higher `count` gives the same sentences first, so the teacher's earlier answers still serve.
    A sentence needs a possible aspect, unless the teacher finds `implicit` opinions too, such as
    "Never again!".
    """
    seen: set[str] = set()

    def of_domain(files: Sequence[Path]) -> Iterator[str]:
        lines = [line for file in files for line in read(file)]
        random.Random(seed).shuffle(lines)
        for sentence in chain.from_iterable(map(_sentences, lines)):
            words = (sentence[slice(*word)] for word in words_and_signs(sentence))
            if sentence not in seen and any(implicit or could_be_aspect(word) for word in words):
                seen.add(sentence)
                yield sentence

    in_turn = chain.from_iterable(zip_longest(*map(of_domain, domains)))
    return list(islice(filter(None, in_turn), count))


def lower_if_uncased(sentences: Sequence[str], student: Featurizer) -> list[str]:
    """Put the sentences in lower case, and keep each once, if the `student` cannot see capitals.

    Otherwise a teacher's answers would depend on something that the student cannot learn from.
    """
    upper, lower = student.tokenize(["THE", "the"])
    return [*dict.fromkeys(map(str.lower, sentences) if upper.ids == lower.ids else sentences)]


def could_be_aspect(word: str) -> bool:
    """Return whether a word is no sign, number or stop word. In Chinese, it is one character."""
    return bool(split_words(word)) or (word.isalpha() and not word.isascii())


def _sentences(line: str) -> Iterator[str]:
    """Divide a review as a model that finds aspects would."""
    text = review_of(line)
    text = detokenize(text) if _TOKENISED.search(text) else text
    for window in windows(text):
        yield " ".join(words_at(text, window.span).split())
