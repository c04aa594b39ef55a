"""The start of a run: the nodes join and introduce themselves."""

from collections.abc import Sequence

from flwr.app import Message

from absa_fl.config.settings import MAX_SECURE_NODES, Settings
from absa_fl.data.example import SPLITS
from absa_fl.privacy.options import MIN_PEERS
from absa_fl.protocol import kinds, records
from absa_fl.protocol.messages import NodeInfo
from absa_fl.terminal import console
from server_app.nodes.deadline import Deadline, NodeFailure
from server_app.nodes.manager import NodeManager
from server_app.nodes.members import Member
from server_app.nodes.validation import InvalidReply, fields_of

_REMEDY = "Start them, raise --wait, or train with fewer by --nodes N."


def register_nodes(attendance: NodeManager, settings: Settings, invited: Sequence[str]) -> None:
    """Waits for `settings.nodes` nodes, and a little longer for any others that are invited."""
    transport, met = attendance.transport, dict[int, NodeInfo]()
    remedy = _REMEDY if settings.deployed else "Start the others."
    vigil = Deadline(settings.node_timeout, settings.wait, "to join", remedy)
    asked: dict[int, str | None] = {}
    while True:
        online = attendance.online()
        for node, name in online.items():
            # Also a node that has connected again, as its owner may have corrected its data.
            if asked.get(node, "") != attendance.joined_at.get(node):
                asked[node] = attendance.joined_at.get(node)
                met.pop(node, None)
                transport.ask(node, kinds.HELLO, records.pack({"name": name or None}))
        for node, kind, reply in transport.collect():
            if kind != kinds.HELLO or node not in online:
                continue
            try:
                met[node] = _introduction(reply, online[node], settings)
            except InvalidReply as error:
                if not settings.deployed:
                    raise NodeFailure(f"A node {error}") from None
                attendance.evict(node, str(error))
            else:
                attendance.address(node, met[node].name)
                if settings.deployed:
                    console.log(f"{met[node].name} has joined ({len(met)} of {len(invited)}).")
        for node in asked.keys() - online.keys():
            del asked[node]
            met.pop(node, None)
        sizes = [one.federation_size or settings.nodes for one in met.values()]
        missing = set(invited) - {one.name for one in met.values()}
        if not vigil.goes_on(missing, len(met) >= max(sizes, default=1)):
            break
    if settings.secure and not MIN_PEERS < len(met) <= MAX_SECURE_NODES:
        raise NodeFailure(
            f"Secure mode takes {MIN_PEERS + 1} to {MAX_SECURE_NODES} nodes, and {len(met)} have "
            "joined. Change their number."
        )
    for one in sorted(met.values(), key=lambda one: one.name):
        attendance.members[one.name] = Member(introduction=one)


def _introduction(reply: Message, name: str, settings: Settings) -> NodeInfo:
    said = fields_of(reply, NodeInfo)
    claims = said.name, [*said.datasets], [*said.skipped], said.source, said.federation_size
    if name and claims != (name, [name], [name], "own", None):
        raise InvalidReply("did not introduce itself as the node of its invitation.")
    if name and not all(map(said.count, SPLITS)):
        raise InvalidReply("has no example in one of its splits.")
    if said.mode != settings.mode:
        raise InvalidReply(
            f"has agreed to {said.mode} mode only, and this run is in {settings.mode} mode. Give "
            "the server and the node the same --mode."
        )
    if name and settings.secure and said.min_peers >= settings.nodes:
        raise InvalidReply(
            f"joins only sums with {said.min_peers} other nodes, and this run may start with "
            f"{settings.nodes} in all. Raise the server's --nodes, or lower the node's --min-peers."
        )
    return said
