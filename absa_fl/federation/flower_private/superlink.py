"""Flower's SuperLink inside the server's process, with one run and the `Grid` onto it.

Its state stays in memory, so no message reaches the disk. The grid works on that state, so the
Control and Runtime APIs, which have no authentication of their own, need no port at all.
"""

import hashlib
import logging
import os
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, cast

from flwr.app import Error, Message
from flwr.app.message.message import make_message, remove_content_from_message
from flwr.cli.config_utils import get_fab_metadata
from flwr.common import constant
from flwr.common.serde import message_from_proto
from flwr.proto import message_pb2 as transfer
from flwr.proto.fleet_pb2 import PushMessagesRequest, PushMessagesResponse
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_ins_message
from flwr.supercore import constant as core
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives import asymmetric
from flwr.superlink.auth_plugin import NoOpControlAuthnPlugin
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan
from flwr.superlink.config_loader import SuperLinkLifespanConfig
from flwr.superlink.grid.inmemory_grid import InMemoryGrid
from flwr.superlink.main import create_app

from absa_fl.federation.flower_private import FLEET, MAX_OBJECTS, begin_run
from absa_fl.federation.keys import PublicKey

ACTIVATE, PULL = FLEET + "activate-node", FLEET + "pull-messages"
# Flower's limits on a node's clock. A request may wait a while before Flower looks at it.
MAX_AHEAD, MAX_BEHIND = constant.SYSTEM_TIME_TOLERANCE, constant.TIMESTAMP_TOLERANCE - 60


class SuperLink:
    """A SuperLink with one run. Nodes call its `app`, and the server its `grid`."""

    def __init__(self, bundle: bytes) -> None:
        if "FLWR_LOG_LEVEL" not in os.environ:
            logging.getLogger("flwr").setLevel(logging.CRITICAL)  # It logs every message.
        config: dict[str, Any] = {field.name: None for field in fields(SuperLinkLifespanConfig)}
        config |= {
            "enable_supernode_auth": True,
            "database": core.FLWR_IN_MEMORY_DB_NAME,
            "authn_plugin": NoOpControlAuthnPlugin(),
            "simulation": False,
        }
        # The app's lifespan, which would start a SuperExec, is never entered.
        self.app = create_app(SuperLinkLifespanConfig(**config), SuperLinkLifespan)
        self.grid = LinkGrid(self.app.state.linkstate_factory)
        self._state = state = self.grid.state

        digest = state.store_fab(Fab(hashlib.sha256(bundle).hexdigest(), bundle, {}))
        owner, kind = constant.NOOP_FLWR_AID, core.TaskType.SERVER_APP
        run_id = state.create_run(
            *get_fab_metadata(bundle), digest, {}, core.NOOP_FEDERATION_ID, None, owner, kind
        )
        (run,) = state.get_run_info(run_ids=[run_id])
        task = cast(int, run.primary_task_id)
        state.claim_task(task)
        state.activate_task(task)
        state.task_token_store.clear()  # No heartbeat is due from a ServerApp in this process.
        begin_run(run_id, task)
        self.grid.set_run(run)

    def register(self, name: str, key: PublicKey) -> int:
        """Let the holder of `key` join under this name, and return the node's id."""
        owner = constant.NOOP_FLWR_AID, constant.NOOP_ACCOUNT_NAME
        interval = constant.HEARTBEAT_DEFAULT_INTERVAL
        return self._state.create_node(
            *owner, asymmetric.public_key_to_bytes(key), interval, name=name
        )

    def unregister(self, node: int) -> None:
        self._state.delete_node(constant.NOOP_FLWR_AID, node)

    def allow_rejoin(self, node: int) -> None:
        """Let a restarted node in. Flower would refuse it for a minute, as still being online."""
        self._state.deactivate_node(node)

    def answer(self, node: int, path: str, body: bytes) -> bytes | None:
        """Answer a request that moves a message's content, or return None if it is for `app`.

        Raise an exception if the body is malformed, or is not the node's own reply.
        """
        response: Any
        match path.removeprefix(FLEET):
            case "pull-object":
                wanted = transfer.PullObjectRequest.FromString(body).object_id
                exists = bool(content := self.grid.object_for(node, wanted) or b"")
                response = transfer.PullObjectResponse(
                    object_found=exists, object_available=exists, object_content=content
                )
            case "confirm-message-received":  # A message is freed when its reply is taken.
                response = transfer.ConfirmMessageReceivedResponse()
            case "push-messages":
                response = self._begin_reply(node, PushMessagesRequest.FromString(body))
            case "push-object":
                part = transfer.PushObjectRequest.FromString(body)
                content = part.object_content
                stored = self.grid.add_to_reply(node, part.session_id, part.object_id, content)
                response = transfer.PushObjectResponse(stored=stored)
            case _:
                return None
        return bytes(response.SerializeToString())

    def _begin_reply(self, node: int, request: PushMessagesRequest) -> PushMessagesResponse:
        """Check that a node sends nothing but a reply to one of its own messages.

        Flower would let a node answer for another, or send it messages in the server's name.
        """
        (proto,), (tree,) = request.messages_list, request.message_object_trees
        metadata = proto.metadata
        ids = [part.object_id for part in objects.iterate_object_tree(tree)]
        if not (
            metadata.src_node_id == node
            and metadata.reply_to_message_id
            and metadata.message_id == tree.object_id
            and len(ids) <= MAX_OBJECTS
        ):
            raise ValueError("This is not a reply from this node.")
        wanted = self.grid.begin_reply(message_from_proto(proto), ids)
        return PushMessagesResponse(
            results={metadata.message_id: 0},
            objects_to_push=ids if wanted else [],
            session_id=metadata.reply_to_message_id,  # The node names it with each object.
        )


class LinkGrid(InMemoryGrid):
    """The `Grid` of a deployed run, and the store through which its messages' content moves.

    Flower moves a message as an envelope, followed by up to three objects. Its own handlers for
    those give any object to any node that names it, discard an upload after three minutes, and keep
    the ServerApp waiting if a node dies in mid-reply. So the objects are handled here.
    """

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
                question = self.state.message_ins_store.get(id_)
                if self._is_answered(id_):
                    replies.append(self._replies[id_].message())
                elif question and (
                    question.metadata.delivered_at or question.metadata.dst_node_id in online
                ):
                    continue
                else:
                    lost = create_message_error_unavailable_ins_message(id_, self.run.run_id)
                    replies.append(lost)
                self._forget(id_)
        return replies

    def has_new_message(self, node: int) -> bool:
        return any(not message.metadata.delivered_at for message in self._messages(node).values())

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
        question_id = envelope.metadata.reply_to_message_id
        with self.state.lock:
            if is_open := question_id in self._messages(envelope.metadata.src_node_id):
                self._replies[question_id] = _Reply(envelope, dict.fromkeys(object_ids, b""))
        return is_open

    def add_to_reply(self, node: int, question_id: str, object_id: str, content: bytes) -> bool:
        """Keep an object, if this node has announced it in its reply to that question."""
        with self.state.lock:
            reply = self._replies.get(question_id) if question_id in self._messages(node) else None
            if not reply or object_id not in reply.objects:
                return False
            reply.objects[object_id] = content
        return True

    def _messages(self, node: int) -> dict[str, Message]:
        with self.state.lock:
            stored = self.state.message_ins_store.items()
            return {id_: message for id_, message in stored if message.metadata.dst_node_id == node}

    def _is_answered(self, message_id: str) -> bool:
        return message_id in self._replies and all(self._replies[message_id].objects.values())

    def _forget(self, message_id: str) -> None:
        self._replies.pop(message_id, None)
        self.state.object_store.delete(message_id)
        self.state.delete_messages({message_id})


def signer(headers: Mapping[str, str]) -> tuple[PublicKey, float] | None:
    """Return the key that signed a request, and by how many seconds its clock is ahead."""
    try:
        key = asymmetric.bytes_to_public_key(b64decode(headers[core.FLEET_HTTP_PUBLIC_KEY_HEADER]))
        signature = b64decode(headers[core.FLEET_HTTP_SIGNATURE_HEADER])
        stamp = headers[constant.TIMESTAMP_HEADER]
        if asymmetric.verify_signature(key, stamp.encode(), signature):
            return key, (datetime.fromisoformat(stamp) - datetime.now(UTC)).total_seconds()
    except Exception:  # Anything at all can be in the headers.
        pass
    return None


@dataclass(frozen=True)
class _Reply:
    """A node's reply, while its objects arrive."""

    envelope: Message
    objects: dict[str, bytes]  # By id. Each is empty until it has arrived.

    def message(self) -> Message:
        """Take the sender from the envelope, since its copy in the content is not checked."""
        metadata = self.envelope.metadata
        if self.envelope.has_error():
            return self.envelope
        try:
            whole = cast(Message, inflate_object_from_contents(metadata.message_id, self.objects))
            return make_message(metadata, whole.content)
        except Exception:  # Whatever a node has made of Flower's format.
            return make_message(metadata, error=Error(0, "Its reply cannot be read."))
