"""One trial: the product's steps on the pooled data, scored on dev data alone."""

import time
from collections.abc import Iterator
from typing import Any

from torch.optim.swa_utils import AveragedModel

from absa_fl.config.settings import Settings
from absa_fl.core import console
from absa_fl.model.bundle import ModelBundle
from absa_fl.tasks.base import cross_entropy
from absa_fl.training.trainer import Trainer
from benchmarks.search.dev import Pool
from server_app.schedule import Schedule

_AVERAGE_EVERY = 10


def trial(bundle: ModelBundle, settings: Settings) -> Iterator[tuple[str, dict[str, float]]]:
    """Dev scores after each epoch, and of the mean weights over the second half of the steps.

    An epoch's `seconds` are those of all steps so far, without the scoring.
    """
    train, dev, model = Pool.of("train", bundle), Pool.of("dev", bundle), bundle.classifier
    schedule = Schedule.plan(len(train.labels), settings.schedule, settings.seed)
    averaged: Any = AveragedModel(model)
    trainer = Trainer(model, settings.optimizer, settings.seed, schedule.total_steps)
    seconds = 0.0
    with console.progress("Training") as show:
        for epoch in range(schedule.epochs):
            began = time.monotonic()
            for batch in schedule.batches(epoch):
                logits = trainer.forward(train.inputs.take(batch))
                trainer.backward(cross_entropy(logits, train.labels[batch]).gradient)
                left = schedule.total_steps - trainer.step
                if left < trainer.step and left % _AVERAGE_EVERY == 0:
                    averaged.update_parameters(model)
                show(trainer.step, schedule.total_steps)
            seconds += time.monotonic() - began
            scores = dev.scores(model.infer(dev.inputs)[0], train.shares)
            yield f"epoch {epoch + 1}", scores | {"seconds": seconds}
    yield "averaged", dev.scores(averaged.module.infer(dev.inputs)[0], train.shares)
    if model.attends:
        yield "memory", dev.memory_use(bundle)
