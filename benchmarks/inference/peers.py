"""The model's bare encoder on the usual runtimes, with all that their own tools can do for it.

They get the sentences ready cut and sorted by length, and have no heads, decoding or output.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from tokenizers import Tokenizer
from transformers import AutoModel

from absa_fl.core.threads import usable_cores

_NAMES = "input_ids", "attention_mask"
_BATCH_SIZES = 4, 8, 16, 32, 64

Feed = dict[str, Any]
Peer = Callable[[Sequence[str]], None]


def bare_encoders(encoder: Path, sample: Sequence[str], scratch: Path) -> dict[str, Peer]:
    """Return each peer, at the batch size with which it reads the `sample` fastest."""
    tokenizer = Tokenizer.from_file(str(encoder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(128)
    plain = _exported(encoder, scratch / "plain.onnx")
    runs = dict(_onnx_runtime(plain))
    if find_spec("openvino") and find_spec("nncf"):
        runs |= _openvino(plain, [*_batches(tokenizer, sample[:256], 1)])

    def read(run: Callable[[Feed], object], size: int, sentences: Sequence[str]) -> None:
        for feed in _batches(tokenizer, sentences, size):
            run(feed)

    def seconds(peer: Peer) -> float:
        peer(sample[:64])
        began = time.perf_counter()
        peer(sample)
        return time.perf_counter() - began

    return {
        name: min((partial(read, run, size) for size in _BATCH_SIZES), key=seconds)
        for name, run in runs.items()
    }


def _batches(tokenizer: Tokenizer, sentences: Sequence[str], size: int) -> Iterator[Feed]:
    rows = sorted((one.ids for one in tokenizer.encode_batch_fast(sentences)), key=len)
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        mask = np.arange(len(batch[-1])) < np.array([*map(len, batch)])[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(batch)
        yield dict(zip(_NAMES, (ids, mask.astype(np.int64)), strict=True))


def _exported(encoder: Path, file: Path) -> Path:
    model = AutoModel.from_pretrained(encoder, attn_implementation="eager", add_pooling_layer=False)
    example = {name: torch.ones(3, 5, dtype=torch.long).tril(2) for name in _NAMES}
    axes = {name: {0: "batch", 1: "tokens"} for name in _NAMES}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(), (), file, kwargs=example, dynamic_shapes=axes, verbose=False
        )
    return file


def _onnx_runtime(plain: Path) -> Iterator[tuple[str, Callable[[Feed], object]]]:
    """Yield it in int8 as its tools make it, and without the one fusion that slows it down."""
    for name, fuses_norms in {
        "ONNX Runtime, int8": True,
        "The same, norms not fused": False,
    }.items():
        fusions, options = FusionOptions("bert"), onnxruntime.SessionOptions()
        fusions.enable_skip_layer_norm, options.intra_op_num_threads = fuses_norms, usable_cores()
        fused, int8 = (plain.with_name(f"{kind}-{fuses_norms}.onnx") for kind in ("fused", "int8"))
        optimize_model(str(plain), "bert", optimization_options=fusions).save_model_to_file(
            str(fused)
        )
        quantize_dynamic(fused, int8, per_channel=True, extra_options={"DefaultTensorType": 1})
        off = [] if fuses_norms else ["SkipLayerNormFusion"]
        session = onnxruntime.InferenceSession(int8, options, disabled_optimizers=off)
        types = {one.name: "int32" if "32" in one.type else "int64" for one in session.get_inputs()}
        yield name, partial(_run_session, session, types)


def _run_session(session: Any, types: dict[str, str], feed: Feed) -> object:
    return session.run(None, {name: feed[name].astype(kind) for name, kind in types.items()})


def _openvino(plain: Path, calibration: list[Feed]) -> dict[str, Callable[[Feed], object]]:
    blocked: Any = None
    sys.modules["openvino_telemetry"] = blocked  # Both report on import, unless this is missing.
    openvino, nncf = import_module("openvino"), import_module("nncf")
    core = openvino.Core()
    model = core.read_model(plain)
    int8 = nncf.quantize(model, nncf.Dataset(calibration), model_type=nncf.ModelType.TRANSFORMER)
    config = {"INFERENCE_NUM_THREADS": usable_cores()}
    variants = {
        "OpenVINO, its default": (model, config),
        "OpenVINO, int8": (int8, config),
        "The same, the rest in fp32": (int8, config | {"INFERENCE_PRECISION_HINT": "f32"}),
    }
    return {
        name: partial(core.compile_model(graph, "CPU", settings), share_outputs=True)
        for name, (graph, settings) in variants.items()
    }
