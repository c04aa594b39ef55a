"""What a secure node keeps between messages: its model, and the last and the best shared weights.

torch is imported late here, since a node in split mode loads this module too.
"""

import hashlib
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from absa_fl.core.arrays import Floats
from absa_fl.federation import records
from absa_fl.federation.records import Arrays, OutOfStep, Payload, ProtocolError
from absa_fl.federation.secure_messages import ModelSpec
from absa_fl.federation.vectors import Change, digest_of
from client_app.node import Node
from client_app.shard import NotEncoded

if TYPE_CHECKING:
    from client_app.secure.trainers import LocalTrainer, NodeModel, PrivateTrainer

# This holds the last model that was built. Every message brings the weights that differ from node
# to node, so the simulated nodes of a process share it.
_built: dict[Hashable, "NodeModel"] = {}


def kept_spec(node: Node) -> RecordDict:
    """Return the content of the server's last `PREPARE`."""
    if "spec" not in node.state:
        raise NotEncoded
    return records.pack(*records.from_record(node.state.config_records["spec"]))


def keep_spec(node: Node, spec: ModelSpec, payload: Payload) -> None:
    """Keep the server's description of the model, from which `model_of` builds it."""
    digest = hashlib.sha256(spec.model_dump_json().encode())
    for name in sorted(payload.arrays):
        digest.update(payload.arrays[name].data)
    node.state["spec"] = ConfigRecord({**records.to_record(*payload), "digest": digest.hexdigest()})


def model_of(node: Node) -> "NodeModel":
    """Return the model of the server's last `PREPARE`, which is built on first use."""
    from client_app.secure.trainers import LocalTrainer, PrivateTrainer

    if "spec" not in node.state:
        raise NotEncoded
    record = node.state.config_records["spec"]
    choices = node.options.encoder, node.options.device, node.options.any_adapters
    key = str(record["digest"]), *choices, node.components
    if key not in _built:
        _built.clear()
        fields, arrays = records.from_record(record)
        spec = ModelSpec.model_validate(fields)
        _built[key] = (PrivateTrainer if spec.private else LocalTrainer)(spec, arrays, node)
    return _built[key]


def local_trainer_of(node: Node) -> "LocalTrainer":
    """Return the model that trains without noise. A node with an epsilon never has one."""
    from client_app.secure.trainers import LocalTrainer

    if node.limit or not isinstance(model := model_of(node), LocalTrainer):
        raise ProtocolError("a sum without noise, which has no place in a private run")
    return model


def private_trainer_of(node: Node) -> "PrivateTrainer":
    from client_app.secure.trainers import PrivateTrainer

    if not isinstance(model := model_of(node), PrivateTrainer):
        raise ProtocolError("a private step in a run that was not prepared for one")
    return model


def weights_from(arrays: Arrays, state: RecordDict, model: "NodeModel") -> Floats:
    """Return the weights that a message's `arrays` stand for, and keep them for the next."""
    spec = model.spec
    if "digest" in arrays:
        weights = _from_kept_weights(arrays, state, model)
    else:
        weights = records.checked_array(arrays, "weights", spec.dtype, (spec.size,))
    if spec.rounds_updates:
        kept = state.config_records.setdefault("weights", ConfigRecord())
        kept["last"] = weights.tobytes()
        if "keep" in arrays:
            kept["best"] = kept["last"]
    return weights


def forget_model() -> None:
    """Free the nodes' model, for a program that goes on after its simulation."""
    _built.clear()


def _from_kept_weights(arrays: Arrays, state: RecordDict, model: "NodeModel") -> Floats:
    """Return the weights with the message's digest: kept ones, or the last after its change."""
    spec, wanted = model.spec, records.checked_array(arrays, "digest", np.uint8, (32,))
    record = state.config_records.get("weights", ConfigRecord())
    kept: dict[str, Floats] = {
        name: np.frombuffer(values, spec.dtype)
        for name, values in record.items()
        if isinstance(values, bytes) and len(values) == model.first_weights.nbytes
    }

    def candidates() -> Iterator[Floats]:
        if "last" in kept and "change" in arrays:
            yield Change.from_arrays(arrays, spec.size, spec.change_bits).applied_to(kept["last"])
        yield from kept.values()  # Also if a message with a change comes twice.
        yield model.first_weights

    for weights in candidates():
        if np.array_equal(digest_of(weights), wanted):
            return weights
    raise OutOfStep
