"""A researcher's own aggregation rule. docs/training.md has an example."""

from collections.abc import Callable
from typing import cast

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.config.own_code import load_named
from absa_fl.errors import AbsaError

# It takes the shared weights, the nodes' mean update and its own state, and returns new weights.
Rule = Callable[[Floats, Floats, dict[str, Floats]], Floats]

_CONTRACT = "It takes (weights, update, state), and returns the new weights."


def aggregation_rule(name: str | None) -> Rule | None:
    if not name:
        return None
    rule = load_named(name, "aggregation rule", "Name it as FILE.py:FUNCTION or MODULE:FUNCTION.")
    if isinstance(rule, type) or not callable(rule):
        raise AbsaError(f"The aggregation rule {name} is not a function. {_CONTRACT}")
    return cast(Rule, rule)


def apply_rule(rule: Rule, weights: Floats, update: Floats, state: dict[str, Floats]) -> Floats:
    """Return the rule's new weights, once they and its `state` are fit for a checkpoint."""
    result = rule(weights.copy(), update, state)
    if not isinstance(result, np.ndarray) or result.shape != weights.shape:
        raise AbsaError(
            f"The aggregation rule did not return an array of {len(weights):,} weights. {_CONTRACT}"
        )
    if not np.isfinite(result).all():
        raise AbsaError(
            "The aggregation rule returned weights that are not finite. Correct it, and add "
            "--resume."
        )
    for key, value in state.items():
        if not isinstance(key, str) or np.asarray(value).dtype.kind not in "iuf":
            raise AbsaError(
                f"The aggregation rule's state[{key!r}] cannot be saved. Keep only numbers and "
                "arrays of numbers there, each under a string."
            )
    return result.astype(np.float64)
