"""The optimiser and its steps, on any device, and a batch whose loss the nodes sent in advance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from absa_fl.config.settings import OptimizerSettings
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.environment import release_free_pages_if_grown
from absa_fl.core.errors import NotFinite
from absa_fl.model.adapters import layer_of, weights_hash
from absa_fl.model.classifier import AspectClassifier, on_host
from absa_fl.tasks.base import Loss, Task, allow_for_noise, correct_stale_gradient, targets
from absa_fl.tasks.inputs import Inputs

FROZEN_HASH = "frozen_sha256"  # Among stored weights, it stands for those that are frozen.

_MEMORY_CHECK_STEPS = 20
_CLEARING_STEPS, _TINY_MOMENTUM = 100, 1e-25  # So many steps shrink it to 3e-30.
_ALL = slice(None)


@dataclass(frozen=True)
class TrainBatch:
    """Examples with the loss that their nodes computed at logits of 0.

    From that, the loss at any other logits follows exactly.
    """

    inputs: Inputs
    loss_at_zero: Loss
    noise_rate: Floats  # [U] the rate of noise in each unit's label

    def loss_at(self, logits: Floats) -> Loss:
        """Return the loss that the nodes would have computed at `logits` [U, C]."""
        loss = correct_stale_gradient(self.loss_at_zero, np.zeros_like(logits), logits)
        return allow_for_noise(loss, logits, self.noise_rate)

    def targets(self) -> Floats:
        """Return the reported labels, one-hot: [U, C]."""
        return targets(self.loss_at_zero, np.zeros_like(self.loss_at_zero.gradient))

    @classmethod
    def labelled(cls, inputs: Inputs, labels: Ints, task: Task, noise_rate: float = 0) -> Self:
        """Make a batch from `labels` [U] that are at hand, as in a self-check or a benchmark."""
        loss = task.loss(np.zeros((len(labels), task.logit_width)), labels)
        return cls(inputs, loss, np.full(len(labels), noise_rate))


class Trainer:
    """Fused AdamW with linear warm-up and decay, and clipping by the gradient's norm.

    A step is `forward` and then `backward`, since the gradient between them may come from a node.
    Where the nodes have answered in advance, `train` takes whole steps.
    """

    steps_at_once = 1  # The number of batches with which `train` is fastest.

    def __init__(
        self,
        model: AspectClassifier,
        settings: OptimizerSettings,
        seed: int,
        total_steps: int,
        momentum: float = 0.9,
    ) -> None:
        self.model, self.step, self.total_steps = model, 0, total_steps
        self._settings, self._seed = settings, seed
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._anchors: list[tuple[Tensor, Tensor]] = []  # Each weight, with the value it is near.
        self._proximal_mu, self._on_cpu = 0.0, model.device.type == "cpu"
        by_terms: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self._parameters.items():
            share = settings.layer_decay ** _depth(name, model.encoder.config.num_hidden_layers)
            decay = settings.weight_decay * (parameter.ndim > 1)
            by_terms.setdefault((share, decay), []).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": parameters, "weight_decay": decay, "share_of_rate": share}
            for (share, decay), parameters in by_terms.items()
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
            if table.weight.grad is None:  # An earlier trainer has left it at 0.
                table.weight.grad = torch.zeros_like(table.weight)
            self._word_gradient = table.weight.grad

    def stay_near_present_weights(self, mu: float) -> None:
        """Add FedProx's term mu / 2 x |w - w_present|^2 to the loss (Li et al., MLSys 2020)."""
        self._proximal_mu = mu
        self._anchors = [(p, p.detach().clone()) for p in self._parameters.values()] if mu else []

    def train(self, batches: Sequence[TrainBatch]) -> list[Floats]:
        """Take a step for each batch, and return the logits [U, C] that each step began with."""
        logits = []
        for batch in batches:
            logits.append(self.forward(batch.inputs))
            self.backward(batch.loss_at(logits[-1]).gradient)
        return logits

    def forward(self, inputs: Inputs) -> Floats:
        """Return the logits [U, C], with dropout, and keep what `backward` needs."""
        if not len(inputs):
            return np.empty((0, self.model.task.logit_width))
        self._seed_dropout()
        self.model.train()
        self._tokens = inputs.tokens
        self._logits: Tensor = self.model(inputs)
        self.require_finite(logits := on_host(self._logits))
        return logits

    def backward(self, gradient: Floats, units: Ints | slice = _ALL) -> None:
        """Update the model for the mean loss of `units` of the last `forward`, from their dL/do.

        A step without any unit, whose nodes are all away, leaves the model as it is.
        """
        if not len(gradient):
            self.step += 1
            return
        mean = np.zeros(self._logits.shape)
        mean[units] = gradient / len(gradient)
        self._logits.backward(torch.from_numpy(mean).to(self._logits.dtype).to(self._logits.device))
        for weight, anchor in self._anchors:
            if weight.grad is not None:  # A head without units in this batch stays as it is.
                weight.grad.add_(weight.detach() - anchor, alpha=self._proximal_mu)
        norm = self._gradient_norm()
        self.require_finite(norm.item())
        self._update(norm, self._rate(), torch.from_numpy(self._tokens))
        self.step += 1
        if self._on_cpu and self.step % _MEMORY_CHECK_STEPS == 0:
            release_free_pages_if_grown()
        if self._on_cpu and self.step % _CLEARING_STEPS == 0:
            self._clear_tiny_momentum()

    def require_finite(self, values: Floats | float, step: int | None = None) -> None:
        """Raise `NotFinite` if training has diverged. By default, `step` is the present one."""
        if not np.isfinite(values).all():
            number = (self.step if step is None else step) + 1
            raise NotFinite(
                f"The loss is not finite at step {number}. Start again with --overwrite "
                f"and a --learning-rate below {self._settings.learning_rate:g}"
                + (", or --precision fp32." if self.model.backend.bf16 else ".")
            )

    def weights(self) -> dict[str, Tensor]:
        """Return the model's state, with a hash in the place of the encoder's frozen weights."""
        state = self.model.state_dict()
        if not (frozen := self._frozen()):
            return state
        trained = {name: weight for name, weight in state.items() if name not in frozen}
        return trained | {FROZEN_HASH: self._frozen_hash}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Take what `weights` has returned. Another model's raises a RuntimeError, as in torch."""
        state = dict(weights)
        if FROZEN_HASH in state:
            if not torch.equal(state.pop(FROZEN_HASH), self._frozen_hash):
                raise RuntimeError("The frozen weights differ.")
            state |= self._frozen()
        self.model.load_state_dict(state)

    def optimizer_state(self) -> dict[str, Tensor]:
        """Return AdamW's state, as `<parameter>/<step, exp_avg or exp_avg_sq>`."""
        return {
            f"{name}/{key}": value
            for name, parameter in self._parameters.items()
            for key, value in self._optimizer.state.get(parameter, {}).items()
        }

    def restore(self, step: int, optimizer_state: Mapping[str, Tensor]) -> None:
        """Go on after so many steps, with what `optimizer_state` has returned."""
        self.step = step
        for path, value in optimizer_state.items():
            name, key = path.rsplit("/", 1)
            parameter = self._parameters[name]
            self._optimizer.state[parameter][key] = value.to(parameter.device)

    def _seed_dropout(self) -> None:
        """Make dropout depend on the step alone, so that a checkpoint needs no random state."""
        seed = np.random.SeedSequence([self._seed, self.step]).generate_state(1)
        # `manual_seed` also seeds every kind of accelerator, which takes a millisecond.
        (torch.default_generator if self._on_cpu else torch).manual_seed(int(seed[0]))

    def _gradient_norm(self) -> Tensor:
        return _norm([p.grad for p in self._parameters.values() if p.grad is not None])

    def _update(self, norm: Tensor, rate: Tensor | float, tokens: Tensor) -> None:
        """Clip the gradients, take AdamW's step, and clear them. The batch held these `tokens`."""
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

    def _clear_tiny_momentum(self) -> None:
        """Keep a rare word's momentum from decaying to a subnormal number, where it would stay.

        Intel's processors take a hundred times as long over those. Values this small change no
        weight.
        """
        for state in self._optimizer.state.values():
            torch.hardshrink(state["exp_avg"], _TINY_MOMENTUM, out=state["exp_avg"])

    def _rate(self) -> float:
        return self._settings.rate_at(self.step, self.total_steps)

    def _frozen(self) -> dict[str, Tensor]:
        weights = self.model.encoder.named_parameters("encoder")
        return {name: weight for name, weight in weights if not weight.requires_grad}

    @cached_property
    def _frozen_hash(self) -> Tensor:
        return torch.tensor([*bytes.fromhex(weights_hash(self._frozen()))], dtype=torch.uint8)


def _depth(name: str, layers: int) -> int:
    """Return how many of the encoder's layers lie above this parameter."""
    layer = layer_of(name.removeprefix("encoder.")) if name.startswith("encoder.") else None
    return 0 if layer is None else layers - 1 - layer


def _norm(gradients: list[Tensor]) -> Tensor:
    if not gradients[0].is_cpu:
        return torch.nn.utils.get_total_norm(gradients)
    # A dot product runs at the memory's speed, which torch's own norm does not on a CPU.
    flat = (gradient.reshape(-1) for gradient in gradients)
    return torch.stack([values @ values for values in flat]).sum().sqrt()
