"""A corpus as sparse bags of words."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer

from absa_fl.errors import AbsaError
from topic_model.corpus import Reader, read_corpus, text_lines
from topic_model.settings import TopicSettings
from topic_model.topics import TOP_WORDS

MIN_SENTENCES = 20


@dataclass(frozen=True)
class Counts:
    bags: csr_matrix  # [sentences, words]
    vocabulary: list[str]

    @property
    def sentences(self) -> int:
        return int(self.bags.shape[0])

    @property
    def word_counts(self) -> NDArray[np.int64]:
        return np.asarray(self.bags.sum(axis=0), dtype=np.int64).ravel()


def count_words(
    domains: Sequence[Sequence[Path]],
    settings: TopicSettings,
    origin: str,
    read: Reader = text_lines,
) -> Counts:
    corpus = read_corpus(domains, settings.sentences, settings.seed, read)
    if len(corpus) < MIN_SENTENCES:
        raise AbsaError(
            f"{origin} gave {len(corpus)} distinct sentences of two or more content words, "
            f"and topics need at least {MIN_SENTENCES}. Add text."
        )
    counter = CountVectorizer(analyzer=list, max_features=settings.vocab_size)
    counts = Counts(counter.fit_transform(corpus), counter.get_feature_names_out().tolist())
    if len(counts.vocabulary) < max(settings.topics, TOP_WORDS):
        raise AbsaError(
            f"{origin} gave {len(counts.vocabulary)} words, too few for {settings.topics} topics. "
            "Add text, raise --vocab-size or lower --topics."
        )
    return counts
