"""The paper's topic model, a variational autoencoder after Miao et al. (2017)."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor, nn


class TopicVAE(nn.Module):
    """Encodes a sentence as a mixture of topics, and decodes its words from that.

    bag of words -> MLP -> two MLPs for mu and sigma -> theta = mu + eps * sigma
    -> softmax(W_phi theta + b_phi)
    """

    def __init__(self, word_counts: Tensor, topics: int, hidden_size: int) -> None:
        super().__init__()
        # A linear layer that reads only the words that are there.
        self.bag = nn.EmbeddingBag(len(word_counts), hidden_size, mode="sum")
        nn.init.normal_(self.bag.weight, std=0.05)
        self.mu, self.log_sigma = (
            nn.Sequential(
                nn.ReLU(),
                nn.Linear(hidden_size, hidden_size),
                nn.ReLU(),
                nn.Linear(hidden_size, topics),
            )
            for _ in range(2)
        )
        self.decoder = nn.Linear(topics, len(word_counts))
        # With frequencies in the bias from the start, W_phi is left to learn what goes together.
        self.decoder.bias.data = (word_counts / word_counts.sum()).log()

    def forward(self, bags: csr_matrix) -> tuple[Tensor, Tensor]:
        """Return the reconstruction loss and the KL to a unit Gaussian, as means over sentences."""
        words, bounds = (torch.from_numpy(a.astype(np.int64)) for a in (bags.indices, bags.indptr))
        counts = torch.from_numpy(bags.data.astype(np.float32))
        hidden = self.bag(words, bounds[:-1], per_sample_weights=counts)
        mu, log_sigma = self.mu(hidden), self.log_sigma(hidden)
        theta = mu + torch.randn_like(mu) * log_sigma.exp()
        reconstruction = _Reconstruction.apply(  # type: ignore[no-untyped-call]
            theta, self.decoder.weight, self.decoder.bias, bounds.diff(), words, counts
        )
        kl = (0.5 * (mu.square() + (2 * log_sigma).exp() - 1) - log_sigma).sum()
        return reconstruction / len(mu), kl / len(mu)


class _Reconstruction(torch.autograd.Function):
    """-sum of counts * log softmax(W_phi theta + b_phi), in one [sentences, words] buffer.

    Autograd would fill four of them, which takes longer than the products.
    """

    @staticmethod
    def forward(
        context: Any,
        theta: Tensor,
        w_phi: Tensor,
        b_phi: Tensor,
        bag_sizes: Tensor,
        words: Tensor,
        counts: Tensor,
    ) -> Tensor:
        rows = torch.repeat_interleave(bag_sizes)
        buffer = torch.addmm(b_phi, theta, w_phi.T)
        torch.log_softmax(buffer, 1, out=buffer)
        loss = -(buffer[rows, words] * counts).sum()
        # The gradient at the logits: sentence length * softmax - counts.
        buffer.exp_().mul_(theta.new_zeros(len(theta)).index_add_(0, rows, counts)[:, None])
        buffer[rows, words] -= counts
        context.gradients = buffer @ w_phi, buffer.T @ theta, buffer.sum(dim=0)
        return loss

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * outer[0] for gradient in context.gradients), None, None, None
