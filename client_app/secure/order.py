"""The seed that decides the order of a secure node's examples, and its dropout."""

import secrets
from typing import Any

from flwr.app import ConfigRecord, Context

from absa_fl.config.settings import from_run_config
from absa_fl.protocol.secure import Round
from client_app.config import is_simulated


def seed_for(task: Round, context: Context) -> int:
    """An owner's node keeps it secret, and draws another whenever it is asked for steps again. If
    a round gave the same parts twice, two sums with and without a node would differ by its part."""
    if is_simulated(context.node_config):
        return simulated_seed(context)
    order: dict[str, Any] = dict(context.state.config_records.get("order", {}))
    if not order or task.first_step < order["reached"]:
        order["seed"] = secrets.token_hex(16)
    order["reached"] = task.first_step + task.steps
    context.state["order"] = ConfigRecord(order)
    return int(order["seed"], 16)


def simulated_seed(context: Context) -> int:
    run = from_run_config(context.run_config).seed
    return run * 2**16 + int(context.node_config["partition-id"])
