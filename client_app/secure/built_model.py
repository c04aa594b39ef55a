"""The model that a node has built for the server's last `PREPARE`.

torch is imported late here, since a node in split mode loads this module too.
"""

import hashlib
from collections.abc import Hashable
from typing import TYPE_CHECKING

from flwr.app import ConfigRecord

from absa_fl.federation import records
from absa_fl.federation.records import Payload, ProtocolError
from absa_fl.federation.secure_messages import ModelSpec
from client_app.node import Node
from client_app.shard import NotEncoded

if TYPE_CHECKING:
    from client_app.secure.trainers import LocalTrainer, NodeModel, PrivateTrainer

# This holds the last model that was built. Every message brings the weights that differ from node
# to node, so the simulated nodes of a process share it.
_built: dict[Hashable, "NodeModel"] = {}


def keep_spec(node: Node, spec: ModelSpec, payload: Payload) -> None:
    digest = hashlib.sha256(spec.model_dump_json().encode())
    for name in sorted(payload.arrays):
        digest.update(payload.arrays[name].data)
    node.state["spec"] = ConfigRecord({**records.to_record(*payload), "digest": digest.hexdigest()})


def model_of(node: Node) -> "NodeModel":
    from client_app.secure.trainers import LocalTrainer, PrivateTrainer

    if "spec" not in node.state:
        raise NotEncoded
    record = node.state.config_records["spec"]
    own = node.options.encoder, node.options.device, node.options.any_adapters
    key = str(record["digest"]), *own, node.components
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


def forget_model() -> None:
    """Free the nodes' model, for a program that goes on after its simulation."""
    _built.clear()
