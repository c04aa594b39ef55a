"""The two engines of a simulation, which learn the same.

The embedded engine runs both apps in this process, with no daemon and no wait. Flower's own runtime
has the ServerApp in a thread, and the nodes in Ray's processes.
"""

from collections.abc import Iterable

from flwr.app import Context, Message, RecordDict, UserConfig
from flwr.clientapp.typing import ClientAppCallable
from flwr.serverapp import Grid, ServerApp

from absa_fl.config.resolve import to_run_config
from absa_fl.config.settings import Settings
from absa_fl.core import events, interrupt
from absa_fl.core.ray_runtime import local_ray
from absa_fl.federation.flower_private import Run, begin_run, run_simulation, transmit
from client_app.app import app as client_app
from client_app.secure.built_model import forget_model
from server_app.app import app as server_app

_RUN_ID = 1
_FIRST_NODE_ID = 100  # Low ids are the SuperLink's.
_OBJECT_STORE_BYTES = 256 * 2**20  # Messages are small.


def run_embedded(
    settings: Settings,
    node_app: ClientAppCallable = client_app,
    server: ServerApp = server_app,
    node_config: UserConfig | None = None,
) -> None:
    """Run a simulation in this process. `node_config` is added to every node's own."""
    run_config = to_run_config(settings)
    grid = EmbeddedGrid(node_app, settings.federation.nodes, run_config, node_config)
    try:
        server(grid, Context(_RUN_ID, 0, {}, RecordDict(), run_config))
    finally:
        forget_model()


def run_on_ray(settings: Settings) -> None:
    """Run a simulation on Flower's runtime, in a Ray instance of its own."""
    nodes, advice = settings.federation.nodes, "--engine embedded needs no Ray."
    cores = min(nodes, 2)  # Nodes do little, so they take turns.
    events.info("Starting Ray")
    # The ServerApp's thread cannot be interrupted, so it has to find the request and end itself.
    # Flower would start Ray too, but with no token, or it would join the cluster at RAY_ADDRESS.
    with interrupt.deferred(), local_ray(cores, _OBJECT_STORE_BYTES, advice, show_logs=True):
        try:
            run_simulation(server_app, client_app, nodes, to_run_config(settings))
        except RuntimeError:
            interrupt.request()  # If it was the runtime that broke, the thread is still waiting.
            raise


class EmbeddedGrid(Grid):
    """Hands serialised messages to the ClientApp, which has one `Context` for each node."""

    def __init__(
        self,
        app: ClientAppCallable,
        nodes: int,
        run_config: UserConfig,
        node_config: UserConfig | None = None,
    ) -> None:
        self._app = app
        self._run = begin_run(_RUN_ID)
        self._replies: dict[str, Message] = {}
        self._contexts = {
            node: Context(
                run_id=_RUN_ID,
                node_id=node,
                node_config={
                    "partition-id": partition,
                    "num-partitions": nodes,
                    **(node_config or {}),
                },
                state=RecordDict(),
                run_config=run_config,
            )
            for partition, node in enumerate(range(_FIRST_NODE_ID, _FIRST_NODE_ID + nodes))
        }

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in map(transmit, messages):
            reply = self._app(message, self._contexts[message.metadata.dst_node_id])
            self._replies[message.metadata.message_id] = transmit(reply)
            ids.append(message.metadata.message_id)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(id_) for id_ in message_ids if id_ in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))
