"""Training on a GPU: many steps are queued at once, and the host waits only for the last."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from absa_fl.config.settings import OptimizerSettings
from absa_fl.core.arrays import Floats
from absa_fl.model.backends.base import to_device
from absa_fl.model.backends.bucketed import BatchShape, BucketedBackend, BucketedBatch
from absa_fl.model.classifier import AspectClassifier, on_host
from absa_fl.model.memory import TopicMemory
from absa_fl.tasks.base import label_log_likelihood
from absa_fl.training.trainer import TrainBatch, Trainer


def create_trainer(
    model: AspectClassifier,
    settings: OptimizerSettings,
    seed: int,
    total_steps: int,
    batch_size: int,
    graphs: bool,
) -> Trainer:
    """Return the fastest trainer for this model. `graphs` says whether CUDA graphs may be used."""
    if graphs and can_queue(model):
        return CudaTrainer(model, settings, seed, total_steps, batch_size)
    return Trainer(model, settings, seed, total_steps)


def can_queue(model: AspectClassifier) -> bool:
    """Return whether a step of this model can be recorded as a CUDA graph.

    A researcher's own memory may branch on its data, which a recorded step cannot. Fused AdamW
    takes its rate from the device only in float32. The heads that find aspects each have a
    number of units that varies freely.
    """
    built_in = model.memory is None or type(model.memory) is TopicMemory
    bucketed = isinstance(model.backend, BucketedBackend) and not model.task.finds_aspects
    return bucketed and built_in and model.head.weight.dtype == torch.float32


class CudaTrainer(Trainer):
    """A trainer whose `train` computes the loss's gradient on the device too."""

    steps_at_once = 256  # About a second's work. Then the run can show its progress, save or stop.

    def __init__(
        self,
        model: AspectClassifier,
        settings: OptimizerSettings,
        seed: int,
        total_steps: int,
        batch_size: int,
    ) -> None:
        super().__init__(model, settings, seed, total_steps)
        self._batch_size = batch_size
        self._graphs = _CudaGraphs() if model.device.type == "cuda" else None

    def train(self, batches: Sequence[TrainBatch]) -> list[Floats]:
        self.model.train()
        first, queued = self.step, []
        for batch in batches:
            if len(batch.inputs):
                queued.append(self._queue(batch))
            self.step += 1
        joined = on_host(torch.cat(queued)) if queued else np.empty(0)
        results = iter(np.split(joined, np.cumsum([len(rows) for rows in queued])))
        logits = []
        for step, batch in enumerate(batches, first):
            result = next(results) if len(batch.inputs) else batch.targets()
            self.require_finite(result, step)
            logits.append(result[: batch.inputs.units])
        return logits

    def _queue(self, batch: TrainBatch) -> Tensor:
        """Send a batch to the device, and start its `_step`."""
        model, units, one_hot = self.model, batch.inputs.units, batch.targets()
        packed = BucketedBatch.of(
            batch.inputs.pooled(model.pooling), model.device, self._batch_size
        )
        log_likelihood = label_log_likelihood(one_hot.round(), batch.noise_rate)
        columns = one_hot, log_likelihood, batch.noise_rate, np.full(units, 1 / units)
        # Empty units have the weight 0 in the mean. The last column is the learning rate.
        terms = np.zeros((packed.shape.units, 2 * one_hot.shape[1] + 3))
        terms[:units, :-1], terms[:, -1] = np.column_stack(columns), self._rate()
        on_device = to_device(torch.from_numpy(terms).to(model.head.weight.dtype), model.device)
        self._seed_dropout()
        step, tensors = partial(self._step, packed.shape), (packed.values, on_device)
        return self._graphs.run(packed.shape, step, *tensors) if self._graphs else step(*tensors)

    def _step(self, shape: BatchShape, values: Tensor, terms: Tensor) -> Tensor:
        """Take one step without waiting for the device.

        It returns the logits, and below them a row that holds the gradient's norm.
        """
        model, packed = self.model, BucketedBatch(shape, values)
        logits = model.classify(packed.encode(model.encoder, model.backend.bf16))
        seen, width = logits.detach(), logits.shape[1]
        one_hot, log_likelihood, noise, weights, rates = terms.split([width] * 2 + [1] * 3, dim=1)
        expected = torch.where(noise > 0, (seen + log_likelihood).softmax(dim=1), one_hot)
        logits.backward((seen.softmax(dim=1) - expected) * weights)

        norm = self._gradient_norm()
        for group in self._optimizer.param_groups:  # AdamW objects unless this fits the moment.
            group["capturable"] = values.is_cuda and torch.cuda.is_current_stream_capturing()
        self._update(norm, rates[0, 0], packed.tokens)
        return torch.cat([seen, norm.expand(1, width)])


class _CudaGraphs:
    """Records a step's thousand kernels once for each shape of batch, and launches them as one.

    A shape's first step runs as usual, which also makes whatever is made on first use. Its second
    is recorded. The graphs share their memory, as only one runs at a time.
    """

    def __init__(self) -> None:
        self._stream: Any = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[Hashable] = set()
        self._recorded: dict[Hashable, tuple[Any, tuple[Tensor, ...], Tensor]] = {}

    def run(self, shape: Hashable, step: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Return `step(*tensors)`. For one `shape`, all that varies must be in those tensors."""
        if shape not in self._seen:
            self._seen.add(shape)
            return self._warm_up(step, tensors)
        if shape not in self._recorded:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self._pool, self._stream):
                output = step(*tensors)
            self._recorded[shape] = graph, tensors, output
        graph, slots, output = self._recorded[shape]
        for slot, values in zip(slots, tensors, strict=True):
            slot.copy_(values)
        graph.replay()
        return output.clone()

    def _warm_up(self, step: Callable[..., Tensor], tensors: tuple[Tensor, ...]) -> Tensor:
        """Run the step on the stream that will record it, as autograd keeps a weight's first."""
        current = torch.cuda.current_stream()
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            output = step(*tensors)
        current.wait_stream(self._stream)
        return output.clone()
