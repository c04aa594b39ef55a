"""A node's examples: read from its files once, then kept encoded in Flower's `Context`."""

import hashlib
import hmac
import json
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context

from absa_fl.arrays import Ints
from absa_fl.config.settings import from_run_config
from absa_fl.data.datasets import (
    DataSet,
    Splits,
    dataset_at,
    node_part,
    read_files,
)
from absa_fl.data.example import HELD_OUT_SHARE, SPLITS, Split
from absa_fl.data.labelled import count_lines
from absa_fl.data.opposed import opposed
from absa_fl.data.options import with_hidden_rows
from absa_fl.features.encoding import Featurizer, unreadable
from absa_fl.features.inputs import Inputs
from absa_fl.privacy.label_noise import noise_rate_for
from absa_fl.protocol import records
from absa_fl.protocol.messages import Coverage, NodeInfo, ShardSummary
from absa_fl.protocol.records import Arrays
from absa_fl.runs.datasets import datasets_of
from absa_fl.terminal import console
from client_app.config import (
    AUDITED_EXAMPLES,
    NodeConfig,
    NodeOptions,
    choices_of,
    is_audited,
    is_simulated,
)
from client_app.privacy.protection import original, protection
from client_app.privacy.secret import secret_of
from topic_model.words import split_words


@dataclass(frozen=True)
class EncodedSplit:
    inputs: Inputs
    labels: Ints  # As the server may learn them.
    true_labels: Ints
    owners: Ints  # Each example's data set, as an index into the node's own.
    datasets: int
    noise_rate: float  # The rate of the noise in `labels`.


@dataclass(frozen=True)
class Shard:
    name: str
    federation_size: int | None
    source: str
    datasets: list[DataSet]  # Those that `part` draws on.
    part: dict[str, Splits]
    choices: NodeOptions


class NotEncoded(Exception):
    """Flower keeps a node's `Context` in memory, so a restart loses it."""


def read_shard(context: Context, name: str | None = None) -> Shard:
    """A node of its own and its data set go by the `name` of its invitation."""
    choices = choices_of(context)
    protect = protection(choices, context)
    if isinstance(choices, NodeConfig):
        options = with_hidden_rows(choices.options) if choices.data_rules == 1 else choices.options
        dataset = replace(dataset_at(choices.data, options), name=name or "node")
        part = node_part([dataset], 0, 1, protect)
        return Shard(dataset.name, None, "own", [dataset], part, choices)
    # Only a simulated node may take paths from the run config, which comes from the server.
    node = int(context.node_config["partition-id"])
    nodes = int(context.node_config["num-partitions"])
    source, datasets = datasets_of(from_run_config(context.run_config))
    if is_audited(context.node_config):
        # Protection comes last here, so that every row of the audit is about the same examples.
        most = int(context.node_config[AUDITED_EXAMPLES])
        whole = node_part(datasets, node, nodes)
        part = {name: protect(_shortened(splits, most)) for name, splits in whole.items()}
    else:
        part = node_part(datasets, node, nodes, protect)
    held = [one for one in datasets if one.name in part]
    return Shard(f"node-{node + 1:0{len(str(nodes))}}", nodes, source, held, part, choices)


def _shortened(splits: Splits, most: int) -> Splits:
    held_out = math.ceil(most * HELD_OUT_SHARE)
    return {split: held[: most if split == "train" else held_out] for split, held in splits.items()}


def skipped_rows(dataset: DataSet) -> dict[str, int]:
    return count_lines([read.skipped for read in read_files(dataset).values()])


def introduce(shard: Shard, context: Context) -> NodeInfo:
    """Reasons such as "conflict" count true labels, so an owner's node keeps them if its labels
    are private. A simulation has no other place to show them."""
    part, choices, config = shard.part, shard.choices, context.node_config
    hides_nothing = is_simulated(config) and not is_audited(config)
    tells_reasons = hides_nothing or not choices.has_private_labels
    held = [examples for splits in part.values() for examples in splits.values()]
    return NodeInfo(
        name=shard.name,
        federation_size=shard.federation_size,
        source=shard.source,
        datasets={name: {split: len(part[name][split]) for split in SPLITS} for name in part},
        skipped={one.name: skipped_rows(one) if tells_reasons else {} for one in shard.datasets},
        opposed=0 if choices.has_private_labels else sum(map(opposed, held)),
        mode=choices.mode,
        redacts=choices.redacts,
        label_epsilon=choices.label_epsilon,
        min_peers=choices.min_peers,
        min_weight=choices.min_weight,
        min_round_examples=choices.min_round_examples,
    )


def encode_shard(context: Context, featurizer: Featurizer) -> ShardSummary:
    """A server that resumes asks again. That costs no encoding, unless something has changed."""
    shard = read_shard(context)
    key = hashlib.sha256(repr((featurizer, shard.part, shard.choices)).encode()).hexdigest()
    known: dict[str, Any] = dict(context.state.config_records.get("summary", {}))
    if known.get("key") != key:
        known = {"key": key, "summary": _encode(context, featurizer, shard).model_dump_json()}
        context.state["summary"] = ConfigRecord(known)
    return ShardSummary.model_validate_json(str(known["summary"]))


def _encode(context: Context, featurizer: Featurizer, shard: Shard) -> ShardSummary:
    context.state.pop("summary", None)
    part, secure = shard.part, shard.choices.mode == "secure"
    noise_rate = noise_rate_for(shard.choices.label_epsilon)
    # Keyed in secure mode, where a plain hash would confirm a guess of the data.
    digest = hmac.new(secret_of(context) if secure else b"", f"{noise_rate:.9f}".encode(), "sha256")
    # There it covers the examples and not their encoding, which the server could steer: a change
    # with its topic vocabulary would show that the node holds a word. Release 0.1.0 had that fault.
    old_simulation = shard.choices.data_rules == 1 and is_simulated(context.node_config)
    of_encoding = old_simulation or not secure
    for split in SPLITS:
        held = [splits[split] for splits in part.values()]
        examples = [example for dataset in held for example in dataset]
        arrays: Arrays = {
            **featurizer.encode(examples).arrays(),
            "labels": np.array([example.label for example in examples], dtype=np.int8),
            "owners": np.repeat(np.arange(len(held), dtype=np.int32), [len(one) for one in held]),
        }
        if of_encoding:
            for name in sorted(arrays):
                digest.update(arrays[name].tobytes())
        else:
            rows = [[(e.text, e.aspect, e.start, e.label) for e in dataset] for dataset in held]
            digest.update(json.dumps(rows).encode())
        arrays["true_labels"] = np.array([original(one).label for one in examples], dtype=np.int8)
        fields = {"datasets": len(held), "noise_rate": noise_rate}
        context.state[split] = records.to_record(fields, arrays)

    train = encoded_split(context, "train").inputs
    coverage = Coverage(
        words=sum(len(split_words(e.text)) for splits in part.values() for e in splits["train"]),
        known_words=len(train.words),
        known_examples=int(np.count_nonzero(train.word_counts)),
        unknown_share=float(np.mean(train.tokens == featurizer.unknown_token)),
    )
    if secure:
        for warning in unreadable(coverage.unknown_share, " + ".join(part)):
            console.warn(warning)
    return ShardSummary(
        fingerprint=digest.hexdigest(),
        examples={split: sum(len(one[split]) for one in part.values()) for split in SPLITS},
        coverage=None if secure else coverage,
    )


def encoded_split(context: Context, split: Split) -> EncodedSplit:
    if split not in context.state:
        raise NotEncoded
    record: dict[str, Any] = dict(context.state.config_records[split])
    return _parsed(tuple(record.items()))


@lru_cache(maxsize=8)
def _parsed(record: tuple[tuple[str, Any], ...]) -> EncodedSplit:
    """Kept, or each step's message would cost time in proportion to the whole split."""
    fields, arrays = records.from_record(dict(record))
    per_example: dict[str, Any] = {
        name: arrays[name] for name in ("labels", "true_labels", "owners")
    }
    return EncodedSplit(Inputs.from_arrays(arrays), **per_example, **fields)
