"""Flower's SuperLink inside the server's process, with one run and the `Grid` onto it.

Its state stays in memory, so no message reaches the disk. The grid works on that state, so the
Control and Runtime APIs, which have no authentication of their own, need no port at all.
"""

import hashlib
import logging
import os
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, cast

from flwr.app import Error, Message
from flwr.app.message.message import make_message, remove_content_from_message
from flwr.common import constant
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_ins_message
from flwr.supercore import constant as core
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import NoObjectInStoreError
from flwr.supercore.primitives import asymmetric
from flwr.superlink.auth_plugin import NoOpControlAuthnPlugin
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan
from flwr.superlink.config_loader import SuperLinkLifespanConfig
from flwr.superlink.grid.inmemory_grid import InMemoryGrid
from flwr.superlink.main import create_app

from absa_fl.deployment.keys import PublicKey
from absa_fl.flower_private import FLEET, MAX_OBJECTS, begin_run

ACTIVATE, PULL, PUSH = (FLEET + end for end in ("activate-node", "pull-messages", "push-messages"))
# Flower's limits on a node's clock. A request may wait a while before Flower looks at it.
MAX_AHEAD, MAX_BEHIND = constant.SYSTEM_TIME_TOLERANCE, constant.TIMESTAMP_TOLERANCE - 60


def signer(headers: Mapping[str, str]) -> tuple[PublicKey, float] | None:
    """The key that signed a request, and by how many seconds its clock is ahead."""
    try:
        key = asymmetric.bytes_to_public_key(b64decode(headers[core.FLEET_HTTP_PUBLIC_KEY_HEADER]))
        signature = b64decode(headers[core.FLEET_HTTP_SIGNATURE_HEADER])
        stamp = headers[constant.TIMESTAMP_HEADER]
        if asymmetric.verify_signature(key, stamp.encode(), signature):
            return key, (datetime.fromisoformat(stamp) - datetime.now(UTC)).total_seconds()
    except Exception:  # Anything at all can be in the headers.
        pass
    return None


def is_own_reply(body: bytes, node: int) -> bool:
    """Flower would let a node answer for another, or send it messages in the server's name."""
    try:
        request = PushMessagesRequest.FromString(body)
        (message,), (tree,) = request.messages_list, request.message_object_trees
    except Exception:  # Anything at all can be in the body.
        return False
    return (
        message.metadata.src_node_id == node
        and bool(message.metadata.reply_to_message_id)
        and tree.object_id == message.metadata.message_id
        and len(list(objects.iterate_object_tree(tree))) <= MAX_OBJECTS
    )


class SuperLink:
    def __init__(self, bundle: bytes, bundle_id: str, version: str) -> None:
        if "FLWR_LOG_LEVEL" not in os.environ:
            logging.getLogger("flwr").setLevel(logging.CRITICAL)  # It logs every message.
        config: dict[str, Any] = dict.fromkeys(one.name for one in fields(SuperLinkLifespanConfig))
        config |= {
            "enable_supernode_auth": True,
            "database": core.FLWR_IN_MEMORY_DB_NAME,
            "authn_plugin": NoOpControlAuthnPlugin(),
            "simulation": False,
        }
        # The app's lifespan, which would start a SuperExec, is never entered.
        self.app = create_app(SuperLinkLifespanConfig(**config), SuperLinkLifespan)
        self.grid = _LinkGrid(self.app.state.linkstate_factory)
        self._state = state = self.grid.state

        digest = state.store_fab(Fab(hashlib.sha256(bundle).hexdigest(), bundle, {}))
        owner, kind = constant.NOOP_FLWR_AID, core.TaskType.SERVER_APP
        run_id = state.create_run(
            bundle_id, version, digest, {}, core.NOOP_FEDERATION_ID, None, owner, kind
        )
        (run,) = state.get_run_info(run_ids=[run_id])
        task = cast(int, run.primary_task_id)
        state.claim_task(task)
        state.activate_task(task)
        state.task_token_store.clear()  # No heartbeat is due from a ServerApp in this process.
        begin_run(run_id, task)
        self.grid.set_run(run)

    def register(self, name: str, key: PublicKey) -> int:
        owner = constant.NOOP_FLWR_AID, constant.NOOP_ACCOUNT_NAME
        interval = constant.HEARTBEAT_DEFAULT_INTERVAL
        return self._state.create_node(
            *owner, asymmetric.public_key_to_bytes(key), interval, name=name
        )

    def unregister(self, node: int) -> None:
        self._state.delete_node(constant.NOOP_FLWR_AID, node)

    def make_way(self, node: int) -> None:
        """Flower would refuse a restarted node for a minute, as still being online."""
        self._state.deactivate_node(node)

    def has_message(self, node: int) -> bool:
        return any(not one.metadata.delivered_at for one in self._messages(node))

    def drop_unanswered(self, node: int) -> None:
        """A node takes one message at a time. So when it asks for the next, any that it has not
        answered whole is lost, and the grid now says so."""
        with self._state.lock:
            for one in self._messages(node):
                id_ = one.metadata.message_id
                if one.metadata.delivered_at and not self.grid.is_answered(id_):
                    self.grid.forget(id_)

    def _messages(self, node: int) -> list[Message]:
        with self._state.lock:
            held = self._state.message_ins_store.values()
            return [one for one in held if one.metadata.dst_node_id == node]


class _LinkGrid(InMemoryGrid):
    """Adds the object store, through which real nodes move a message's content. Flower's own grid
    for that waits, for minutes, if a node dies in mid-reply."""

    state: InMemoryLinkState
    on_push: Callable[[int], None]  # Told of each node that has a new message.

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
        state, replies, online = self.state, [], set(self.get_node_ids())
        with state.lock:
            for id_ in message_ids:
                asked = state.message_ins_store.get(id_)
                if self.is_answered(id_):  # Flower would drop it if its node has left since.
                    reply = state.message_res_store[state.message_ins_id_to_message_res_id[id_]]
                    replies.append(reply if reply.has_error() else self._filled(reply))
                elif asked is None or asked.metadata.dst_node_id not in online:
                    lost = create_message_error_unavailable_ins_message(id_, self.run.run_id)
                    replies.append(lost)
                else:
                    continue
                self.forget(id_)
        return replies

    def is_answered(self, message_id: str) -> bool:
        reply = self.state.message_ins_id_to_message_res_id.get(message_id)
        return bool(reply and self._contents(reply))

    def forget(self, message_id: str) -> None:
        if reply := self.state.message_ins_id_to_message_res_id.get(message_id):
            self.state.object_store.delete(reply)
        self.state.object_store.delete(message_id)
        self.state.delete_messages({message_id})

    def _contents(self, message_id: str) -> dict[str, bytes]:
        """Empty until all of them are here."""
        store = self.state.object_store
        try:
            tree = objects.iterate_object_tree(store.get_object_tree(message_id))
        except NoObjectInStoreError:
            return {}
        contents = {part.object_id: store.get(part.object_id) or b"" for part in tree}
        return contents if all(contents.values()) else {}

    def _filled(self, envelope: Message) -> Message:
        """The envelope's sender has been checked, and the copy of it in the content has not."""
        id_ = envelope.metadata.message_id
        try:
            whole = cast(Message, inflate_object_from_contents(id_, self._contents(id_)))
            return make_message(envelope.metadata, whole.content)
        except Exception:  # Whatever a node has made of Flower's format.
            return make_message(envelope.metadata, error=Error(0, "Its reply cannot be read."))
