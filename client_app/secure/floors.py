"""The least that a secure node must add to a sum, and what its owner is told about the sums.

`--min-peers` counts the nodes in a sum. That protects nobody if the others' parts are next to
nothing, so each node refuses terms under which its own would be.
"""

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from absa_fl.privacy.options import DOMINANT_SHARE, dominance_warning
from absa_fl.protocol.records import ProtocolError
from absa_fl.protocol.secure import CalibrationRound, Job, ModelSpec, Round
from absa_fl.runtime import events
from client_app.config import NodeOptions

# Far below any that trains, and far above those at which an update rounds to nothing.
_LOWEST = {"learning_rate": 1e-7, "clip_norm": 1e-4}
_ROUNDING = 1e-4


def check_spec(spec: ModelSpec) -> None:
    for name, lowest in _LOWEST.items():
        if getattr(spec, name) < lowest:
            raise ProtocolError(
                f"a `{name}` below {lowest:g}, at which this node would add nothing"
            )


def check_adapters(spec: ModelSpec, least_frozen: int, options: NodeOptions) -> None:
    """Refuse adapters whose updates show words, unless the owner allows them."""
    if not (options.any_adapters or (spec.frozen_a and spec.frozen_layers >= least_frozen)):
        raise ProtocolError(
            "adapters with a trained A or on the lowest third of the layers, whose sums can "
            "show single words. A run that began before release 0.3.0 has those. Start a new run "
            "with the usual adapters, or give the node --any-adapters"
        )


def check_weight(job: Job, options: NodeOptions) -> None:
    """Refuse a weight below the floor. A calibration's weight is the square of a round's."""
    weight = job.weight**0.5 if isinstance(job, CalibrationRound) else job.weight
    if weight * (1 + _ROUNDING) < options.min_weight:
        raise ProtocolError(f"a `weight` below this node's --min-weight of {options.min_weight:g}")


def check_round(job: Round, own_bound: float, options: NodeOptions) -> None:
    if job.min_examples < (least := options.min_round_examples):
        raise ProtocolError(f"a round below this node's --min-round-examples of {least}")
    # An update is divided by the bound, so a larger one would act as a lower weight.
    if job.bound > own_bound * (1 + _ROUNDING):
        raise ProtocolError("a `bound` that would shrink the update")


def show_terms(job: Round, examples: int, state: RecordDict) -> None:
    """Tell the owner at the first round, and whenever the node's weight or share changes."""
    terms = ConfigRecord({"weight": job.weight, "share": job.share})
    if state.config_records.get("terms") == terms:
        return
    state["terms"] = terms
    events.log(
        f"This round has {job.steps:,} of the run's {job.total_steps:,} steps, and "
        f"{np.ptp(job.cuts(examples)):,} of this node's examples. The node holds {job.share:.0%} "
        f"of the examples of those in the sum, and has the weight {job.weight:.2f}."
    )
    if job.share > DOMINANT_SHARE:
        events.warn(dominance_warning("This node", job.share))
