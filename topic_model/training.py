"""Trains the VAE on bags of words, and turns its decoder into topics."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_matrix

from absa_fl.errors import AbsaError
from topic_model.coherence import npmi
from topic_model.counts import Counts
from topic_model.rotation import align_topics
from topic_model.settings import TopicSettings
from topic_model.topics import Topics
from topic_model.vae import TopicVAE

# AdamW's decay of W_phi. It wears down the noise that rare words' rows collect.
_DECAY = 0.03
# About the spread of a pretrained W_phi, so that a random one differs in structure alone.
_RANDOM_SPREAD = 0.2


def train_topics(
    counts: Counts, settings: TopicSettings, origin: str, after_step: Callable[[int, int], None]
) -> Topics:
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


def _batches(bags: csr_matrix, settings: TopicSettings) -> Iterator[csr_matrix]:
    generator = np.random.default_rng(settings.seed)
    while True:
        shuffled = bags[generator.permutation(bags.shape[0])]
        for first in range(0, bags.shape[0], settings.batch_size):
            yield shuffled[first : first + settings.batch_size]
