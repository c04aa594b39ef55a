"""Counts a corpus's words, trains the VAE on them, and turns its decoder into readable topics."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer

from absa_fl.core.errors import AbsaError
from topic_model.corpus import Reader, read_corpus, text_lines
from topic_model.topics import TOP_WORDS, Topics, TopicSettings
from topic_model.vae import TopicVAE

_MAX_ROUNDS = 500  # Of varimax.

_MIN_SENTENCES = 20

# AdamW's decay of W_phi. It wears down the noise that rare words' rows collect.
_DECAY = 0.03
# About the spread of a pretrained W_phi, so that a random one differs in structure alone.
_RANDOM_SPREAD = 0.2


@dataclass(frozen=True)
class Counts:
    """A corpus as sparse bags of words."""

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
    """Read each domain's files, and count the commonest words in each sentence."""
    corpus = read_corpus(domains, settings.sentences, settings.seed, read)
    if len(corpus) < _MIN_SENTENCES:
        raise AbsaError(
            f"{origin} gave {len(corpus)} distinct sentences of two or more content words, "
            f"and topics need at least {_MIN_SENTENCES}. Add text."
        )
    counter = CountVectorizer(analyzer=list, max_features=settings.vocab_size)
    counts = Counts(counter.fit_transform(corpus), counter.get_feature_names_out().tolist())
    if len(counts.vocabulary) < max(settings.topics, TOP_WORDS):
        raise AbsaError(
            f"{origin} gave {len(counts.vocabulary)} words, too few for {settings.topics} topics. "
            "Add text, raise --vocab-size or lower --topics."
        )
    return counts


def train_topics(
    counts: Counts, settings: TopicSettings, origin: str, after_step: Callable[[int, int], None]
) -> Topics:
    """Train topics on the corpus named `origin`. `after_step` gets the step and their number."""
    bags, word_counts = counts.bags[counts.bags.getnnz(axis=1) > 0], counts.word_counts
    per_epoch = math.ceil(bags.shape[0] / settings.batch_size)
    steps = max(settings.epochs * per_epoch, settings.min_steps)

    torch.manual_seed(settings.seed)
    vae = TopicVAE(torch.from_numpy(word_counts).float(), settings.topics, settings.hidden_size)
    others = [parameter for parameter in vae.parameters() if parameter is not vae.decoder.weight]
    optimizer = torch.optim.AdamW(others, weight_decay=0, fused=True)
    optimizer.add_param_group({"params": [vae.decoder.weight], "weight_decay": _DECAY})
    for step, batch in zip(range(steps), _batches(bags, settings), strict=False):
        # The KL term grows to its full weight over the first half: on sentences this short, it
        # would otherwise switch topics off before they mean anything. Then the rate decays.
        for group in optimizer.param_groups:
            group["lr"] = settings.learning_rate * min(1, 2 * (1 - step / steps))
        reconstruction, kl = vae(batch)
        loss = reconstruction + min(1, 2 * (step + 1) / steps) * kl
        if not loss.isfinite():
            raise AbsaError(
                f"The topic model's loss is not finite at step {step + 1}. "
                f"Check {origin} for very long lines without punctuation, or try another --seed."
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        after_step(step + 1, steps)

    w_phi = align_topics(vae.decoder.weight.detach().numpy(), word_counts)
    topics = Topics(w_phi, counts.vocabulary, word_counts, counts.sentences, origin)
    return replace(topics, npmi=npmi(counts.bags, topics.top_rows()))


def random_topics(words: Counts | Topics, topics: int, origin: str, seed: int) -> Topics:
    """Make the paper's control: the same vocabulary, with a random matrix."""
    shape = len(words.vocabulary), topics
    w_phi = np.random.default_rng(seed).normal(0, _RANDOM_SPREAD, shape).astype(np.float32)
    return Topics(w_phi, words.vocabulary, words.word_counts, words.sentences, origin)


def align_topics(w_phi: NDArray[np.float32], word_counts: NDArray[np.int64]) -> NDArray[np.float32]:
    """Rotate the VAE's latent axes into readable topics.

    The prior is a unit Gaussian, so `W_phi R` is the same model as `W_phi` for every rotation `R`.
    Training therefore ends on arbitrary axes, each a blend of many subjects. Varimax picks the
    rotation in which each axis has a few large weights.
    """
    frequency = word_counts / word_counts.sum()
    centred = w_phi - frequency @ w_phi  # Softmax ignores a shift of a whole column.
    # Rare words' rows are noisy, so they have less say in the rotation.
    loadings = centred * frequency[:, None] ** 0.25
    rotation = _varimax(loadings)
    # Each axis points to where its large weights are.
    rotation *= np.where(((loadings @ rotation) ** 3).sum(axis=0) < 0, -1, 1)
    aligned: NDArray[np.float32] = (centred @ rotation).astype(np.float32)
    return aligned


def npmi(counts: csr_matrix, top_rows: NDArray[np.intp]) -> list[float]:
    """Return, for each topic, the mean over its word pairs of log(p_ij / (p_i p_j)) / -log(p_ij).

    Probabilities are shares of the sentences in `counts` [sentences, words], without smoothing: a
    pair that never meets scores -1, and one that is in every sentence 1.
    """
    present = (counts > 0).astype(np.float64).tocsc()
    first, second = np.triu_indices(top_rows.shape[1], k=1)
    means = []
    for rows in top_rows:
        joint = (present[:, rows].T @ present[:, rows]).toarray() / counts.shape[0]
        both, alone = joint[first, second], joint.diagonal()
        with np.errstate(divide="ignore", invalid="ignore"):
            pairs = np.log(both / (alone[first] * alone[second])) / -np.log(both)
        means.append(float(np.select([both == 0, both == 1], [-1.0, 1.0], pairs).mean()))
    return means


def _varimax(loadings: NDArray[np.float64]) -> NDArray[np.float64]:
    rotation, reached = np.eye(loadings.shape[1]), 0.0
    for _ in range(_MAX_ROUNDS):
        rotated = loadings @ rotation
        squares = rotated * rotated
        left, singular, right = np.linalg.svd(loadings.T @ (rotated * (squares - squares.mean(0))))
        rotation = left @ right
        if singular.sum() <= reached * (1 + 1e-7):
            break
        reached = singular.sum()
    return rotation


def _batches(bags: csr_matrix, settings: TopicSettings) -> Iterator[csr_matrix]:
    generator = np.random.default_rng(settings.seed)
    while True:
        shuffled = bags[generator.permutation(bags.shape[0])]
        for first in range(0, bags.shape[0], settings.batch_size):
            yield shuffled[first : first + settings.batch_size]
