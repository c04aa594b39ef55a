"""The noise in a private step's sum, if some nodes add only a share of theirs.

Such a node adds 1/k of its noise's variance to a sum of k nodes, and relies on the others for the
rest. So the server asks for no sum that would hold less than all of it.
"""

import math
from collections.abc import Mapping

from absa_fl.federation.messages import NodeInfo
from server_app.nodes.transport import NodeFailure, listed

_ROUNDING = 1e-9


def shares_noise(node: NodeInfo) -> bool:
    return node.privacy is not None and node.privacy.shared_noise


def deviation_of_sum(
    nodes: Mapping[str, NodeInfo], weights: Mapping[str, float], noise: Mapping[str, float]
) -> float:
    """Return the deviation of the noise in a sum, or refuse one that has too little for a node.

    `weights` names the nodes in the sum, and `noise` has the multiplier of each with an epsilon.
    """
    whole = {name: weight * noise.get(name, 0) for name, weight in weights.items()}
    sharing = [name for name in weights if shares_noise(nodes[name])]
    added = (whole[name] / math.sqrt(len(weights) if name in sharing else 1) for name in weights)
    deviation = math.hypot(*added)
    if short := [name for name in sharing if whole[name] > deviation * (1 + _ROUNDING)]:
        without = [name for name in weights if not nodes[name].privacy]
        cause = f"{listed(without)} would add none" if without else "the epsilons differ too much"
        raise NodeFailure(
            f"A sum would hold too little of the shared noise for {listed(short)}, as {cause}. "
            "Give every node the same --epsilon, or start those without --shared-noise."
        )
    return deviation
