"""Digests of a node's data, by which a resumed run notices a change.

Checkpoints and nodes.json store them, so the same data must keep the same digest in every release.
"""

import hmac
import json

import numpy as np
from flwr.app import RecordDict

from absa_fl.data.document import SPLITS, Document
from client_app.data.encoded import encoded_split
from client_app.data.shard import Shard


def fingerprint_of_encoding(state: RecordDict) -> str:
    """Digest the encoded splits, so that another tokenizer or vocabulary is noticed too."""
    digest = _start(state, b"")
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
        fields = [[_fields(row, shard.whole_texts) for row in rows] for rows in held]
        digest.update(json.dumps(fields).encode())
    return digest.hexdigest()


def _fields(row: Document, whole_text: bool) -> tuple[object, ...]:
    if whole_text:
        return row.text, row.aspects, row.triplets, row.complete, row.has_words, row.own
    (example,) = row.examples()
    return example.text, example.aspect, example.start, example.label


def _start(state: RecordDict, key: bytes) -> hmac.HMAC:
    return hmac.new(key, f"{encoded_split(state, 'train').noise_rate:.9f}".encode(), "sha256")
