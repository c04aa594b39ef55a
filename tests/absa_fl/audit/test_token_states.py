"""The attack on the adapters, on an update whose tokens are known."""

import numpy as np
import torch
from transformers import BertConfig, BertModel

from absa_fl.audit.token_states import TokenStates
from absa_fl.model.adapters import fixed_projection


def test_an_adapters_update_names_the_tokens_that_its_layer_has_read():
    torch.manual_seed(0)
    shape = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 128}
    encoder = BertModel(BertConfig(vocab_size=3000, num_hidden_layers=3, **shape)).eval()
    read, name = [5, 77, 1234], "encoder.layer.1.attention.self.query"
    states = encoder(torch.tensor([[1, *read, 2]]), output_hidden_states=True).hidden_states[1]
    projected = states[0, 1:-1].detach() @ fixed_projection(name, 128, 128).T
    update = {f"encoder.{name}.lora_B.default.weight": (torch.randn(128, 3) @ projected).numpy()}
    attack = TokenStates(encoder, lambda text: {"input_ids": [1, 2]})
    assert sorted(attack.tokens_in(update)) == read
    assert not attack.tokens_in(
        {key: np.random.default_rng(0).normal(size=(128, 128)) for key in update}
    )
