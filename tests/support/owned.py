"""An owner's node, to which a test can send any message."""

import numpy as np
from flwr.app import Context, Message, RecordDict

from absa_fl.config.resolve import resolve_settings, to_run_config
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import records
from absa_fl.federation.flower_private import begin_run
from client_app.app import app

ROWS = {"loss_rows": np.array([0, 1]), "logits": np.zeros((2, 3)), "input_rows": np.array([2])}


def own_node(**config):
    begin_run(1)
    from_server = to_run_config(resolve_settings({"data": [SAMPLE / "laptops"]}))
    config = {"data": str(SAMPLE / "films"), "mode": "split"} | config
    context = Context(1, 9, {k: v for k, v in config.items() if v}, RecordDict(), from_server)
    return lambda kind, *content: app(Message(records.pack(*content), 9, kind), context)
