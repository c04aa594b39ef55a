"""The topic file, with `W_phi` and its vocabulary, and the settings from which it is trained.

That file is all that the topic model hands on to the classifier.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from absa_fl.core.files import sha256_of
from absa_fl.core.validation import JsonModel
from absa_fl.core.versioned import TensorFormat

TOP_WORDS = 10

_FORMAT = TensorFormat("topic file", 1, "Make one with `absa-fl topics train`.")

# Raise this with any change to cleaning or training, so that no cache serves older topics.
_RECIPE = 1


class TopicSummary(JsonModel):
    """What `absa-fl topics show` prints. A random matrix has no NPMI."""

    origin: str
    topics: int
    words: int
    sentences: int
    npmi: float | None
    distinct_words: float
    top_words: list[list[str]]
    topic_npmi: list[float] | None


@dataclass(frozen=True)
class Topics:
    """A trained or random topic model, of which the classifier's memory takes `w_phi`."""

    w_phi: NDArray[np.float32]  # [words, topics]
    vocabulary: list[str]
    word_counts: NDArray[np.int64]  # [words] in the corpus
    sentences: int  # in the corpus
    origin: str  # the corpus's name
    npmi: list[float] | None = None  # each topic's coherence; None for a random matrix

    def top_rows(self) -> NDArray[np.intp]:
        """Return the words that add most to KL(topic || corpus), as rows: [topics, TOP_WORDS].

        A topic's distribution is the decoder's output three standard deviations along its axis. Raw
        weights would favour rare words, whose rows are mostly noise.
        """
        log_lift = 3 * self.w_phi.T.astype(np.float64)
        divergence = self.word_counts * np.exp(log_lift) * log_lift
        return np.argsort(-divergence, kind="stable")[:, :TOP_WORDS]

    def top_words(self) -> list[list[str]]:
        return [[self.vocabulary[row] for row in rows] for rows in self.top_rows()]

    def describe(self) -> TopicSummary:
        top = self.top_rows()
        return TopicSummary(
            origin=self.origin,
            topics=self.w_phi.shape[1],
            words=len(self.vocabulary),
            sentences=self.sentences,
            npmi=float(np.mean(self.npmi)) if self.npmi else None,
            distinct_words=len(np.unique(top)) / top.size,
            top_words=self.top_words(),
            topic_npmi=self.npmi,
        )

    def save(self, file: Path) -> None:
        fields = dict(vars(self))
        arrays = {"W_phi": fields.pop("w_phi"), "word_counts": fields.pop("word_counts")}
        _FORMAT.write(file, fields, arrays)

    @classmethod
    def load(cls, file: Path) -> Self:
        fields, arrays = _FORMAT.read(file)
        return cls(w_phi=arrays["W_phi"], word_counts=arrays["word_counts"], **fields)


class TopicSettings(BaseModel):
    """How topics are trained. Every field is a part of the `cache_key`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    topics: int = 50
    vocab_size: int = 10_000
    sentences: int = 75_000  # from each domain
    epochs: int = 4
    min_steps: int = 500
    batch_size: int = 256
    learning_rate: float = 5e-3
    hidden_size: int = 128
    seed: int = 0


def cache_key(domains: Sequence[Sequence[Path]], settings: TopicSettings) -> str:
    """Return a digest of the settings and of the files' content, whatever their paths."""
    digest = hashlib.sha256(f"{_RECIPE} {settings.model_dump_json()}".encode())
    for files in domains:
        digest.update(b"domain")
        for file in files:
            digest.update(bytes.fromhex(sha256_of(file)))
    return digest.hexdigest()[:24]
