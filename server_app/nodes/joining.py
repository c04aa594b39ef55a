"""Waits for a new run's nodes to be ready. What they mark may first decide the run's task."""

from collections.abc import Callable

from flwr.app import Message, RecordDict

from absa_fl.core import events
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import Hello, Marks, NodeInfo
from absa_fl.federation.records import Parsed
from absa_fl.runs.events import NodeJoined
from server_app.nodes.manager import NodeManager
from server_app.nodes.members import Member
from server_app.nodes.transport import Deadline, InvalidReply, fields_of, listed


def should_find_opinions(manager: NodeManager) -> bool:
    """Ask the nodes what their files mark, and say which task follows from that."""

    def read(node: int, name: str, reply: Message, others: int) -> Marks:
        marks = fields_of(reply, Marks)
        events.log(f"{name} has connected ({others + 1} of {len(manager.invited)}).")
        return marks

    answers = _gather(manager, kinds.MARKS, lambda name: records.pack(), read)
    by_name = {manager.transport.names[node]: marks for node, marks in answers.items()}
    marking = [name for name, marks in by_name.items() if marks.opinions]
    if noisy := [name for name, marks in by_name.items() if not marks.can_find]:
        finds, reason = False, f"there is label noise at {listed(noisy)}"
    elif marking:
        finds, reason = True, f"spans or categories are marked at {listed(marking)}"
    elif all(marks.opinions is False for marks in by_name.values()):
        finds, reason = False, "no site marks spans or categories"
    else:
        finds, reason = True, "a site with an epsilon cannot say what it marks"
    task, other = ("Finding opinions", "no-") if finds else ("Judging named aspects", "")
    events.info(f"Task     {task}, as {reason}. --{other}find-aspects chooses the other.")
    return finds


def wait_for_ready_nodes(
    manager: NodeManager, find_aspects: bool, languages: Callable[[], list[str]]
) -> dict[str, Member]:
    """Tell each node what the run is, and return those that are ready for it, in order of name."""

    def hello(name: str) -> RecordDict:
        fields = Hello(name=name or None, find_aspects=find_aspects, languages=languages())
        return records.pack(fields.model_dump())

    def read(node: int, name: str, reply: Message, others: int) -> NodeInfo:
        info = fields_of(reply, NodeInfo)
        manager.check_identity(info, name)
        manager.rules.check_node(info, manager.settings.nodes)
        manager.set_address(node, info.name)
        events.emit(NodeJoined(info.name, others + 1, len(manager.invited)))
        return info

    joined = _gather(manager, kinds.HELLO, hello, read, lambda info: info.federation_size)
    manager.rules.check_count(len(joined))
    by_name = sorted(joined.values(), key=lambda info: info.name)
    return {info.name: Member(introduction=info) for info in by_name}


def _gather(
    manager: NodeManager,
    kind: str,
    request: Callable[[str], RecordDict],
    read: Callable[[int, str, Message, int], Parsed],
    nodes_needed: Callable[[Parsed], int | None] = lambda answer: None,
) -> dict[int, Parsed]:
    """Wait for answers from the run's number of nodes, and a little longer for any other invited.

    `read` takes a node's id, its invitation's name, its reply and the number of answers so far.
    """
    transport, settings = manager.transport, manager.settings
    deadline = Deadline(settings.node_timeout, settings.wait, "to join", manager.joining_remedy)
    answers: dict[int, Parsed] = {}
    asked: dict[int, str | None] = {}
    while True:
        online = manager.online()
        for node, name in online.items():
            # A node that has connected again is asked again, as its owner may have mended its data.
            if asked.get(node, "") != manager.connected_at.get(node):
                asked[node] = manager.connected_at.get(node)
                answers.pop(node, None)
                manager.given_up.discard(name)
                transport.ask(node, kind, request(name))
        for node, answered, reply in transport.collect():
            if answered == kind and node in online:
                try:
                    answers[node] = read(node, online[node], reply, len(answers))
                except InvalidReply as error:
                    manager.refuse(node, str(error))
        for node in asked.keys() - online.keys():
            del asked[node]
            answers.pop(node, None)
        sizes = [nodes_needed(answer) or settings.nodes for answer in answers.values()]
        enough = len(answers) >= max(sizes, default=1)
        missing = set(manager.invited) - {online[node] for node in answers}
        if not deadline.keep_waiting(missing - manager.given_up if enough else missing, enough):
            manager.given_up = missing
            return answers
