"""One training step in two halves, since the gradient between them comes from a node."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Floats
from absa_fl.config.settings import Settings
from absa_fl.errors import NotFinite
from absa_fl.features.inputs import Inputs
from absa_fl.model.classifier import AspectClassifier
from absa_fl.runtime.allocator import release_free_pages

_RELEASE_STEPS = 20  # The next step faults its pages in again, which costs about 1% of these.


@dataclass(frozen=True)
class Recipe:
    """Of the `Settings`, what a secure node is told, with a seed of its own."""

    learning_rate: float
    warmup: float
    weight_decay: float
    clip_norm: float
    seed: int
    layer_decay: float = 1


class Trainer:
    """Fused AdamW with linear warm-up and decay, and clipping by the gradient's norm."""

    def __init__(
        self,
        model: AspectClassifier,
        settings: Settings | Recipe,
        total_steps: int,
        momentum: float = 0.9,
    ) -> None:
        self.model = model
        self.step = 0
        self._settings = settings
        self.total_steps = total_steps
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        alike: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self._parameters.items():
            share = settings.layer_decay ** _depth(name, model.encoder.config.num_hidden_layers)
            decay = settings.weight_decay * (parameter.ndim > 1)
            alike.setdefault((share, decay), []).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": parameters, "weight_decay": decay, "share_of_rate": share}
            for (share, decay), parameters in alike.items()
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=(momentum, 0.999), fused=True)
        # A batch touches a few hundred of the word table's rows. On a CPU it pays to keep that
        # gradient between steps, add to it sparsely, and clear those rows alone.
        table = model.encoder.get_input_embeddings()
        self._word_gradient: Tensor | None = None
        if (
            isinstance(table, torch.nn.Embedding)
            and table.weight.is_cpu
            and table.weight.requires_grad
        ):
            table.sparse = True
            self._word_gradient = table.weight.grad = torch.zeros_like(table.weight)

    def forward(self, inputs: Inputs) -> Floats:
        self._seed()
        self.model.train()
        self._tokens = inputs.tokens
        self._logits: Tensor = self.model(inputs)
        logits: Floats = self._logits.detach().cpu().numpy().astype(np.float64)
        self.require_finite(logits)
        return logits

    def backward(self, gradient: Floats) -> None:
        """Update the model from each example's dL/do, for the mean loss of the last `forward`."""
        mean = torch.from_numpy(gradient / len(gradient))
        self._logits.backward(mean.to(self._logits.dtype).to(self._logits.device))
        norm = self._gradient_norm()
        self.require_finite(norm.item())
        self._update(norm, self._rate(), torch.from_numpy(self._tokens))
        self.step += 1
        if norm.is_cpu and self.step % _RELEASE_STEPS == 0:
            release_free_pages()

    def skip(self) -> None:
        """A step whose examples are all missing leaves the model as it is."""
        self.step += 1

    def require_finite(self, values: Floats | float, step: int | None = None) -> None:
        if not np.isfinite(values).all():
            number = (self.step if step is None else step) + 1
            raise NotFinite(
                f"The loss is not finite at step {number}. Start again with --overwrite "
                f"and a --learning-rate below {self._settings.learning_rate:g}"
                + (", or --precision fp32." if self.model.bf16 else ".")
            )

    def _seed(self) -> None:
        """Dropout depends on the step alone, so a checkpoint needs no generator's state."""
        seed = np.random.SeedSequence([self._settings.seed, self.step]).generate_state(1)
        torch.manual_seed(int(seed[0]))

    def _gradient_norm(self) -> Tensor:
        return _norm([p.grad for p in self._parameters.values() if p.grad is not None])

    def _update(self, norm: Tensor, rate: Tensor | float, tokens: Tensor) -> None:
        """Clips, steps, and clears the gradients."""
        limit = self._settings.clip_norm
        if norm.dtype == torch.float32 and not norm.is_mps:
            # Fused AdamW divides by this on its own pass. It takes only a float32.
            vars(self._optimizer)["grad_scale"] = ((norm + 1e-6) / limit).clamp(min=1)
        else:
            torch.nn.utils.clip_grads_with_norm_(self._parameters.values(), limit, norm)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["share_of_rate"]
        self._optimizer.step()
        for parameter in self._parameters.values():
            if self._word_gradient is not None and parameter.grad is self._word_gradient:
                self._word_gradient[tokens] = 0
            else:
                parameter.grad = None

    def _rate(self) -> float:
        """Never 0, so that no step is wasted, even in a run of one."""
        warmup = round(self._settings.warmup * self.total_steps)
        if self.step < warmup:
            factor = (self.step + 1) / warmup
        else:
            factor = (self.total_steps - self.step) / (self.total_steps - warmup)
        return self._settings.learning_rate * factor

    def weights(self) -> dict[str, Tensor]:
        return self.model.state_dict()

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.model.load_state_dict(weights)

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


def _depth(name: str, layers: int) -> int:
    """How many of the encoder's layers lie above this parameter."""
    if layer := re.match(r"encoder\.(?:\w+\.)?layers?\.(\d+)\.", name):
        return layers - 1 - int(layer[1])
    return layers if name.startswith("encoder.embeddings.") else 0


def _norm(gradients: list[Tensor]) -> Tensor:
    if not gradients[0].is_cpu:
        return torch.nn.utils.get_total_norm(gradients)
    # A dot product runs at the memory's speed, which torch's own norm does not on a CPU.
    flat = (gradient.reshape(-1) for gradient in gradients)
    return torch.stack([values @ values for values in flat]).sum().sqrt()
