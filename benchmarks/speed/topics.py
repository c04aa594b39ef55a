"""The topic model beside scikit-learn's LDA, from the same bags of words."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.decomposition import LatentDirichletAllocation

from absa_fl.core import console
from absa_fl.training.topics import default_corpus
from benchmarks.speed.contest import spread
from topic_model.topics import TOP_WORDS, TopicSettings
from topic_model.training import Counts, count_words, npmi, train_topics

Tops = Iterator[tuple[str, NDArray[np.intp]]]  # A way to choose the topics' words, and those.

_LDA_BATCH = 4096


def vae(counts: Counts, settings: TopicSettings) -> Tops:
    yield "VAE", train_topics(counts, settings, "benchmark", lambda *_: None).top_rows()


def lda(online: bool, passes: int, counts: Counts, settings: TopicSettings) -> Tops:
    """Without `online` and with ten passes, it has scikit-learn's defaults."""
    model = LatentDirichletAllocation(
        settings.topics,
        batch_size=_LDA_BATCH if online else counts.sentences,
        learning_decay=0.7 if online else 0,
        total_samples=counts.sentences,
        n_jobs=torch.get_num_threads(),
        random_state=settings.seed,
    )
    shuffled = counts.bags[np.random.default_rng(settings.seed).permutation(counts.sentences)]
    for _ in range(passes):
        model.partial_fit(shuffled)  # `fit` would add a pass to compute the perplexity.
    shares = model.components_ / model.components_.sum(axis=1, keepdims=True)
    divergence = shares * np.log(shares * counts.word_counts.sum() / counts.word_counts)
    name = f"LDA, {'online' if online else 'batch'} x {passes}"
    for words, scores in {"likeliest words": shares, "words chosen as ours": divergence}.items():
        yield f"{name}, {words}", np.argsort(-scores)[:, :TOP_WORDS]


def compare(rounds: int) -> None:
    origin, domains = default_corpus()
    counts = count_words(domains, TopicSettings(), origin)
    contenders: list[Callable[[Counts, TopicSettings], Tops]] = [vae]
    contenders += [partial(lda, False, 10), partial(lda, True, 3)]
    results: dict[str, list[tuple[float, float, float]]] = {}
    for seed in range(rounds):
        for contender in contenders:
            began = time.perf_counter()
            tops = dict(contender(counts, TopicSettings(seed=seed)))
            seconds = time.perf_counter() - began
            for name, top in tops.items():
                scores = float(np.mean(npmi(counts.bags, top))), len(np.unique(top)) / top.size
                results.setdefault(name, []).append((seconds, *scores))
    console.say(f"{counts.sentences:,} sentences of {origin}; round N has seed N")
    rows = [
        [name, *map(spread, zip(*runs, strict=True), (0, 3, 2))] for name, runs in results.items()
    ]
    console.show_table(["", "seconds", "NPMI", "distinct words"], rows)
