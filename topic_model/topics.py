"""The topic file: `W_phi` and its vocabulary, which is all that the topic model hands on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.storage.json_model import JsonModel
from absa_fl.storage.tensors import TensorFormat

TOP_WORDS = 10

_FORMAT = TensorFormat("topic file", 1, "Make one with `absa-fl topics train`.")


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
    w_phi: NDArray[np.float32]  # [words, topics]
    vocabulary: list[str]
    word_counts: NDArray[np.int64]  # [words] in the corpus
    sentences: int  # in the corpus
    origin: str  # the corpus's name
    npmi: list[float] | None = None  # each topic's coherence; None for a random matrix

    def top_rows(self, count: int = TOP_WORDS) -> NDArray[np.intp]:
        """Return the words that add most to KL(topic || corpus), as rows: [topics, count].

        A topic's distribution is the decoder's output three standard deviations along its axis. Raw
        weights would favour rare words, whose rows are mostly noise.
        """
        log_lift = 3 * self.w_phi.T.astype(np.float64)
        return np.argsort(-self.word_counts * np.exp(log_lift) * log_lift, kind="stable")[:, :count]

    def top_words(self, count: int = TOP_WORDS) -> list[list[str]]:
        return [[self.vocabulary[row] for row in rows] for rows in self.top_rows(count)]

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
