"""The least that a secure node must add to a sum, and what its owner is told about the sums.

`--min-peers` counts the nodes in a sum. That protects nobody if the others' parts are next to
nothing, so each node refuses terms under which its own would be.
"""

import numpy as np
from flwr.app import ConfigRecord, Context

from absa_fl.privacy.options import DOMINANT_SHARE, dominance_warning
from absa_fl.protocol.records import ProtocolError
from absa_fl.protocol.secure import Calibration, ModelSpec, Round
from absa_fl.terminal import console
from client_app.config import NodeOptions, is_simulated

# Far below any that trains, and far above those at which an update rounds to nothing.
_LOWEST = {"learning_rate": 1e-7, "clip_norm": 1e-4}
_ROUNDING = 1e-4


def check_blueprint(plan: ModelSpec, context: Context) -> None:
    for name, lowest in _LOWEST.items():
        if getattr(plan, name) < lowest and not is_simulated(context.node_config):
            raise ProtocolError(
                f"a `{name}` below {lowest:g}, at which this node would add nothing"
            )


def check_weight(task: Round | Calibration, choices: NodeOptions) -> None:
    """A calibration weighs nodes by their sizes, and a round by the roots of their sizes."""
    weight = task.weight if isinstance(task, Round) else task.weight**0.5
    if weight * (1 + _ROUNDING) < choices.min_weight:
        raise ProtocolError(f"a `weight` below this node's --min-weight of {choices.min_weight:g}")


def check_round(task: Round, own_bound: float, choices: NodeOptions) -> None:
    if task.min_examples < (least := choices.min_round_examples):
        raise ProtocolError(f"a round below this node's --min-round-examples of {least}")
    # An update is divided by the bound, so a larger one would act as a lower weight.
    if task.bound > own_bound * (1 + _ROUNDING):
        raise ProtocolError("a `bound` that would shrink the update")


def show_terms(task: Round, examples: int, context: Context) -> None:
    """Tell the owner at the first round, and whenever the node's weight or share changes."""
    terms = ConfigRecord({"weight": task.weight, "share": task.share})
    if is_simulated(context.node_config) or context.state.config_records.get("terms") == terms:
        return
    context.state["terms"] = terms
    console.log(
        f"This round has {task.steps:,} of the run's {task.total_steps:,} steps, and "
        f"{np.ptp(task.cuts(examples)):,} of this node's examples. The node holds {task.share:.0%} "
        f"of the examples of those in the sum, and has the weight {task.weight:.2f}."
    )
    if task.share > DOMINANT_SHARE:
        console.warn(dominance_warning("This node", task.share))
