"""Other forms of the topic memory, for trials. Each is a `--memory-class`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from absa_fl import TopicMemory

_WIDE = 2900  # With 10,000 words and 50 topics.


def _row_sums(w_phi: Tensor, words: Tensor, mask: Tensor) -> Tensor:
    return (functional.embedding(words, w_phi) * mask.unsqueeze(-1)).sum(dim=1)


def _standard_e(w_phi: Tensor, words: Tensor, mask: Tensor) -> Tensor:
    """The paper's `e`, at mean 0 and variance 1 over the topics."""
    return functional.layer_norm(_row_sums(w_phi, words, mask), w_phi.shape[1:])


class Wide(TopicMemory):
    """The paper's, with MLPs so wide that it adds the paper's 34M parameters to BERT-base."""

    def __init__(self, w_phi: Tensor, hidden_size: int) -> None:
        super().__init__(w_phi, hidden_size)
        self.source_in = nn.Linear(1, _WIDE)
        self.source_out = nn.Linear(_WIDE, hidden_size, bias=False)
        self.target = nn.Sequential(
            nn.Linear(len(w_phi), _WIDE), nn.ReLU(), nn.Linear(_WIDE, hidden_size)
        )


class Scaled(TopicMemory):
    """The paper's, but for the size of `e`."""

    def attention(self, h: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        hidden = self.source_in(_standard_e(self.w_phi, words, mask).unsqueeze(-1)).relu()
        return torch.einsum("bh,bkh->bk", h @ self.source_out.weight, hidden).softmax(dim=-1)


class Keyed(nn.Module):
    """p = softmax over k of (h . key_k + 2 e_k), with a learned key and target for each topic.

    The paper's MLP_s is the same for all topics, so `h` cannot ask for one of them.
    """

    def __init__(self, w_phi: Tensor, hidden_size: int) -> None:
        super().__init__()
        self.w_phi = nn.Parameter(w_phi.clone())
        self.keys = nn.Linear(hidden_size, w_phi.shape[1], bias=False)
        self.targets = nn.Parameter(0.1 * torch.randn(w_phi.shape[1], hidden_size))

    def attention(self, h: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        return torch.softmax(self.keys(h) + 2 * _standard_e(self.w_phi, words, mask), dim=-1)

    def forward(self, h: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        return self.attention(h, words, mask) @ self.targets


class Mixture(nn.Module):
    """p = softmax(2 theta), and u = h * (the sum over k of p_k gain_k).

    A topic file has no encoder, so `theta` is one Newton step from 0 towards the VAE's posterior
    mode, with the words taken as equally frequent. An added `u` can only shift the logits. A
    product gives each topic an output layer of its own, in which "hot" could change sides.
    """

    rows: Tensor
    covariance: Tensor

    def __init__(self, w_phi: Tensor, hidden_size: int) -> None:
        super().__init__()
        self.register_buffer("rows", w_phi - w_phi.mean(dim=0))
        self.register_buffer("covariance", w_phi.T.cov())
        self.gains = nn.Parameter(0.5 * torch.randn(w_phi.shape[1], hidden_size))

    def attention(self, h: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        prior = torch.eye(len(self.covariance), device=h.device)
        curvature = prior + mask.sum(dim=1)[:, None, None] * self.covariance
        theta = torch.linalg.solve(curvature, _row_sums(self.rows, words, mask).unsqueeze(-1))
        return torch.softmax(2 * theta.squeeze(-1), dim=-1)

    def forward(self, h: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        return h * (self.attention(h, words, mask) @ self.gains)
