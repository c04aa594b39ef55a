"""A node's own key and its owner's pinned keys, at work in each sum. See protocol/peers.py."""

from flwr.app import ConfigRecord, Message

from absa_fl.errors import AbsaError
from absa_fl.protocol import keys, peers, records
from absa_fl.protocol.keys import PublicKey
from absa_fl.protocol.peers import Terms
from absa_fl.protocol.records import OutOfStep
from absa_fl.protocol.secure import Peers, PublicKeys, SecAggSetup
from client_app.config import NodeConfig
from client_app.node import Node


def pinned_keys(config: NodeConfig) -> list[PublicKey]:
    """Return the other owners' keys, if there are enough of them for a sum."""
    if not (config.peer_key and config.key):
        return []
    pinned = peers.read_pinned(config.peer_key, keys.read_private_key(config.key).public_key())
    if len(pinned) < config.min_peers:
        raise AbsaError(
            f"--peer-key names {len(pinned)} of the other owners' keys, and a sum takes at least "
            f"{config.min_peers}. Give it once for each other node of the run."
        )
    return pinned


def with_signature(made: PublicKeys, node: Node, message: Message) -> PublicKeys:
    if not (isinstance(node.options, NodeConfig) and node.options.key):
        return made
    terms = Terms(setup=records.parse(SecAggSetup, message.content), model=_model_digest(node))
    node.state["sum"] = ConfigRecord({"terms": terms.model_dump_json()})
    key = keys.read_private_key(node.options.key)
    return peers.signed(made, message.metadata.dst_node_id, terms, key)


def check_peers(node: Node, message: Message) -> None:
    """Refuse peers that the owner has not pinned, before any share is encrypted for them."""
    if not (isinstance(node.options, NodeConfig) and (pinned := pinned_keys(node.options))):
        return
    if "sum" not in node.state:
        raise OutOfStep
    own, given = node.state.config_records["sum"], records.parse(Peers, message.content)
    terms = Terms.model_validate_json(str(own["terms"]))
    own["signers"] = peers.signers(given, message.metadata.dst_node_id, terms, pinned)


def _model_digest(node: Node) -> str:
    return str(node.state.config_records["spec"]["digest"])
