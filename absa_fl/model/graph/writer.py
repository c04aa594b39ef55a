"""Writes a model's graph, and keeps only what agrees with the weights on the check sentences."""

import csv
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from absa_fl.config.manifest import GRAPH, Graph
from absa_fl.core.arrays import Floats, softmax
from absa_fl.core.errors import AbsaError
from absa_fl.data.base_data import CORPUS
from absa_fl.data.document import Mention
from absa_fl.model.backends.fused import can_fuse
from absa_fl.model.backends.packed import PackedBackend
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.graph.encoder import encoder_graph
from absa_fl.model.graph.heads import head_graphs
from absa_fl.model.graph.int8 import input_statistics
from absa_fl.model.graph.runtime import ENCODERS, NAMES, GraphRuntime, graph_file, mapped_weights
from absa_fl.model.memory import TopicMemory
from absa_fl.model.runtime import Runtime
from absa_fl.model.torch_runtime import TorchRuntime
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.heads import BUILT_IN_HEADS
from absa_fl.tasks.inputs import HeadNumber, Inputs

# The largest error of any probability in fp32, and in int8, that of any head in the mean.
_FP32_ERROR, MOST_INT8_ERROR = 1e-3, 0.02
_SAMPLE_SENTENCES, _CHECK_SENTENCES = 192, 128
_LONG_TEXTS, _SENTENCES_IN_ONE = 4, 12
_CATEGORIES = "price", "staff"


def can_have_graph(model: AspectClassifier) -> bool:
    """Return whether the encoder is built like BERT, with no researcher's own task or memory."""
    is_ours = model.memory is None or type(model.memory) is TopicMemory
    return is_ours and model.task in (POLARITY, EXTRACTION) and can_fuse(model.encoder.config)


def write_graph(folder: Path, model: AspectClassifier, featurizer: Featurizer) -> Graph:
    """Write the graph into the `folder` from which the `model` has just been loaded."""
    (folder / GRAPH).mkdir()
    model.eval().backend = PackedBackend()  # Unlike the fused one, it calls each layer's hooks.
    weights = mapped_weights(folder)
    sample = _encoded(model, featurizer, _mentions("train", _SAMPLE_SENTENCES))
    for precision, statistics in {"fp32": None, "int8": input_statistics(model, sample)}.items():
        graph, names = encoder_graph(model.encoder, weights, statistics)
        (file := graph_file(folder, ENCODERS[precision])).write_bytes(graph.SerializeToString())
        file.with_suffix(".json").write_text(json.dumps(names))
    for name, content in head_graphs(model):
        graph_file(folder, name).write_bytes(content)

    check = _encoded(model, featurizer, _mentions("dev", _CHECK_SENTENCES))
    if model.task.finds_aspects:
        check = _for_every_head(check, featurizer)
    expected = _probabilities(TorchRuntime(model), check)
    fp32, int8 = (
        np.abs(_probabilities(GraphRuntime(folder, precision), check) - expected).max(axis=1)
        for precision in ENCODERS
    )
    if not fp32.max() < _FP32_ERROR:
        raise AbsaError(
            f"Its graph differs from its weights by {fp32.max():.2g}, and was not kept."
        )
    heads = np.zeros(check.units) if check.heads is None else check.heads
    error = round(max(float(int8[heads == head].mean()) for head in np.unique(heads)), 4)
    if not (rounds := error <= MOST_INT8_ERROR):
        for file in folder.glob(f"{GRAPH}/{ENCODERS['int8']}.*"):
            file.unlink()
    return Graph(
        precision="int8" if rounds else "fp32",
        int8_error=error,
        max_length=featurizer.max_length,
        unknown_token=featurizer.unknown_token,
    )


def check_graph_place(folder: Path) -> None:
    """Refuse a model's `folder` if its graph's place holds what `write_graph` does not write."""
    if not os.path.lexists(place := folder / GRAPH):
        return
    if place.is_symlink() or not place.is_dir():
        raise AbsaError(f"{place} is in the way of the model's graph. Move it elsewhere.")
    own = _graph_files(folder)
    for file in sorted(place.iterdir()):
        if file not in own or file.is_symlink() or not file.is_file():
            raise AbsaError(f"{file} is no part of the model's graph. Move it out of {place}.")


def remove_graph(folder: Path) -> None:
    """Remove the files that `write_graph` writes, and their folder if it is then empty."""
    for file in _graph_files(folder):
        file.unlink(missing_ok=True)
    with suppress(OSError):
        (folder / GRAPH).rmdir()


def _graph_files(folder: Path) -> list[Path]:
    """List every file that the graph of a model of any kind can have."""
    encoders = [graph_file(folder, name) for name in ENCODERS.values()]
    heads = [graph_file(folder, name) for name in (*(head.name for head in BUILT_IN_HEADS), NAMES)]
    return [*encoders, *(file.with_suffix(".json") for file in encoders), *heads]


@cache
def _mentions(split: str, count: int) -> list[Mention]:
    """Return evenly spaced aspects of the bundled corpus, a few of them in long texts."""
    with (CORPUS / f"{split}.csv").open(encoding="utf-8", newline="") as file:
        rows = [
            row for row in csv.DictReader(file) if row["aspect"] and row["aspect"] in row["text"]
        ]
    pairs = [(row["text"], row["aspect"]) for row in rows[:: len(rows) // count][:count]]
    for place in range(_LONG_TEXTS):
        texts = [text for text, _ in pairs[place * _SENTENCES_IN_ONE :][:_SENTENCES_IN_ONE]]
        pairs.append((" ".join(texts), pairs[place * _SENTENCES_IN_ONE][1]))
    return [Mention(text, aspect, text.index(aspect)) for text, aspect in pairs]


def _encoded(
    model: AspectClassifier, featurizer: Featurizer, mentions: Sequence[Mention]
) -> Inputs:
    return model.task.encode(featurizer, mentions).pooled(model.pooling)


def _for_every_head(aspects: Inputs, featurizer: Featurizer) -> Inputs:
    """Ask every head about each example's aspect, with its last word as the partner."""
    heads = [*range(len(BUILT_IN_HEADS)), *[HeadNumber.CATEGORY] * (len(_CATEGORIES) - 1)]
    last = np.column_stack([aspects.lengths - 3, aspects.lengths - 1]).clip(min=0)
    tokens, lengths = featurizer.category_names(_CATEGORIES * len(aspects))
    return replace(
        aspects,
        spans=aspects.spans.repeat(len(heads), axis=0),
        partners=last.repeat(len(heads), axis=0),
        heads=np.tile(heads, len(aspects)),
        unit_counts=np.full(len(aspects), len(heads)),
        name_tokens=tokens,
        name_lengths=lengths,
        name_counts=np.full(len(aspects), len(_CATEGORIES)),
    )


def _probabilities(runtime: Runtime, inputs: Inputs) -> Floats:
    return softmax(
        runtime.infer(inputs).logits if inputs.heads is None else runtime.infer_all(inputs)
    )
