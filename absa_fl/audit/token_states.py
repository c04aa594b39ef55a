"""The attack on the adapters of the lowest layer that is trained.

Everything below that layer is frozen and public, so an attacker can work out what it reads for each
token of the vocabulary. The change of an adapter's B mixes what it has read, as projected by its A.
So the tokens that were read stand out along that change's strongest directions.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from absa_fl.core.arrays import Floats
from absa_fl.model.adapters import fixed_projection, layer_of

_STANDS_OUT = 5  # Standard deviations above the vocabulary's mean. Chance reaches about four.
_STRONGEST_SHARE = 1 / 8  # Of the directions. More of them name fewer tokens.
_TOKENS_IN_A_TEXT, _TEXTS_AT_ONCE = 6, 256
_B = ".lora_B.default.weight"


class _Space(NamedTuple):
    """The vocabulary as one adapter's A projects it."""

    whiten: Tensor  # [rank, rank]
    directions: Tensor  # [tokens, rank] of length 1


class _StopForward(Exception):
    """The layers above the attacked one need not run."""


class TokenStates:
    """What the public `encoder`'s layers read for each token, which is computed when needed."""

    def __init__(self, encoder: Any, tokenizer: Any) -> None:
        self._encoder, self._ends = encoder.eval(), tokenizer("")["input_ids"]
        self.vocabulary = len(encoder.get_input_embeddings().weight)
        self._spaces: dict[tuple[int, ...], dict[str, _Space]] = {}

    def tokens_in(self, update: Mapping[str, Floats]) -> list[int]:
        """Return the tokens that stand out in this update, the likeliest first."""
        changes = {
            name.removeprefix("encoder.").removesuffix(_B): torch.from_numpy(change).float()
            for name, change in update.items()
            if name.endswith(_B) and change.any()
        }
        layers = {name: layer for name in changes if (layer := layer_of(name)) is not None}
        if not layers:
            return []
        lowest = [name for name, layer in layers.items() if layer == min(layers.values())]
        key = layers[lowest[0]], len(lowest), changes[lowest[0]].shape[1]
        if key not in self._spaces:
            self._spaces[key] = self._project(lowest, rank=key[-1])
        score = torch.zeros(self.vocabulary)
        for group in self._groups(lowest):
            whiten, directions = self._spaces[key][group[0]]
            moved = torch.cat([changes[name] for name in group]) @ whiten
            count = max(round(_STRONGEST_SHARE * len(whiten)), 1)
            strongest = torch.linalg.svd(moved, full_matrices=False).Vh[:count]
            score += _standardised((directions @ strongest.T).square().sum(dim=1))
        standing_out = int((_standardised(score) > _STANDS_OUT).sum())
        return list(score.topk(standing_out).indices.tolist())

    def _groups(self, names: list[str]) -> list[list[str]]:
        """Put together the linear layers that share an A, as query, key and value do."""
        groups = defaultdict(list)
        for name in names:
            width = self._encoder.get_submodule(name).in_features
            groups[name.rpartition(".")[0], width].append(name)
        return [*groups.values()]

    @torch.inference_mode()
    def _project(self, names: list[str], rank: int) -> dict[str, _Space]:
        """Read the vocabulary as texts of random tokens, and keep what each A makes of it."""
        order = np.random.default_rng(0).permutation(self.vocabulary)
        texts = np.resize(order, (-(-len(order) // _TOKENS_IN_A_TEXT), _TOKENS_IN_A_TEXT))
        texts = np.pad(texts, ((0, 0), (1, 1)), constant_values=((0, 0), self._ends))
        read: dict[str, list[Tensor]] = {group[0]: [] for group in self._groups(names)}

        def note(name: str, rows: Tensor) -> None:
            projected = rows[:, 1:-1].flatten(0, 1) @ fixed_projection(name, rank, rows.shape[-1]).T
            read[name].append(projected)
            if len({len(parts) for parts in read.values()}) == 1:
                raise _StopForward

        with ExitStack() as hooks:
            for name in read:
                layer = self._encoder.get_submodule(name)
                hook = layer.register_forward_pre_hook(lambda _, args, n=name: note(n, args[0]))
                hooks.enter_context(hook)
            for batch in torch.from_numpy(texts).split(_TEXTS_AT_ONCE):
                with suppress(_StopForward):
                    self._encoder(input_ids=batch)
        return {name: _space(torch.cat(parts)[np.argsort(order)]) for name, parts in read.items()}


def _space(rows: Tensor) -> _Space:
    rows = rows - rows.mean(dim=0)
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    # Only partly whitened: AdamW adds noise along every axis, which the faint ones would magnify.
    whiten = axes / (variances + 0.3 * variances.mean()).sqrt()
    return _Space(whiten, normalize(rows @ whiten, dim=1))


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std().clamp(min=1e-12)
