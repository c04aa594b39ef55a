"""The topic memory of TM-FL."""

from torch import Tensor, nn
from torch.nn import functional

_MLP_WIDTH = 256


class TopicMemory(nn.Module):
    """The topic memory, which adds what a sentence's topics say to the encoder's vector `h`.

    For a batch of B sentences, with d_v words, d_t topics and hidden size d_h:

    e   = mean of W_phi's rows for the sentence's words, or 0    [B, d_t]
    s_k = MLP_s(e_k)                                             [B, d_t, d_h]
    p   = softmax over k of (h . s_k)                            [B, d_t]
    t_k = MLP_t(column k of W_phi)                               [d_t, d_h]
    u   = sum over k of p_k t_k                                  [B, d_h]

    To train a variant, pass a subclass as `memory_class` to `absa_fl.train`.

    Args:
        w_phi: The topic model's matrix W_phi, [d_v, d_t]. The memory trains a copy of it.
        hidden_size: The encoder's hidden size d_h.

    Returns:
        A call with `h`, `words` and `mask` returns `u`, as `forward` describes.

    Example:
        >>> import torch
        >>> memory = TopicMemory(torch.rand(100, 5), hidden_size=8)
        >>> words, mask = torch.tensor([[3, 41, 0]]), torch.tensor([[True, True, False]])
        >>> memory(torch.rand(1, 8), words, mask).shape
        torch.Size([1, 8])
    """

    def __init__(self, w_phi: Tensor, hidden_size: int) -> None:
        super().__init__()
        self.w_phi = nn.Parameter(w_phi.clone())
        self.source_in = nn.Linear(1, _MLP_WIDTH)
        # A bias here would add the same h . b to every topic's score, which softmax cancels.
        self.source_out = nn.Linear(_MLP_WIDTH, hidden_size, bias=False)
        self.target = nn.Sequential(
            nn.Linear(len(w_phi), _MLP_WIDTH), nn.ReLU(), nn.Linear(_MLP_WIDTH, hidden_size)
        )

    def attention(self, h: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        """Return the attention `p` over the topics, [B, d_t]. The arguments are as in `forward`."""
        rows = functional.embedding(words, self.w_phi) * mask.unsqueeze(-1)
        e = rows.sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)
        hidden = self.source_in(e.unsqueeze(-1)).relu()
        # h . (W x) = (h W) . x, which spares computing s_k at all.
        # As an einsum, its backward pass would need Triton and a C compiler on CUDA.
        scores: Tensor = ((h @ self.source_out.weight).unsqueeze(1) * hidden).sum(dim=-1)
        return scores.softmax(dim=-1)

    def targets(self) -> Tensor:
        """Return the target memories `t`, [d_t, d_h]."""
        t: Tensor = self.target(self.w_phi.T)
        return t

    def forward(self, h: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        """Compute each sentence's topic vector.

        Args:
            h: The encoder's vector for each aspect, [B, d_h].
            words: Each sentence's words as rows of W_phi, padded to [B, N].
            mask: True where a word is real, [B, N]. A sentence may have no such word.

        Returns:
            The topic vectors `u`, [B, d_h].
        """
        return self.attention(h, words, mask) @ self.targets()
