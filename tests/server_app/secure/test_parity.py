"""Secure mode learns what plain federated averaging learns, written here without the product's
trainer, schedule, messages or masks."""

import math

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from absa_fl.config.resolve import resolve_settings
from absa_fl.data.datasets import find_datasets, node_part
from absa_fl.data.document import polarity_examples
from absa_fl.data.pinned import SAMPLE
from absa_fl.model.adapters import fixed_projection
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from tests.support.literal import literal_logits
from tests.support.runs import last_weights, simulate
from topic_model.topics import Topics

ROUND_STEPS, RANK, RATE, SERVER_RATE, SEED = 2, 4, 3e-3, 2.5, 5


def average_plainly(given, nodes):
    """Return the trained weights as one vector, before and after."""
    datasets = find_datasets([], SAMPLE).datasets
    parts = [node_part(datasets, node, nodes).values() for node in range(nodes)]
    shards = [polarity_examples(d for splits in part for d in splits["train"]) for part in parts]
    settings = resolve_settings(given).model
    topics = Topics.load(settings.topics) if settings.topics else None
    bundle = ModelBundle.start(load_encoder(given["encoder"]), topics, settings, SEED)
    model = bundle.classifier.double().train()
    torch.manual_seed(SEED + 1)
    lora = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    get_peft_model(model.encoder, lora)
    for name, layer in model.encoder.named_modules():
        for a in layer.lora_A.parameters() if hasattr(layer, "lora_A") else ():
            a.requires_grad_(False).copy_(fixed_projection(name, *a.shape))
    if topics:
        model.memory.w_phi.requires_grad = model.memory.target[0].weight.requires_grad = False
    trained = [weight for weight in model.parameters() if weight.requires_grad]

    per_epoch = math.ceil(sum(map(len, shards)) / given["batch_size"])
    total, weights = given["max_steps"], np.sqrt([len(shard) for shard in shards])
    warmup = round(0.06 * total)
    shared = initial = parameters_to_vector(trained).detach()
    for first in range(0, total, ROUND_STEPS):
        mean = torch.zeros_like(shared)
        for node, shard in enumerate(shards):
            vector_to_parameters(shared.clone(), trained)
            groups = [{"params": [one], "weight_decay": 0.01 * (one.ndim > 1)} for one in trained]
            optimizer = torch.optim.AdamW(groups, betas=(0.0, 0.999))
            for step in range(first, first + ROUND_STEPS):
                epoch, turn = divmod(step, per_epoch)
                order = np.random.default_rng([SEED * 2**16 + node, epoch]).permutation(len(shard))
                rows = order[turn * len(shard) // per_epoch : (turn + 1) * len(shard) // per_epoch]
                examples = [shard[row] for row in rows]
                labels = torch.tensor([example.label for example in examples])
                optimizer.zero_grad()
                functional.cross_entropy(literal_logits(bundle, examples), labels).backward()
                torch.nn.utils.clip_grad_norm_(trained, 1.0)
                for group in optimizer.param_groups:
                    group["lr"] = RATE * min((step + 1) / warmup, (total - step) / (total - warmup))
                optimizer.step()
            mean += (
                (parameters_to_vector(trained).detach() - shared) * weights[node] / weights.sum()
            )
        shared = shared + SERVER_RATE * mean
    return initial.numpy(), shared.numpy()


@pytest.mark.parametrize(
    ("nodes", "changes"),
    [
        (3, {"batch_size": 12, "max_steps": 10}),
        (4, {"batch_size": 48, "max_steps": 10, "memory": "off", "topics": None}),
    ],
)
def test_secure_mode_equals_plain_averaging(nodes, changes, secure, tmp_path):
    """With four nodes, the shards differ in size, and the run goes into a second epoch.

    The secure sum rounds to about 1e-8.
    """
    initial, expected = average_plainly(secure | changes, nodes)
    found = last_weights(simulate(secure | changes, nodes=nodes, out=tmp_path))["shared"]
    assert np.median(np.abs(expected - initial)) > 1e-3
    assert np.median(np.abs(found - expected)) < 1e-8
    assert np.abs(found - expected).max() < 1e-4  # AdamW magnifies that where a gradient is tiny.
