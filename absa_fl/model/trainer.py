"""One training step in two halves, since the gradient between them comes from a node."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from absa_fl.errors import AbsaError
from absa_fl.inputs import Floats, Inputs
from absa_fl.model.classifier import AspectClassifier
from absa_fl.settings import Settings


class Trainer:
    """Fused AdamW with linear warm-up and decay, and clipping by the gradient's norm."""

    def __init__(self, model: AspectClassifier, settings: Settings, total_steps: int) -> None:
        self.model = model
        self.step = 0
        self._settings = settings
        self._total_steps = total_steps
        self._parameters = dict(model.named_parameters())
        matrices = [p for p in model.parameters() if p.ndim > 1]
        vectors = [p for p in model.parameters() if p.ndim <= 1]
        groups: list[dict[str, Any]] = [
            {"params": matrices, "weight_decay": settings.weight_decay},
            {"params": vectors, "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, fused=True)

    def forward(self, inputs: Inputs) -> Floats:
        # Dropout depends on the step alone, so a checkpoint needs no generator's state.
        seed = np.random.SeedSequence([self._settings.seed, self.step]).generate_state(1)
        torch.manual_seed(int(seed[0]))
        self.model.train()
        self._logits: Tensor = self.model(inputs)
        logits: Floats = self._logits.detach().cpu().numpy().astype(np.float64)
        self.require_finite(logits)
        return logits

    def backward(self, gradient: Floats) -> None:
        """Update the model from each example's dL/do, for the mean loss of the last `forward`."""
        mean = torch.from_numpy(gradient / len(gradient))
        self._logits.backward(mean.to(self._logits.dtype).to(self._logits.device))
        norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._settings.clip_norm)
        self.require_finite(norm.item())
        for group in self._optimizer.param_groups:
            group["lr"] = self._settings.learning_rate * self._rate_factor()
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.step += 1

    def require_finite(self, values: Floats | float) -> None:
        if not np.isfinite(values).all():
            raise AbsaError(
                f"The loss is not finite at step {self.step + 1}. Start again with --overwrite "
                f"and a --learning-rate below {self._settings.learning_rate:g}"
                + (", or --precision fp32." if self.model.bf16 else ".")
            )

    def _rate_factor(self) -> float:
        """Never 0, so that no step is wasted, even in a run of one."""
        warmup = round(self._settings.warmup * self._total_steps)
        if self.step < warmup:
            return (self.step + 1) / warmup
        return (self._total_steps - self.step) / (self._total_steps - warmup)

    def moments(self) -> dict[str, Tensor]:
        """AdamW's state, as `<parameter>/<step, exp_avg or exp_avg_sq>`."""
        return {
            f"{name}/{key}": value
            for name, parameter in self._parameters.items()
            for key, value in self._optimizer.state.get(parameter, {}).items()
        }

    def restore(self, step: int, moments: Mapping[str, Tensor]) -> None:
        self.step = step
        for path, value in moments.items():
            name, key = path.rsplit("/", 1)
            parameter = self._parameters[name]
            self._optimizer.state[parameter][key] = value.to(parameter.device)
