"""The ClientApp's entry. It alone decides which kind of node this is, and in which mode.

A message reaches only a handler of the mode that the node's owner has chosen. So no message can
make a secure node send text: the handlers that do so are not in its table.
"""

from functools import partial
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from absa_fl.federation import kinds, records
from absa_fl.federation.components import Components
from absa_fl.federation.records import ProtocolError
from absa_fl.privacy.options import ModeName
from absa_fl.runs.printing import printing_events
from client_app.mode import RECEIVE_INTO, NodeMode, receive_only
from client_app.node import AUDITED_EXAMPLES, AuditedNode, Node, OwnedNode, SimulatedNode
from client_app.replies import log_what_is_sent, reply_or_error
from client_app.secure.handlers import MODE as SECURE
from client_app.split import MODE as SPLIT

MODES: dict[ModeName, NodeMode] = {"split": SPLIT, "secure": SECURE}
ALL_KINDS = {kind for mode in MODES.values() for kind in mode.handlers}


def create_client_app(components: Components) -> ClientApp:
    """Return a ClientApp that answers with these `components`. Its server needs the same."""

    def handle(message: Message, context: Context) -> Message:
        with printing_events():
            if out := context.node_config.get(RECEIVE_INTO):
                return reply_or_error(message, partial(receive_only, message, Path(str(out))), True)
            node = _node_of(context, components)
            reply = reply_or_error(message, partial(_answer, node, message), node.has_owner)
            log_what_is_sent(node, message, reply)
        return reply

    client_app = ClientApp()
    for kind in ALL_KINDS:
        category, _, action = kind.partition(".")
        getattr(client_app, category)(action or "default")(handle)
    return client_app


def _node_of(context: Context, components: Components) -> Node:
    config = context.node_config
    if "data" in config or "partition-id" not in config:
        return OwnedNode(context, components)
    return (AuditedNode if AUDITED_EXAMPLES in config else SimulatedNode)(context, components)


def _answer(node: Node, message: Message) -> RecordDict:
    # The exact kind counts: Flower hands `train.default` to the function of `train` too.
    mode, kind = node.options.mode, message.metadata.message_type
    if kind not in MODES[mode].handlers:
        raise ProtocolError(f"a kind of message that a node in {mode} mode never answers")
    if kind != kinds.PREPARE:
        arrays = records.unpack(message.content).arrays
        if unknown := arrays.keys() - kinds.ARRAYS.get(kind, set()):
            raise records.unknown_field_error(min(unknown))
    return MODES[mode].handlers[kind](node, message)


app = create_client_app(Components())
