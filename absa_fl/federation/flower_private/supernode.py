"""A SuperNode's connection: Flower's Fleet client, node authentication and heartbeat.

`flower-supernode` wraps these in a loop that starts a process for each message, runs any bundle,
and opens a port on which it asks for no authentication. `absa-fl node` does none of the three.
"""

from contextlib import suppress
from typing import Self

import httpx
from flwr.app import Message
from flwr.app.message.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.proto.run_pb2 import GetRunRequest
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable import inflatable_utils as transfer
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.client import ProtobufRequestContext
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from absa_fl.federation.flower_private import MAX_OBJECTS
from absa_fl.federation.keys import PrivateKey
from absa_fl.federation.records import ProtocolError

_LEAVING_SECONDS = 2
# The server has given the message up, and will send it again if it still wants an answer.
_GIVEN_UP = (transfer.ObjectPullError, transfer.ObjectPushError)


class SuperNode:
    """A node that is in the federation while its `with` block runs. It raises httpx's errors."""

    def __init__(self, url: str, http: httpx.Client, key: PrivateKey) -> None:
        self._fleet = _Fleet(url, http, key)
        self._key = public_key_to_bytes(key.public_key())
        self._heartbeat = HeartbeatSender(self._beat)

    def __enter__(self) -> Self:
        request = fleet.ActivateNodeRequest(
            public_key=self._key, heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL
        )
        self._node = Node(node_id=self._fleet.ActivateNode(request).node_id)
        self._heartbeat.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._heartbeat.stop()
        if not isinstance(error, httpx.HTTPError):
            self._fleet._client.timeout = httpx.Timeout(_LEAVING_SECONDS)
            with suppress(Exception):  # Otherwise the server counts on this node for a minute more.
                self._fleet.DeactivateNode(fleet.DeactivateNodeRequest(node_id=self.id))

    @property
    def id(self) -> int:
        return self._node.node_id

    def bundle_hash(self, run_id: int) -> str:
        return self._fleet.GetRun(GetRunRequest(node=self._node, run_id=run_id)).run.fab_hash

    def receive(self) -> Message | None:
        """Return the next message, or None if none came while the server kept the request open."""
        try:
            pulled = self._fleet.PullMessages(fleet.PullMessagesRequest(node=self._node))
            if not pulled.messages_list:
                return None
            envelope = message_from_proto(pulled.messages_list[0])
            tree = pulled.message_object_trees[0]
            if len(list(objects.iterate_object_tree(tree))) > MAX_OBJECTS:
                raise ProtocolError("a message of too many parts")
            run_id = envelope.metadata.run_id
            envelope.content = transfer.pull_and_inflate_object_from_tree(
                tree,
                calls.make_pull_object_fn_protobuf(self._fleet.PullObject, self._node, run_id),
                lambda _: None,  # The server frees the message when it takes the reply.
                return_type=Message,
                max_tries_per_object=1,
            ).content
        except _GIVEN_UP:
            return None
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise ProtocolError("a message that cannot be read") from error
        return envelope

    def send(self, reply: Message) -> None:
        with objects.no_object_id_recompute(), suppress(*_GIVEN_UP):
            vars(reply.metadata)["_message_id"] = reply.object_id
            pushed = self._fleet.PushMessages(
                fleet.PushMessagesRequest(
                    node=self._node,
                    messages_list=[message_to_proto(remove_content_from_message(reply))],
                    message_object_trees=[objects.get_object_tree(reply)],
                )
            )
            push = calls.make_push_object_fn_protobuf(
                self._fleet.PushObject, self._node, reply.metadata.run_id, pushed.session_id
            )
            parts = objects.get_all_nested_objects(reply)
            transfer.push_objects(parts, push, object_ids_to_push=set(pushed.objects_to_push))

    def _beat(self) -> bool:
        """Send one heartbeat.

        Flower tries again if this returns False. The main loop meets the same faults, and
        explains them.
        """
        with suppress(Exception):
            interval = HEARTBEAT_DEFAULT_INTERVAL
            request = SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=interval)
            return self._fleet.SendNodeHeartbeat(request).success
        return False


def post_signed(url: str, http: httpx.Client, key: PrivateKey) -> bytes:
    """Send an empty request that is signed as Flower's are, and return the answer's body."""
    context = ProtobufRequestContext(url, Node(), http.build_request("POST", url))
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    response = signer.intercept(context, lambda signed: http.send(signed.request))
    return response.raise_for_status().content


class _Fleet(FleetHttpClient):
    """Flower's client on our connection.

    Its own follows redirects, reads answers of any length, and fails on some settings of proxies.
    """

    def __init__(self, url: str, http: httpx.Client, key: PrivateKey) -> None:
        self._base_url, self._client, self._retry_invoker = url, http, None
        self._interceptors = (NodeAuthHttpInterceptor(key, key.public_key()),)
