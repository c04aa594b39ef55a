"""A deployed run in this process, whose nodes can fail at chosen messages."""

import os
import time
from unittest.mock import patch

from flwr.app import Context, RecordDict
from flwr.proto.node_pb2 import NodeInfo

from absa_fl.config.resolve import resolve_settings, settings_if_finding, to_run_config
from absa_fl.simulation.engines import EmbeddedGrid
from client_app.app import app as client_app
from server_app.app import app as server_app
from tests.support.files import site_folder
from tests.support.runs import AS_THE_SAMPLE, SITES


class Sites(EmbeddedGrid):
    """Nodes with names and their own files. `fault(sites, name, kind, count)` precedes each
    message, and may take nodes `down` or `restart` them. With `homes`, each has a state folder
    of its own in there, as on a machine of its own."""

    def __init__(
        self, fault=None, down=(), data=None, apps=None, names=SITES, config=None, homes=None
    ):
        super().__init__(self._handle, len(names), {})
        self.down, self.seen, self._fault, self._apps = set(down), [], fault, apps or {}
        self.names, self.moved_at, self._homes = list(names), {}, homes
        self._names, self._starts = dict(zip(self._contexts, names, strict=True)), {}
        for node, name in self._names.items():
            path = (data or {}).get(name) or site_folder(name.removeprefix("more-"))
            self._contexts[node].node_config = {"data": str(path), "mode": "split"}
            self._contexts[node].node_config |= config(name) if config else {}

    def restart(self, name):
        self.down.discard(name)
        self._starts[name] = len(self.seen)
        self.context_of(name).state = RecordDict()

    def context_of(self, name):
        return self._contexts[100 + self.names.index(name)]

    def get_nodes(self):
        return [
            NodeInfo(node_id=node, name=name, last_activated_at=f"{self._starts.get(name)}")
            for node, name in self._names.items()
            if name not in self.down
        ]

    def push_messages(self, messages):
        (message,) = messages
        name, kind = self._names[message.metadata.dst_node_id], message.metadata.message_type
        self.seen.append((name, kind))
        if self._fault:
            self._fault(self, name, kind, self.seen.count((name, kind)))
        if name in self.down:
            return [f"unheard {len(self.seen)}"]
        ids = super().push_messages(messages)
        # The node has worked in this call, which must not use up the server's short patience.
        self.moved_at[message.metadata.dst_node_id] = time.monotonic()
        return ids

    def _handle(self, message, context):
        name = self._names[context.node_id]
        own = {"XDG_STATE_HOME": str(self._homes / name)} if self._homes else {}
        with patch.dict(os.environ, own):
            return self._apps.get(name, client_app)(message, context)


def serve(sites, base, server=server_app, receivers=(), **changes):
    """Run a server for these `sites`, and return its folder."""
    usual = {"node_timeout": 0.2}
    if not (given := base | changes).get("resume"):
        usual |= {"mode": given.get("mode", "split"), **AS_THE_SAMPLE}
        usual |= {"train_word_tables": None} if usual["mode"] == "secure" else {}
    invited = [name for name in sites.names if name not in receivers]
    settings = resolve_settings(base | usual | changes, invited=len(invited))
    if_finding = settings_if_finding(base | usual | changes, None, len(invited))
    config = to_run_config(settings, if_finding)
    config |= {"invited": " ".join(invited), "receivers": " ".join(receivers)}
    # Otherwise the machine's speed would decide at which message a node is found again.
    with patch("server_app.nodes.deployed._LOOK_SECONDS", 0):
        server(sites, Context(1, 0, {}, RecordDict(), config))
    return settings.output.out


def dying(*at):
    return lambda sites, *now: sites.down.add(now[0]) if now == at else None
