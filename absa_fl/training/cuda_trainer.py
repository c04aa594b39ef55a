"""Training on a GPU: a window's steps are queued, and the host waits only for the last."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Floats
from absa_fl.config.settings import Settings
from absa_fl.features.inputs import Inputs
from absa_fl.model.backends.bucketed import BucketedBatch
from absa_fl.model.backends.layout import to_device
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.memory import TopicMemory
from absa_fl.training.cuda_graphs import CudaGraphs
from absa_fl.training.trainer import Trainer


@dataclass(frozen=True)
class TrainBatch:
    """A batch whose gradient can be worked out for any logits."""

    inputs: Inputs
    targets: Floats  # [B, 3] softmax(o) - g, for the logits `o` that its nodes graded.
    noise_rate: Floats  # [B] the rate of its label noise.


def can_queue(model: AspectClassifier) -> bool:
    """A researcher's own memory may branch on its data, which a recorded step cannot. Fused AdamW
    takes a rate from the device only in float32."""
    usual = model.memory is None or type(model.memory) is TopicMemory
    return model.shelved and usual and model.head.weight.dtype == torch.float32


class CudaTrainer(Trainer):
    def __init__(self, model: AspectClassifier, settings: Settings, total_steps: int) -> None:
        super().__init__(model, settings, total_steps)
        self._batch_size, self._device = settings.batch_size, model.head.weight.device
        self._graphs = CudaGraphs() if self._device.type == "cuda" else None

    def learn(self, lessons: Sequence[TrainBatch]) -> list[Floats]:
        """A step for each, and the logits that it began with."""
        self.model.train()
        first, queued = self.step, []
        for lesson in lessons:
            if len(lesson.inputs):
                queued.append(self._queue(lesson))
            self.step += 1
        results = iter(torch.stack(queued).cpu().numpy().astype(np.float64) if queued else ())
        logits = []
        for step, lesson in enumerate(lessons, first):
            result = next(results) if len(lesson.inputs) else lesson.targets
            self.require_finite(result, step)
            logits.append(result[: len(lesson.inputs)])
        return logits

    def _queue(self, lesson: TrainBatch) -> Tensor:
        count, spans = len(lesson.inputs), self.model.spans(lesson.inputs)
        shelves = BucketedBatch.of(lesson.inputs, spans, self._device, self._batch_size)
        terms = np.zeros((self._batch_size, 6))
        terms[:count, :3], terms[:count, 3] = lesson.targets, lesson.noise_rate
        terms[:count, 4], terms[:, 5] = 1 / count, self._rate()
        dtype = self.model.head.weight.dtype
        given = shelves.values, to_device(torch.from_numpy(terms).to(dtype), self._device)
        self._seed()
        step = partial(self._step, shelves.shape)
        return self._graphs.run(shelves.shape, step, *given) if self._graphs else step(*given)

    def _step(self, shape: tuple[int, int, int, int], values: Tensor, terms: Tensor) -> Tensor:
        """The logits, and a last row of the gradient's norm. Nothing here waits for the device."""
        targets, noise_rate, shares, rates = terms.split([3, 1, 1, 1], dim=1)
        logits = self.model.classify(*self.model.read_shelves(BucketedBatch(shape, values)))
        seen = logits.detach()
        # What `correct_stale_gradient` and `allow_for_noise` compute on the host.
        likelihood = (1 - noise_rate) * targets.round() + noise_rate / 3
        targets = torch.where(noise_rate > 0, (seen + likelihood.log()).softmax(dim=1), targets)
        logits.backward((seen.softmax(dim=1) - targets) * shares)
        norm = self._gradient_norm()
        for group in self._optimizer.param_groups:  # AdamW objects unless this fits the moment.
            group["capturable"] = values.is_cuda and torch.cuda.is_current_stream_capturing()
        self._update(norm, rates[0, 0], values[: shape[0] * shape[1]])
        return torch.cat([seen, norm.expand(1, 3)])
