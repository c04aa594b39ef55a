"""Signatures on a sum's keys, by which a node knows that its peers are other owners.

A node signs, with its own key, its id, the `Terms` and its two new public keys. A server gains
nothing by showing an old signature again: a peer must then also encrypt a share for this node's
new key, and the private key for that is gone.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from absa_fl.core.errors import AbsaError
from absa_fl.federation import keys
from absa_fl.federation.keys import PrivateKey, PublicKey, fingerprint, has_signed
from absa_fl.federation.records import ProtocolError
from absa_fl.federation.secure_messages import Peers, PublicKeys, SecAggSetup

MEMBERS = "members"  # In a node's state: the public keys of its federation's members, by name.


class Terms(BaseModel):
    """What all nodes of a sum must have been told alike.

    With fewer bits for the others, for example, one node's part would stand out.
    """

    setup: SecAggSetup
    model: str  # The digest of the `PREPARE` message.


def signed(sum_keys: PublicKeys, node: int, terms: Terms, key: PrivateKey) -> PublicKeys:
    """Return a node's new keys for a sum, with the signature of its long-term `key`."""
    signature = keys.sign(key, _statement(node, terms, sum_keys.pk1, sum_keys.pk2))
    return sum_keys.model_copy(update={"signature": signature})


def signers(peers: Peers, own_id: int, terms: Terms, pinned: Sequence[PublicKey]) -> list[str]:
    """Return the fingerprint of each peer's owner. Each must have another of the `pinned` keys."""
    unused, owners = list(pinned), []
    for node in peers.keys.keys() - {own_id}:
        statement = _statement(node, terms, *peers.keys[node])
        signature = peers.signatures.get(node, b"")
        signer = next((key for key in unused if has_signed(key, statement, signature)), None)
        if signer is None:
            raise ProtocolError(
                "keys for a sum that none of this node's pinned peers has signed. If the members "
                "have changed, its owner must start it again. Any --peer-key must name them all"
            )
        unused.remove(signer)
        owners.append(fingerprint(signer))
    return sorted(owners)


def read_pinned(files: Sequence[Path], own_key: PublicKey) -> list[PublicKey]:
    """Return the distinct keys in some files, one on each line, but for the node's `own_key`."""
    pinned: dict[str, PublicKey] = {}
    for file in files:
        numbered = enumerate(keys.read_key_file(file).splitlines(), 1)
        lines = [(number, line) for number, line in numbered if line and line[0] != "#"]
        if not lines:
            raise AbsaError(f"{file} holds no key. Give --peer-key another owner's .pub file.")
        for number, line in lines:
            key = keys.public_key(line, file if len(lines) == 1 else f"{file}: line {number}")
            pinned[fingerprint(key)] = key
    pinned.pop(fingerprint(own_key), None)
    return list(pinned.values())


def _statement(node: int, terms: Terms, first: bytes, second: bytes) -> bytes:
    parts = ["absa-fl keys for a sum", node, terms.model_dump(), first.hex(), second.hex()]
    return json.dumps(parts, sort_keys=True).encode()
