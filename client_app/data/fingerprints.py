"""Digests of a node's data, by which a resumed run notices a change.

Checkpoints and nodes.json store them, so the same data must keep the same digest in every release.
"""

import hmac
import json

import numpy as np
from flwr.app import RecordDict

from absa_fl.data.example import SPLITS
from absa_fl.data.marked_text import Labelled, MarkedText
from client_app.data.encoded import encoded_split
from client_app.data.shard import Shard


def fingerprint_of_encoding(state: RecordDict, key: bytes = b"") -> str:
    """Digest the encoded splits, so that another tokenizer or vocabulary is noticed too."""
    digest = _start(state, key)
    for split in SPLITS:
        data = encoded_split(state, split)
        arrays = data.inputs.arrays() | {
            "labels": data.labels.astype(np.int8),
            "owners": data.owners,
            **(data.gold.arrays() if data.gold else {}),
        }
        for name in sorted(arrays.keys() - {"unit_counts"}):  # `spans` already covers the units.
            digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def fingerprint_of_examples(state: RecordDict, shard: Shard, key: bytes) -> str:
    """Digest the examples themselves, under a secret `key`, for a server that must not see them.

    A plain hash would confirm a guess of the data. A digest of the encoding could be steered: a
    change with the server's topic vocabulary would show that the node holds a word.
    """
    digest = _start(state, key)
    for split in SPLITS:
        held = [splits[split] for splits in shard.part.values()]
        digest.update(json.dumps([[*map(_fields, dataset)] for dataset in held]).encode())
    return digest.hexdigest()


def _fields(row: Labelled) -> tuple[object, ...]:
    if isinstance(row, MarkedText):
        return row.text, row.aspects, row.triplets, row.complete, row.has_opinions, row.own
    return row.text, row.aspect, row.start, row.label


def _start(state: RecordDict, key: bytes) -> hmac.HMAC:
    return hmac.new(key, f"{encoded_split(state, 'train').noise_rate:.9f}".encode(), "sha256")
