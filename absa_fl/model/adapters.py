"""LoRA adapters on a frozen encoder, and the weights that secure mode shares as one vector."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, LoraModel
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from absa_fl.core.arrays import Floats
from absa_fl.core.errors import AbsaError
from absa_fl.model.classifier import AspectClassifier, on_host


class Adapters:
    """Each linear layer W of the encoder becomes W + 2 B A, with B [out, rank] and A [rank, in].

    A, B, the head and the memory are trained, and the encoder's own weights are frozen. Its lowest
    `frozen_layers` get no adapters. Nor do the word embeddings, since their changed rows would name
    a node's words. Only the audit's control asks for one there.

    The change of an A is a mixture of the tokens that it has read, and lets them be picked out.
    With `frozen_a`, each A is a fixed random projection instead (Sun et al., ICLR 2024), and the
    change of B shows only the few directions that this keeps.
    """

    def __init__(
        self,
        model: AspectClassifier,
        rank: int,
        frozen_layers: int = 0,
        frozen_a: bool = False,
        embeddings: bool = False,
    ) -> None:
        self.model = model
        table = model.encoder.get_input_embeddings()
        layers = [
            name
            for name, layer in model.encoder.named_modules()
            if (isinstance(layer, nn.Linear) and not _is_frozen(name, frozen_layers))
            or (embeddings and layer is table)
        ]
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers)
        self._lora: Any = LoraModel(model.encoder, config, "default")
        for name, layer in model.encoder.named_modules():
            if isinstance(layer, LoraLayer):
                layer.cast_input_dtype_enabled = False  # Under autocast, to fp32 and straight back.
                for a in layer.lora_A.parameters() if frozen_a else ():
                    a.requires_grad_(False).copy_(fixed_projection(name, *a.shape))
        self.shared = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.shapes = {name: list(weight.shape) for name, weight in self.shared.items()}
        self.size = sum(weight.numel() for weight in self.shared.values())

    def read(self) -> Floats:
        """Return all shared weights as one vector, in the order of `shapes`."""
        return on_host(torch.cat([weight.detach().reshape(-1) for weight in self.shared.values()]))

    @torch.no_grad()
    def write(self, vector: Floats) -> None:
        """Set all shared weights from a vector like that of `read`."""
        flat = torch.tensor(vector).to(self.model.head.weight)
        sizes = [weight.numel() for weight in self.shared.values()]
        for weight, values in zip(self.shared.values(), flat.split(sizes), strict=True):
            weight.copy_(values.view_as(weight))

    def frozen_memory(self) -> dict[str, Tensor]:
        """Return the memory's weights that are not trained, and so not in the vector."""
        return {
            name: weight
            for name, weight in self.model.state_dict().items()
            if name.startswith("memory.") and name not in self.shared
        }

    def merge(self) -> None:
        """Add the adapters into their layers, so that the encoder needs no peft to load."""
        self._lora.merge_and_unload()
        vars(self.model.encoder).pop("peft_config", None)


def encoder_hash(encoder: nn.Module) -> str:
    """Hash the weights as loaded, which are the same from the hub and from any folder."""
    return weights_hash(dict(encoder.named_parameters()))


def weights_hash(weights: Mapping[str, Tensor]) -> str:
    """Hash the weights' names, shapes and float32 values."""
    digest = hashlib.sha256()
    for name, weight in sorted(weights.items()):
        digest.update(f"{name}{list(weight.shape)}".encode())
        digest.update(weight.detach().to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()


def fixed_projection(layer: str, rank: int, width: int) -> Tensor:
    """Return the frozen A [rank, width] of the encoder's `layer`, whose rows have the length 1.

    It follows from the name alone, so no server chooses it. Query, key and value read the same
    rows and get the same A, as three different ones would show three times as much.
    """
    stream = hashlib.shake_256(layer.rpartition(".")[0].encode()).digest(rank * width)
    signs = np.where(np.frombuffer(stream, np.uint8) & 1, 1.0, -1.0).reshape(rank, width)
    return torch.from_numpy(signs / np.sqrt(width)).float()


def usual_frozen_layers(encoder: Any) -> int:
    """Return how many layers secure mode leaves alone. Low ones read tokens nearly as they are."""
    return int(encoder.config.num_hidden_layers) // 3


def freeze_word_tables(model: AspectClassifier, words: int) -> None:
    """Freeze the embeddings, and whatever in the memory has a row or column for each of `words`.

    Training would move only the rows of the words that it has read, and so list them.
    """
    model.encoder.get_input_embeddings().requires_grad_(False)
    for name, weight in model.named_parameters():
        if name.startswith("memory.") and words in weight.shape:
            weight.requires_grad = False


def freeze_lower_layers(encoder: Any, layers: int) -> None:
    """Leave the embeddings and the first `layers` as they are, so that no gradient goes there."""
    if layers >= (total := encoder.config.num_hidden_layers):
        raise AbsaError(
            f"frozen-layers is {layers}, and the encoder has {total} layers. Give --frozen-layers "
            f"from 0 to {total - 1}."
        )
    for name, weight in encoder.named_parameters():
        if _is_frozen(name, layers):
            weight.requires_grad = False


def stop_dropout(encoder: Any, layers: int) -> None:
    """Let the embeddings and the first `layers` give an example the same output in every epoch."""
    for name, module in encoder.named_modules():
        if isinstance(module, nn.Dropout) and _is_frozen(name, layers):
            module.p = 0.0


def layer_of(name: str) -> int | None:
    """Return the layer that holds the encoder's module or weight of this name.

    Layers count from 0, and the embeddings are -1. Any other part, as a last norm, gives None.
    """
    if match := re.match(r"(?:\w+\.)?layers?\.(\d+)\.", name):
        return int(match[1])
    return -1 if name.startswith("embeddings.") else None


def _is_frozen(name: str, layers: int) -> bool:
    return layers > 0 and (layer := layer_of(name)) is not None and layer < layers
