import random

import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix
from torch.distributions import Normal, kl_divergence

from topic_model.topics import TopicSettings
from topic_model.training import align_topics, count_words, npmi, train_topics
from topic_model.vae import TopicVAE


def test_planted_subjects_come_back_as_coherent_topics(tmp_path):
    generator = random.Random(0)
    subjects = [[f"{letter}{number}" for number in range(12)] for letter in "abcdefghijkl"]
    lines = [" ".join(generator.sample(generator.choice(subjects), 6)) for _ in range(3000)]
    (tmp_path / "text").write_text("\n".join(lines))
    settings = TopicSettings(topics=6)
    counts = count_words([[tmp_path / "text"]], settings, "text")
    topics = train_topics(counts, settings, "text", lambda done, total: None)
    letters = [{word[0] for word in words} for words in topics.top_words()]
    assert sum(len(found) == 1 for found in letters) >= 5
    assert topics.describe().npmi > 0.3
    assert topics.describe().distinct_words >= 0.7


def test_the_loss_is_reconstruction_plus_kl():
    dense = torch.tensor([[2.0, 0, 1, 0], [0, 1, 0, 3]])
    torch.manual_seed(0)
    vae = TopicVAE(dense.sum(dim=0), topics=3, hidden_size=5)
    torch.manual_seed(1)
    ours = sum(vae(csr_matrix(dense.numpy())))

    torch.manual_seed(1)
    hidden = dense @ vae.bag.weight
    mu, sigma = vae.mu(hidden), vae.log_sigma(hidden).exp()
    log_p = vae.decoder(mu + torch.randn_like(mu) * sigma).log_softmax(dim=1)
    literal = (kl_divergence(Normal(mu, sigma), Normal(0, 1)).sum() - (dense * log_p).sum()) / 2
    torch.testing.assert_close(ours, literal)
    gradients = [torch.autograd.grad(loss, list(vae.parameters())) for loss in (ours, literal)]
    torch.testing.assert_close(*gradients)


def test_aligning_topics_leaves_the_model_unchanged():
    """Under a unit Gaussian, the covariance of the centred logits is the whole model."""
    w_phi = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)
    before, after = (w - w.mean(axis=0) for w in (w_phi, align_topics(w_phi, np.arange(1, 41))))
    np.testing.assert_allclose(after @ after.T, before @ before.T, atol=1e-4)
    assert np.abs(after - before).max() > 0.5


def test_npmi_of_words_that_always_never_and_by_chance_meet():
    bags = csr_matrix([[1, 2, 0, 1], [1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 0]])
    assert npmi(bags, np.array([[0, 1], [0, 2], [0, 3]])) == pytest.approx([1, -1, 0])
