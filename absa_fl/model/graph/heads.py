"""Traces each head's own torch code into an ONNX file, so that no head is written twice."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from typing import Any

import torch
from torch import Tensor, nn

from absa_fl.model.backends.base import UnitStates
from absa_fl.model.categories import CategoryModule
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.graph.runtime import NAMES
from absa_fl.tasks.heads import BUILT_IN_HEADS
from absa_fl.tasks.inputs import HeadNumber

_POOLED = "mean", "partner_mean", "sentence_mean"
_VECTORS = *_POOLED, *(f"table_{name}" for name in _POOLED), "between", "first_token"
_OPSET = 17


def head_graphs(model: AspectClassifier) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each head's file."""

    def polarity(units: Any) -> tuple[Tensor, ...]:
        mean = units.mean()[:, None]
        real = torch.ones_like(mean[:, :, 0])
        states = UnitStates(mean, real, units.topic_words(), units.topic_mask())
        return model.classify(states), *([model.topic_attention(states)] if model.attends else [])

    heads: dict[str, Callable[[Any], Any]] = {BUILT_IN_HEADS[HeadNumber.POLARITY].name: polarity}
    for module in model.head_modules.values():
        heads[module.head.name] = module.logits
        if isinstance(module, CategoryModule):
            heads[module.head.name] = module.opinion_vectors
            heads[NAMES] = partial(_name_vectors, module)
    for name, function in heads.items():
        yield name, _traced(model, function)


def _name_vectors(module: CategoryModule, names: Any) -> Tensor:
    return module.vectors_of_means(names.mean())


class _GivenInputs:
    """Stands in for `HeadInputs`. Each of its methods returns the file's input of that name."""

    def __init__(self, values: dict[str, Tensor], prefix: str = "") -> None:
        self._values, self._prefix = values, prefix

    def __getattr__(self, name: str) -> Callable[[], Tensor]:
        return lambda: self._values[name if name == "spans" else self._prefix + name]

    def before_encoder(self) -> "_GivenInputs":
        return _GivenInputs(self._values, "table_")


class _Head(nn.Module):
    def __init__(
        self, model: AspectClassifier, function: Callable[[Any], Any], names: list[str]
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(part for part in model.children() if part is not model.encoder)
        self._function, self._names = function, names

    def forward(self, *values: Tensor) -> Any:
        return self._function(_GivenInputs(dict(zip(self._names, values, strict=True))))


def _traced(model: AspectClassifier, function: Callable[[Any], Any]) -> bytes:
    """Return the `function` as an ONNX file, which keeps only the inputs that it reads."""
    example = {name: torch.ones(2, model.head.in_features) for name in _VECTORS}
    example |= {name: torch.zeros(2, 4, dtype=torch.long) for name in ("spans", "topic_words")}
    example["topic_mask"] = torch.ones(2, 4, dtype=torch.bool)
    axes = {name: {0: "units"} | ({1: "words"} if "topic" in name else {}) for name in example}
    file: Any = BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Head(model, function, [*example]).eval(),
            tuple(example.values()),
            file,
            input_names=[*example],
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,  # The newer exporter takes seconds for each head.
        )
    content: bytes = file.getvalue()
    return content
