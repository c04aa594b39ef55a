"""Flower's SuperLink inside the server's process, with one run and the `Grid` onto it.

Its state stays in memory, so no message reaches the disk. The grid works on that state, so the
Control and Runtime APIs, which have no authentication of their own, need no port at all.
"""

import hashlib
import logging
import os
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, cast

from flwr.common import constant
from flwr.common.serde import message_from_proto
from flwr.proto import message_pb2 as transfer
from flwr.proto.fleet_pb2 import PushMessagesRequest, PushMessagesResponse
from flwr.supercore import constant as core
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.primitives import asymmetric
from flwr.superlink.auth_plugin import NoOpControlAuthnPlugin
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan
from flwr.superlink.config_loader import SuperLinkLifespanConfig
from flwr.superlink.main import create_app

from absa_fl.flower_private import FLEET, MAX_OBJECTS, begin_run
from absa_fl.flower_private.link_grid import LinkGrid
from absa_fl.protocol.keys import PublicKey

ACTIVATE, PULL = FLEET + "activate-node", FLEET + "pull-messages"
# Flower's limits on a node's clock. A request may wait a while before Flower looks at it.
MAX_AHEAD, MAX_BEHIND = constant.SYSTEM_TIME_TOLERANCE, constant.TIMESTAMP_TOLERANCE - 60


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
        self.grid = LinkGrid(self.app.state.linkstate_factory)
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
        """Let a restarted node in. Flower would refuse it for a minute, as still being online."""
        self._state.deactivate_node(node)

    def answer(self, node: int, path: str, body: bytes) -> bytes | None:
        """Answer a request that moves a message's content. Return None for any other, which is
        for `app`. Raise an exception if the body is malformed, or is not the node's own reply."""
        response: Any
        match path.removeprefix(FLEET):
            case "pull-object":
                wanted = transfer.PullObjectRequest.FromString(body).object_id
                found = bool(content := self.grid.object_for(node, wanted) or b"")
                response = transfer.PullObjectResponse(
                    object_found=found, object_available=found, object_content=content
                )
            case "confirm-message-received":  # A message is freed when its reply is taken.
                response = transfer.ConfirmMessageReceivedResponse()
            case "push-messages":
                response = self._begin_reply(node, PushMessagesRequest.FromString(body))
            case "push-object":
                part = transfer.PushObjectRequest.FromString(body)
                asked, content = part.session_id, part.object_content
                stored = self.grid.add_to_reply(node, asked, part.object_id, content)
                response = transfer.PushObjectResponse(stored=stored)
            case _:
                return None
        return bytes(response.SerializeToString())

    def _begin_reply(self, node: int, request: PushMessagesRequest) -> PushMessagesResponse:
        """Check that a node sends nothing but a reply to one of its own messages.

        Flower would let a node answer for another, or send it messages in the server's name.
        """
        (proto,), (tree,) = request.messages_list, request.message_object_trees
        metadata, ids = proto.metadata, [part.object_id for part in iterate_object_tree(tree)]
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
