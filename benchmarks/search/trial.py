"""One trial: the product's steps on the pooled data, with what the product has no setting for."""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.swa_utils import AveragedModel

from absa_fl import terminal
from absa_fl.loss import cross_entropy
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.folder import ModelBundle
from absa_fl.model.trainer import Trainer
from absa_fl.settings import Settings
from benchmarks.search.dev import Pool
from server_app.schedule import Schedule

_AVERAGE_EVERY = 10


class LayeredTrainer(Trainer):
    """Each layer of the encoder learns `decay` times as fast as the one above it."""

    def __init__(
        self, model: AspectClassifier, settings: Settings, total_steps: int, decay: float
    ) -> None:
        super().__init__(model, settings, total_steps)
        layers = model.encoder.config.num_hidden_layers
        groups: list[dict[str, Any]] = []
        for name, weight in self._parameters.items():
            layer = re.match(r"encoder\..*layers?\.(\d+)\.", name)
            depth = layers - 1 - int(layer[1]) if layer else layers * (".embeddings." in name)
            weight_decay = settings.weight_decay * (weight.ndim > 1)
            groups.append({"params": [weight], "weight_decay": weight_decay, "by": decay**depth})
        self._optimizer = torch.optim.AdamW(groups, fused=True)
        self._optimizer.register_step_pre_hook(self._scale_rates)

    def _scale_rates(self, *_: Any) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] *= group["by"]


def trial(
    bundle: ModelBundle, settings: Settings, layer_decay: float
) -> Iterator[tuple[str, dict[str, float]]]:
    """Dev scores after each epoch, and of the mean weights over the second half of the steps."""
    train, dev, model = Pool.of("train", bundle), Pool.of("dev", bundle), bundle.classifier
    schedule = Schedule.plan(len(train.labels), settings)
    averaged: Any = AveragedModel(model)
    trainer = LayeredTrainer(model, settings, schedule.total_steps, layer_decay)
    with terminal.progress("Training") as show:
        for epoch in range(schedule.epochs):
            for batch in schedule.batches(epoch):
                logits = trainer.forward(train.inputs.take(batch))
                trainer.backward(cross_entropy(logits, train.labels[batch]).gradient)
                left = schedule.total_steps - trainer.step
                if left < trainer.step and left % _AVERAGE_EVERY == 0:
                    averaged.update_parameters(model)
                show(trainer.step, schedule.total_steps)
            yield f"epoch {epoch + 1}", dev.scores(model.infer(dev.inputs)[0], train.shares)
    yield "averaged", dev.scores(averaged.module.infer(dev.inputs)[0], train.shares)
    if model.attends:
        yield "memory", dev.memory_use(bundle)
