"""Runs a model's graph on ONNX Runtime, without torch.

The encoder gets only examples of one length at a time, so there is no padding and no mask, and its
int8 scales are fixed. An example's result therefore has the same bits in any batch.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from absa_fl.config.manifest import ENCODER, GRAPH
from absa_fl.core.arrays import Floats, Ints, ranges, starts
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.core.threads import in_threads, usable_cores
from absa_fl.model.runtime import Batch, Inference, Result, Runtime
from absa_fl.tasks.heads import BUILT_IN_HEADS
from absa_fl.tasks.inputs import HeadNumber, Inputs

WEIGHTS = f"{ENCODER}/model.safetensors"
WORD_TABLE = "embeddings.word_embeddings.weight"
ENCODERS = {"fp32": "encoder", "int8": "encoder.int8"}
NAMES = "category_names"  # The part of the category head that reads names.

_HEAD_NAMES = [head.name for head in BUILT_IN_HEADS]
_FLOAT_TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_BLOCK_TOKENS = 384  # In one call of the encoder. More would leave a core's cache.
_BATCH_TOKENS = 4096  # The heads read so many at once.

Array = NDArray[Any]


def graph_file(folder: Path, name: str) -> Path:
    return folder / GRAPH / f"{name}.onnx"


def mapped_weights(folder: Path) -> dict[str, Array]:
    """Map the encoder's weights into memory. safetensors would copy the whole word table."""
    content = np.memmap(folder / WEIGHTS, mode="r").view(np.ndarray)
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    entries = json.loads(content[8:start].tobytes())
    return {
        name: content[start:][slice(*entry["data_offsets"])]
        .view(kind)
        .reshape(entry["shape"])
        .astype(np.float32, copy=False)
        for name, entry in entries.items()
        if (kind := _FLOAT_TYPES.get(entry.get("dtype")))
    }


class GraphRuntime(Runtime):
    """Runs the graph in a model's `folder`, in the `precision` "fp32" or "int8".

    Each call of ONNX Runtime takes one core, and several run side by side. With products this
    small, that is faster than dividing each among the cores.
    """

    is_thread_safe = True

    def __init__(self, folder: Path, precision: str) -> None:
        self.precision, self._threads = precision, usable_cores()
        weights = mapped_weights(folder)
        self.word_table = weights[WORD_TABLE]
        self._encoder = _Session(graph_file(folder, ENCODERS[precision]), weights)
        files = {name: graph_file(folder, name) for name in [*_HEAD_NAMES, NAMES]}
        self.heads = {name: _Session(file) for name, file in files.items() if file.is_file()}

    def infer(self, inputs: Inputs) -> Inference:
        def judge(batch: _GraphBatch) -> tuple[Ints, list[Floats]]:
            return batch.rows, batch.outputs(HeadNumber.POLARITY, batch.inputs.unit_table())

        if not len(inputs):
            return Inference(np.empty((0, 3)), None)
        rows, outputs = zip(*map(judge, self._batches(inputs)), strict=True)
        places = np.argsort(inputs.units_of(np.concatenate(rows)))
        logits, *attention = (np.concatenate(parts)[places] for parts in zip(*outputs, strict=True))
        return Inference(logits, attention[0] if attention else None)

    def each_batch(self, inputs: Inputs, use: Callable[[Batch], Result]) -> list[Result]:
        return [*map(use, self._batches(inputs))]

    def name_vectors(self, tokens: Ints, lengths: Ints) -> Floats:
        means = _pooled(self.word_table[tokens], starts(lengths), lengths)
        return self.heads[NAMES].run({"mean": means})[0].astype(np.float64)

    def lower_states(self, inputs: Inputs) -> Floats:
        states = np.empty((len(inputs.tokens), self.word_table.shape[1]))
        for batch in self._batches(inputs, "lower_states"):
            states[ranges(starts(inputs.lengths)[batch.rows], batch.inputs.lengths)] = batch.hidden
        return states

    def _batches(self, inputs: Inputs, output: str = "states") -> "Iterator[_GraphBatch]":
        """Yield the batches. The encoder's threads go on while the caller works on one."""
        first_tokens = starts(inputs.lengths)

        def encode(rows: Ints) -> Array:
            places = first_tokens[rows, None] + np.arange(inputs.lengths[rows[0]])
            tokens, segments = inputs.tokens[places], inputs.segments[places]
            # The aspects of one sentence come one after the other, and it is encoded only once.
            differs = (tokens[1:] != tokens[:-1]) | (segments[1:] != segments[:-1])
            is_new = np.append(True, differs.any(axis=1))
            feed = {
                "word_vectors": self.word_table[tokens[is_new]],
                "segments": segments[is_new].astype(np.int64),
                "positions": np.arange(places.shape[1]),
            }
            (states,) = self._encoder.run(feed, [output])
            states = states if is_new.all() else states[is_new.cumsum() - 1]
            return states.reshape(places.size, -1)

        batches = _blocks_by_batch(inputs.lengths)
        ahead = _BATCH_TOKENS // _BLOCK_TOKENS + 2 * self._threads
        states = in_threads(encode, chain(*batches), self._threads, ahead)
        for blocks in batches:
            rows, hidden = np.concatenate(blocks), np.concatenate([*islice(states, len(blocks))])
            yield _GraphBatch(rows, inputs.take(rows), self, hidden)


class _Session:
    """One ONNX file. A JSON file beside an encoder lists the `weights` that it does not hold."""

    def __init__(self, file: Path, weights: Mapping[str, Array] | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        # The next level fuses each sum with its norm, and the two then take seven times as long.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.enable_mem_pattern = False  # It would keep a plan for each shape.
        # Outside the arena, a matrix's first copy is freed once it has been packed for its kernel.
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        if weights:
            names = json.loads(file.with_suffix(".json").read_text())
            self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(weights[n]) for n in names]
            options.add_external_initializers(names, self._weights)
        try:
            self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise AbsaError(f"{file} cannot be run: {first_line(error)}.") from error
        self._run_options = onnxruntime.RunOptions()
        self._run_options.only_execute_path_to_fetches = True
        self.inputs = [entry.name for entry in self._session.get_inputs()]

    def run(self, feed: Mapping[str, Array], outputs: list[str] | None = None) -> list[Array]:
        results: list[Array] = self._session.run(outputs, feed, self._run_options)
        return results


@dataclass(frozen=True)
class _GraphBatch(Batch):
    runtime: GraphRuntime
    hidden: Array  # [T, d_h]

    def logits(self, head: int, units: Ints) -> Floats:
        if not len(units):
            return np.empty((0, len(BUILT_IN_HEADS[head].classes)))
        return self.outputs(head, units)[0]

    def opinion_vectors(self, units: Ints) -> Floats:
        return self.outputs(HeadNumber.CATEGORY, units)[0]

    def outputs(self, head: int, units: Ints) -> list[Floats]:
        """Run a head. Its file's inputs are named after what `HeadInputs` gives in torch."""
        session = self.runtime.heads[_HEAD_NAMES[head]]
        feed = {name: self._input(name, units) for name in session.inputs}
        parts = map(session.run, _one_by_one(feed) if "topic_mask" in feed else [feed])
        return [np.concatenate(part, dtype=np.float64) for part in zip(*parts, strict=True)]

    def _input(self, name: str, units: Ints) -> Any:
        examples, first, after, partner_first, partner_after = units.T
        inputs, vectors = self.inputs, self.hidden
        offsets = starts(inputs.lengths)[examples]
        if name.startswith("table_"):
            name, vectors = name.removeprefix("table_"), self.runtime.word_table[inputs.tokens]
        match name:
            case "first_token":
                return vectors[offsets + first]
            case "mean":
                return _pooled(vectors, offsets + first, after - first)
            case "partner_mean":
                return _pooled(vectors, offsets + partner_first, partner_after - partner_first)
            case "sentence_mean":
                distinct, places = np.unique(examples, return_inverse=True)
                firsts, lengths = starts(inputs.lengths)[distinct], inputs.lengths[distinct]
                return _pooled(vectors, firsts, lengths)[places]
            case "between":
                start, end = np.minimum(after, partner_after), np.maximum(first, partner_first)
                return _pooled(vectors, offsets + start, end - start, np.max)
            case "spans":
                return units[:, 1:].astype(np.int64)
        counts = inputs.word_counts[examples]
        mask = np.arange(max(counts.max(), 1)) < counts[:, None]
        if name == "topic_mask":
            return mask
        words = np.zeros(mask.shape, np.int64)
        words[mask] = inputs.words[ranges(starts(inputs.word_counts)[examples], counts)]
        return words


def _one_by_one(feed: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """Yield each unit's inputs without padding. In a batch, the memory's sums vary in order."""
    for unit, count in enumerate(feed["topic_mask"].sum(axis=1).clip(min=1).tolist()):
        yield {
            name: values[unit : unit + 1, : count if name.startswith("topic_") else None]
            for name, values in feed.items()
        }


def _pooled(
    vectors: Array, first: Ints, widths: Ints, pool: Callable[..., Array] = np.mean
) -> Array:
    """Return the mean of so many `vectors` from each `first` one on, or 0 for none."""
    pooled = np.zeros((len(first), vectors.shape[1]), np.float32)
    for width in np.unique(widths[widths > 0]).tolist():
        chosen = np.flatnonzero(widths == width)
        pooled[chosen] = pool(vectors[first[chosen, None] + np.arange(width)], axis=1)
    return pooled


def _blocks_by_batch(lengths: Ints) -> list[list[Ints]]:
    """Divide the examples into blocks of one length, and put the blocks into batches."""
    batches: list[list[Ints]] = []
    room = 0
    for length in np.unique(lengths).tolist():
        rows, size = np.flatnonzero(lengths == length), max(_BLOCK_TOKENS // length, 1)
        for block in np.array_split(rows, -(-len(rows) // size)):
            if room <= 0:
                batches.append([])
                room = _BATCH_TOKENS
            batches[-1].append(block)
            room -= len(block) * length
    return batches
