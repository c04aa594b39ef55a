"""Training on the pooled data, as the reference for split mode."""

import numpy as np
import torch

from absa_fl.config.datasets import datasets_of
from absa_fl.data.datasets import node_part
from absa_fl.data.document import polarity_examples
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.extraction import EXTRACTION
from server_app.schedule import Schedule
from tests.support.literal import literal_logits
from topic_model.topics import Topics


def train_pooled(settings, without=()):
    """An ordinary loop: padded batches, torch's cross-entropy, unfused AdamW and no messages."""
    finds = settings.model.find_aspects
    _, datasets = datasets_of(settings)
    parts = [
        node_part(datasets, node, settings.federation.nodes)
        for node in range(settings.federation.nodes)
    ]
    pool = [example for part in parts for splits in part.values() for example in splits["train"]]
    topics = Topics.load(settings.model.topics) if settings.model.topics else None
    pretrained, task = load_encoder(settings.model.encoder), EXTRACTION if finds else POLARITY
    bundle = ModelBundle.start(pretrained, topics, settings.model, settings.seed, task)
    model = bundle.classifier.double().train()
    initial = {name: weight.numpy().copy() for name, weight in model.state_dict().items()}

    schedule = Schedule.plan(len(pool), settings.schedule, settings.seed)
    total, warmup = schedule.total_steps, round(0.06 * schedule.total_steps)
    groups = [
        {"params": [weight], "weight_decay": 0.01 * (weight.ndim > 1)}
        for weight in model.parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=settings.optimizer.learning_rate)
    rate = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warmup, (total - step) / (total - warmup))
    )
    for epoch in range(schedule.epochs):
        for rows in schedule.batches(epoch):
            if not (examples := [pool[row] for row in rows if row not in without]):
                rate.step()
                continue
            if finds:
                inputs, labels, _ = task.encode_labelled(bundle.featurizer(), examples)
                alone = map(inputs.take, np.arange(len(inputs))[:, None])
                logits = torch.cat([*map(model, alone)])
            else:
                examples = polarity_examples(examples)
                logits, labels = literal_logits(bundle, examples), [one.label for one in examples]
            torch.nn.functional.cross_entropy(logits, torch.tensor(labels).long()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            rate.step()
    return initial, {name: weight.numpy() for name, weight in model.state_dict().items()}
