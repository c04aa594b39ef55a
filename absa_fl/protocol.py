"""The messages between the server and a node. docs/method.md shows their order.

Each message is one record with JSON fields and one safetensors block, because Flower's cost is
per object, not per byte.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from flwr.app import ConfigRecord, RecordDict
from numpy.typing import NDArray
from pydantic import BaseModel

from absa_fl.data.example import Split
from absa_fl.errors import AbsaError

VERSION = 1

HELLO = "query.hello"  # nothing -> `Introduction`
ENCODE = "query.encode"  # `Codec` -> `ShardSummary`
# The others name a `split`, and carry `logits` for the rows `graded`, or ask for the rows `wanted`.
INPUTS = "query.inputs"  # wanted -> `Inputs`
TRAIN = "train"  # graded and wanted -> `loss`, `gradient` and `Inputs`
EVALUATE = "evaluate"  # graded -> `confusion` [data sets, 3, 3]
CALIBRATE = "evaluate.calibrate"  # graded and `temperatures` -> summed `losses` at each

Arrays = dict[str, NDArray[Any]]


class Introduction(BaseModel):
    name: str
    federation_size: int
    source: str
    datasets: dict[str, dict[Split, int]]  # Numbers of examples, in the order of `confusion`.
    skipped: dict[str, dict[str, int]]  # Rows of each data set's files, by reason.
    opposed: int  # Examples that only their aspect's place tells apart.

    def count(self, split: Split) -> int:
        return sum(counts[split] for counts in self.datasets.values())


class ShardSummary(BaseModel):
    fingerprint: str  # Of the encoded shard, so a resumed run notices other data or tokens.
    words: int  # Content words in the training examples,
    known_words: int  # those in the topic vocabulary,
    known_examples: int  # and the examples that have one.
    unknown_share: float  # Of its training tokens, those that the tokenizer lacks.


def to_record(fields: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> ConfigRecord:
    block = safetensors.numpy.save({key: np.ascontiguousarray(arrays[key]) for key in arrays})
    return ConfigRecord({"version": VERSION, "fields": json.dumps(fields), "arrays": block})


def from_record(record: Mapping[str, Any]) -> tuple[dict[str, Any], Arrays]:
    if record.get("version") != VERSION:
        raise AbsaError(
            f"One side speaks protocol {VERSION} and the other {record.get('version')}. "
            "Install the same release of absa-fl on the server and on every node."
        )
    return json.loads(record["fields"]), safetensors.numpy.load(record["arrays"])


def pack(
    fields: Mapping[str, Any] | None = None, arrays: Mapping[str, NDArray[Any]] | None = None
) -> RecordDict:
    return RecordDict({"absa-fl": to_record(fields or {}, arrays or {})})


def unpack(content: RecordDict) -> tuple[dict[str, Any], Arrays]:
    return from_record(content.config_records.get("absa-fl", {}))


def size(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.config_records.values())
