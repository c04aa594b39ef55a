"""A private run's model on the server: the cores of a `Subspace`, moved by noisy gradients."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Floats
from absa_fl.config.choices import UNROUNDED
from absa_fl.config.settings import SecureSettings, Settings
from absa_fl.errors import AbsaError
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.subspace import PrivateStart, Subspace
from absa_fl.protocol import kinds, records
from absa_fl.protocol.records import Arrays
from absa_fl.protocol.secure import COUNT_SHARE, PrivatePlan
from server_app.secure.model_spec import model_spec
from server_app.secure.weight_feed import Offer

_MOMENTUM = 0.5
# With so many texts in a step for each unit of noise, their number begins to limit the step.
_TEXTS_PER_NOISE = 2000


class PrivateAggregator:
    """Takes steps with momentum, at a rate that falls to 0. All of this only uses noisy sums.

    A sum is divided by its noise, so noise moves the weights as far at any epsilon. With many texts
    or little noise, it is divided by their number instead, since a longer step would overshoot.
    """

    def __init__(
        self, bundle: ModelBundle, settings: Settings, own: SecureSettings, start: PrivateStart
    ) -> None:
        self.step = 0
        self.total_steps = min(own.private_steps, settings.schedule.max_steps or own.private_steps)
        shortened = self.total_steps if self.total_steps < own.private_steps else None
        plan = PrivatePlan(
            steps=own.private_steps, sampling_rate=own.sampling_rate, max_steps=shortened
        )
        spec = model_spec(bundle, settings, own, start.shapes)
        self.spec = spec.model_copy(update={"private": plan, "update_bits": UNROUNDED})
        topics = {"w_phi": bundle.topics.w_phi} if bundle.topics else {}
        self.prepare = records.pack(self.spec.model_dump(mode="json"), start.arrays() | topics)
        records.check_fits(records.size(self.prepare), "The start", "Take a smaller encoder.")
        try:
            start.apply_to(bundle.classifier)
        except ValueError as error:
            raise AbsaError(f"{error} Put back the encoder that the run began with.") from error
        self._subspace, self._rate = Subspace(bundle.classifier, start), own.private_rate
        self._vector: Floats = np.zeros(self.spec.size)
        self._momentum: Floats = np.zeros(self.spec.size)

    def update(self, total: Floats, noise: float) -> None:
        """Step by the `total` of a `PrivateStep`, whose noise has this standard deviation."""
        texts = max(total[-1] / COUNT_SHARE, 0)
        gradient = total[:-1] / math.hypot(noise, texts / _TEXTS_PER_NOISE)
        self._momentum = _MOMENTUM * self._momentum + (1 - _MOMENTUM) * gradient
        rate = self._rate * (1 - self.step / self.total_steps)
        self.step += 1
        self._vector = self._vector - rate * self._momentum / (1 - _MOMENTUM**self.step)

    def offer(self) -> Offer:
        return Offer(b"", {"weights": self._vector.astype(self.spec.dtype)}, {})

    def with_start(self) -> Arrays:
        start = np.zeros(self.spec.size, self.spec.dtype)
        return self.offer().whole | {kinds.BASELINE + "weights": start}

    def merge(self) -> None:
        self._subspace.write(self.offer().whole["weights"])

    def weights(self) -> dict[str, Tensor]:
        return {"cores": torch.from_numpy(self._vector)}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        if "cores" not in weights or weights["cores"].shape != self._vector.shape:
            raise RuntimeError("The checkpoint is of another kind of run.")
        self._vector = weights["cores"].numpy()

    def optimizer_state(self) -> dict[str, Tensor]:
        return {"momentum": torch.from_numpy(self._momentum)}

    def restore(self, step: int, optimizer_state: Mapping[str, Tensor]) -> None:
        self.step, self._momentum = step, optimizer_state["momentum"].numpy()
