"""A node's examples: read from its files once, then kept encoded in Flower's `Context`."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context

from absa_fl import protocol
from absa_fl.data.datasets import DataSet, Splits, dataset_at, find_datasets, node_part, read_files
from absa_fl.data.example import SPLITS, Split
from absa_fl.data.labelled import count_lines
from absa_fl.data.opposed import opposed
from absa_fl.encoding import Codec
from absa_fl.environment import data_folder
from absa_fl.inputs import Inputs, Ints
from absa_fl.settings import from_run_config
from client_app.config import NodeConfig, is_simulated
from topic_model.words import split_words


@dataclass(frozen=True)
class EncodedSplit:
    inputs: Inputs
    labels: Ints
    owners: Ints  # Each example's data set, as an index into the node's own.
    datasets: int


@dataclass(frozen=True)
class Shard:
    name: str
    federation_size: int | None
    source: str
    datasets: list[DataSet]  # Those that `part` draws on.
    part: dict[str, Splits]


class NotEncoded(Exception):
    """Flower keeps a node's `Context` in memory, so a restart loses it."""


def read_shard(context: Context, name: str | None = None) -> Shard:
    """A node of its own and its data set go by the `name` of its invitation."""
    if not is_simulated(context.node_config):
        config = NodeConfig.read(context.node_config)
        dataset = replace(dataset_at(config.data, config.options), name=name or "node")
        return Shard(dataset.name, None, "own", [dataset], node_part([dataset], 0, 1))
    # Only a simulated node may take paths from the run config, which comes from the server.
    node = int(context.node_config["partition-id"])
    nodes = int(context.node_config["num-partitions"])
    settings = from_run_config(context.run_config)
    source, datasets = find_datasets(settings.data, data_folder(), settings.options_for)
    part = node_part(datasets, node, nodes)
    held = [one for one in datasets if one.name in part]
    return Shard(f"node-{node + 1:0{len(str(nodes))}}", nodes, source, held, part)


def introduce(shard: Shard) -> protocol.Introduction:
    part = shard.part
    return protocol.Introduction(
        name=shard.name,
        federation_size=shard.federation_size,
        source=shard.source,
        datasets={name: {split: len(part[name][split]) for split in SPLITS} for name in part},
        skipped={
            dataset.name: count_lines([read.skipped for read in read_files(dataset).values()])
            for dataset in shard.datasets
        },
        opposed=sum(opposed(examples) for splits in part.values() for examples in splits.values()),
    )


def encode_shard(context: Context, codec: Codec) -> protocol.ShardSummary:
    """A server that resumes asks again. That costs no encoding, unless something has changed."""
    part = read_shard(context).part
    key = hashlib.sha256(repr((codec, part)).encode()).hexdigest()
    known: dict[str, Any] = dict(context.state.config_records.get("summary", {}))
    if known.get("key") != key:
        known = {"key": key, "summary": _encode(context, codec, part).model_dump_json()}
        context.state["summary"] = ConfigRecord(known)
    return protocol.ShardSummary.model_validate_json(str(known["summary"]))


def _encode(context: Context, codec: Codec, part: dict[str, Splits]) -> protocol.ShardSummary:
    context.state.pop("summary", None)
    digest = hashlib.sha256()
    for split in SPLITS:
        held = [splits[split] for splits in part.values()]
        examples = [example for dataset in held for example in dataset]
        arrays: protocol.Arrays = {
            **codec.encode(examples).arrays(),
            "labels": np.array([example.label for example in examples], dtype=np.int8),
            "owners": np.repeat(np.arange(len(held), dtype=np.int32), [len(one) for one in held]),
        }
        context.state[split] = protocol.to_record({"datasets": len(held)}, arrays)
        for name in sorted(arrays):
            digest.update(arrays[name].tobytes())

    train = encoded_split(context, "train").inputs
    return protocol.ShardSummary(
        fingerprint=digest.hexdigest(),
        examples={split: sum(len(one[split]) for one in part.values()) for split in SPLITS},
        words=sum(len(split_words(e.text)) for splits in part.values() for e in splits["train"]),
        known_words=len(train.words),
        known_examples=int(np.count_nonzero(train.word_counts)),
        unknown_share=float(np.mean(train.tokens == codec.unknown_token)),
    )


def encoded_split(context: Context, split: Split) -> EncodedSplit:
    if split not in context.state:
        raise NotEncoded
    fields, arrays = protocol.from_record(context.state.config_records[split])
    return EncodedSplit(
        Inputs.from_arrays(arrays), arrays["labels"], arrays["owners"], fields["datasets"]
    )
