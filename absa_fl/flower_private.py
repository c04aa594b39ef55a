"""Every use of a name that Flower does not export. The tests of the engines guard them."""

from uuid import uuid4

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run", "begin_run", "transmit"]


def begin_run(run_id: int) -> Run:
    """A `Message` takes its sender from a global that Flower's own runtimes set."""
    TaskIdentity.task_id = 1
    TaskIdentity.run_id = run_id
    TaskIdentity.node_id = SUPERLINK_NODE_ID
    return Run.create_empty(run_id)


def transmit(message: Message) -> Message:
    """The message as its receiver would get it: given an id, serialised and parsed again."""
    proto = message_to_proto(message)
    proto.metadata.message_id = uuid4().hex
    return message_from_proto(ProtoMessage.FromString(proto.SerializeToString()))
