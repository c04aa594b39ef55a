"""The start of a run: the nodes connect and introduce themselves."""

from absa_fl.protocol import kinds, records
from absa_fl.protocol.messages import Hello, NodeInfo
from absa_fl.runs.events import NodeJoined
from absa_fl.runtime import events
from server_app.nodes.deadline import Deadline
from server_app.nodes.manager import NodeManager
from server_app.nodes.members import Member
from server_app.nodes.validation import InvalidReply, fields_of


def register_nodes(manager: NodeManager, find_aspects: bool = False) -> dict[str, Member]:
    """Wait for the run's number of nodes, and a little longer for any others that are invited."""
    transport, settings = manager.transport, manager.settings
    deadline = Deadline(settings.node_timeout, settings.wait, "to join", manager.joining_remedy)
    joined: dict[int, NodeInfo] = {}
    asked: dict[int, str | None] = {}
    while True:
        online = manager.online()
        for node, name in online.items():
            # A node that has connected again is asked again, as its owner may have mended its data.
            if asked.get(node, "") != manager.connected_at.get(node):
                asked[node] = manager.connected_at.get(node)
                joined.pop(node, None)
                hello = Hello(name=name or None, find_aspects=find_aspects)
                transport.ask(node, kinds.HELLO, records.pack(hello.model_dump()))
        for node, kind, reply in transport.collect():
            if kind != kinds.HELLO or node not in online:
                continue
            try:
                info = fields_of(reply, NodeInfo)
                manager.check_identity(info, online[node])
                manager.rules.check_node(info, settings.nodes)
            except InvalidReply as error:
                manager.refuse(node, str(error))
            else:
                joined[node] = info
                manager.set_address(node, info.name)
                events.emit(NodeJoined(info.name, len(joined), len(manager.invited)))
        for node in asked.keys() - online.keys():
            del asked[node]
            joined.pop(node, None)
        sizes = [one.federation_size or settings.nodes for one in joined.values()]
        missing = set(manager.invited) - {one.name for one in joined.values()}
        if not deadline.keep_waiting(missing, len(joined) >= max(sizes, default=1)):
            break
    manager.rules.check_count(len(joined))
    by_name = sorted(joined.values(), key=lambda one: one.name)
    return {one.name: Member(introduction=one) for one in by_name}
