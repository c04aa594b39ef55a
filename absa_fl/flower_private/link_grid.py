"""The `Grid` of a deployed run, and the store through which its messages' content moves.

Flower moves a message as an envelope, followed by up to three objects. Its own handlers for those
give any object to any node that names it, discard an upload after three minutes, and keep the
ServerApp waiting if a node dies in mid-reply. So the objects are handled here.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

from flwr.app import Error, Message
from flwr.app.message.message import make_message, remove_content_from_message
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_ins_message
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.superlink.grid.inmemory_grid import InMemoryGrid


@dataclass(frozen=True)
class _Reply:
    envelope: Message
    objects: dict[str, bytes]  # By id. Each is empty until it has arrived.

    def message(self) -> Message:
        """Return the reply as a message.

        The envelope's sender has been checked, and the copy of it in the content has not.
        """
        metadata = self.envelope.metadata
        if self.envelope.has_error():
            return self.envelope
        try:
            whole = cast(Message, inflate_object_from_contents(metadata.message_id, self.objects))
            return make_message(metadata, whole.content)
        except Exception:  # Whatever a node has made of Flower's format.
            return make_message(metadata, error=Error(0, "Its reply cannot be read."))


class LinkGrid(InMemoryGrid):
    state: InMemoryLinkState
    on_push: Callable[[int], None]  # Told of each node that has a new message.

    def __init__(self, state_factory: LinkStateFactory) -> None:
        super().__init__(state_factory)
        # For each node, the `time.monotonic()` at which a transfer last made progress.
        self.moved_at: dict[int, float] = {}
        self._replies: dict[str, _Reply] = {}  # By the id of the message that they answer.

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids, store = [], self.state.object_store
        for message in messages:
            with objects.no_object_id_recompute():
                vars(message.metadata)["_message_id"] = id_ = message.object_id
                tree = objects.get_object_tree(message)
                parts = {i: o.deflate() for i, o in objects.get_all_nested_objects(message).items()}
            with self.state.lock:
                if stored := self.state.store_message_ins(remove_content_from_message(message)):
                    for part in store.preregister(message.metadata.run_id, tree):
                        store.put(part, parts[part])
            self.on_push(message.metadata.dst_node_id)
            ids.append(id_ if stored else "")
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Return the replies that have come, and an error for each message that is lost.

        A node that has fetched its message may still answer it, whatever became of its heartbeats.
        How long to wait for that is the ServerApp's decision.
        """
        replies, online = [], set(self.get_node_ids())
        with self.state.lock:
            for id_ in message_ids:
                asked = self.state.message_ins_store.get(id_)
                if self._is_answered(id_):
                    replies.append(self._replies[id_].message())
                elif asked and (
                    asked.metadata.delivered_at or asked.metadata.dst_node_id in online
                ):
                    continue
                else:
                    lost = create_message_error_unavailable_ins_message(id_, self.run.run_id)
                    replies.append(lost)
                self._forget(id_)
        return replies

    def has_new_message(self, node: int) -> bool:
        return any(not one.metadata.delivered_at for one in self._messages(node).values())

    def drop_unanswered(self, node: int) -> None:
        """Mark a node's unanswered messages as lost.

        A node takes one message at a time. So when it asks for the next, any that it has not
        answered whole is lost, and `pull_messages` now says so.
        """
        with self.state.lock:
            for id_, message in self._messages(node).items():
                if message.metadata.delivered_at and not self._is_answered(id_):
                    self._forget(id_)

    def object_for(self, node: int, object_id: str) -> bytes | None:
        """Return the object only if it belongs to a message for this node."""
        store = self.state.object_store
        with self.state.lock:
            for id_ in self._messages(node):
                tree = objects.iterate_object_tree(store.get_object_tree(id_))
                if any(part.object_id == object_id for part in tree):
                    return store.get(object_id)
        return None

    def begin_reply(self, envelope: Message, object_ids: list[str]) -> bool:
        """Keep a reply's envelope, if it answers an open message for its sender."""
        asked = envelope.metadata.reply_to_message_id
        with self.state.lock:
            if is_open := asked in self._messages(envelope.metadata.src_node_id):
                self._replies[asked] = _Reply(envelope, dict.fromkeys(object_ids, b""))
        return is_open

    def add_to_reply(self, node: int, asked: str, object_id: str, content: bytes) -> bool:
        """Keep an object, if this node has announced it in its reply to the message `asked`."""
        with self.state.lock:
            reply = self._replies.get(asked)
            if not reply or asked not in self._messages(node) or object_id not in reply.objects:
                return False
            reply.objects[object_id] = content
        return True

    def _messages(self, node: int) -> dict[str, Message]:
        with self.state.lock:
            held = self.state.message_ins_store.items()
            return {id_: one for id_, one in held if one.metadata.dst_node_id == node}

    def _is_answered(self, message_id: str) -> bool:
        return message_id in self._replies and all(self._replies[message_id].objects.values())

    def _forget(self, message_id: str) -> None:
        self._replies.pop(message_id, None)
        self.state.object_store.delete(message_id)
        self.state.delete_messages({message_id})
