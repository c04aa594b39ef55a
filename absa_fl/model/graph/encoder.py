"""BERT's layers as an ONNX graph, for a block of examples that all have one length.

It is put together node by node, which takes milliseconds where tracing takes many seconds, and
gives each operation the kernel that is fastest for short sentences.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from absa_fl.model.backends.packed import first_position
from absa_fl.model.graph.int8 import ColumnStatistics, rounded_input, rounded_matrix
from absa_fl.model.graph.runtime import Array
from absa_fl.model.runtime import lower_layer

_OPSETS = {"": 23, "com.microsoft": 1}
_MICROSOFT = {"FusedMatMul", "Gelu", "MatMulIntegerToFloat"}
_IR_VERSION = 11


def encoder_graph(
    encoder: Any, weights: Mapping[str, Array], statistics: Mapping[str, ColumnStatistics] | None
) -> tuple[ModelProto, list[str]]:
    """Return the graph, and the names of the `weights` that it reads from the encoder's file.

    With the `statistics` of each linear layer's input, its products are in int8.
    """
    graph, config = _Builder(weights), encoder.config
    heads = config.num_attention_heads

    def products(value: str, layers: list[str]) -> list[str]:
        if statistics:
            return graph.rounded_products(value, layers, statistics[layers[0]])
        return [graph.product(value, layer) for layer in layers]

    def norm(value: str, residual: str, name: str) -> str:
        scale, bias = (graph.stored(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        total = graph.node("Add", value, residual)
        return graph.node("LayerNormalization", total, scale, bias, epsilon=config.layer_norm_eps)

    def embedded(kind: str, ids: str) -> str:
        return graph.node("Gather", graph.stored(f"embeddings.{kind}_embeddings.weight"), ids)

    positions = graph.node("Add", "positions", graph.constant(np.int64(first_position(encoder))))
    typed = graph.node("Add", "word_vectors", embedded("token_type", "segments"))
    states = [norm(typed, embedded("position", positions), "embeddings")]
    for number in range(config.num_hidden_layers):
        layer, hidden = f"encoder.layer.{number}", states[-1]
        qkv = products(hidden, [f"{layer}.attention.self.{n}" for n in ("query", "key", "value")])
        context = graph.node("Attention", *qkv, q_num_heads=heads, kv_num_heads=heads)
        (attended,) = products(context, [f"{layer}.attention.output.dense"])
        hidden = norm(attended, hidden, f"{layer}.attention.output")
        (wide,) = products(hidden, [f"{layer}.intermediate.dense"])
        (narrow,) = products(graph.node("Gelu", wide), [f"{layer}.output.dense"])
        states.append(norm(narrow, hidden, f"{layer}.output"))

    outputs = {"states": states[-1], "lower_states": states[lower_layer(len(states) - 1)]}
    return graph.model(outputs, config.hidden_size), graph.stored_names


class _Builder:
    """Collects nodes. Each method that adds some returns the name of their output."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.stored_names: list[str] = []
        self._weights = weights
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output, domain = f"value{len(self._nodes)}", "com.microsoft" * (kind in _MICROSOFT)
        self._nodes.append(helper.make_node(kind, inputs, [output], domain=domain, **attributes))
        return output

    def constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def stored(self, name: str) -> str:
        """Refer to a weight that the runtime supplies, so that the folder holds it only once."""
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=self._weights[name].shape)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="supplied")
        self._constants.append(tensor)
        self.stored_names.append(name)
        return name

    def product(self, value: str, layer: str) -> str:
        product = self.node("FusedMatMul", value, self.stored(f"{layer}.weight"), transB=1)
        return self.node("Add", product, self.stored(f"{layer}.bias"))

    def rounded_products(self, value: str, layers: list[str], seen: ColumnStatistics) -> list[str]:
        """Round the value once, and multiply it with each layer's rounded matrix."""
        rounding = rounded_input(seen)
        step, zero = self.constant(rounding.step), self.constant(rounding.zero_point)
        balanced = self.node("Mul", value, self.constant(1 / rounding.divisors))
        whole, outputs = self.node("QuantizeLinear", balanced, step, zero), []
        for layer in layers:
            weight, bias = (self._weights[f"{layer}.{part}"] for part in ("weight", "bias"))
            matrix, steps, bias_name = map(
                self.constant, rounded_matrix(weight, bias, rounding.divisors, seen.mean)
            )
            arguments = whole, matrix, step, steps, zero, "", bias_name
            outputs.append(self.node("MatMulIntegerToFloat", *arguments))
        return outputs

    def model(self, outputs: Mapping[str, str], width: int) -> ModelProto:
        describe = helper.make_tensor_value_info
        block: list[str | int] = ["examples", "tokens", width]
        inputs = [
            describe("word_vectors", TensorProto.FLOAT, block),
            describe("segments", TensorProto.INT64, block[:2]),
            describe("positions", TensorProto.INT64, block[1:2]),
        ]
        named = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        results = [describe(name, TensorProto.FLOAT, block) for name in outputs]
        graph = helper.make_graph(self._nodes + named, "encoder", inputs, results, self._constants)
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
