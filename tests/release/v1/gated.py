import torch

import absa_fl


class Gated(absa_fl.TopicMemory):
    def __init__(self, w_phi, hidden_size):
        super().__init__(w_phi, hidden_size)
        self.gate = torch.nn.Linear(hidden_size, 1)

    def forward(self, h, words, mask):
        return self.gate(h).sigmoid() * super().forward(h, words, mask)
