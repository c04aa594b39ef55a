"""The shared weights that a node keeps between messages, so that their change is enough."""

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from absa_fl.arrays import Floats
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays, OutOfStep
from absa_fl.protocol.secure import ModelSpec
from absa_fl.protocol.weights import Change, digest_of


def weights_from(arrays: Arrays, state: RecordDict, spec: ModelSpec) -> Floats:
    """Return the weights that a message's `arrays` stand for, and keep them for the next."""
    if "digest" in arrays:
        weights = _from_held(arrays, state, spec)
    else:
        weights = records.checked(arrays, "weights", spec.dtype, (spec.size,))
    if spec.rounds_updates:
        state["weights"] = ConfigRecord({"values": weights.tobytes()})
    return weights


def _from_held(arrays: Arrays, state: RecordDict, spec: ModelSpec) -> Floats:
    wanted = records.checked(arrays, "digest", np.uint8, (32,))
    held = state.config_records.get("weights", ConfigRecord()).get("values")
    if not isinstance(held, bytes) or len(held) != spec.size * np.dtype(spec.dtype).itemsize:
        raise OutOfStep
    weights: Floats = np.frombuffer(held, spec.dtype)
    if np.array_equal(digest_of(weights), wanted):  # Also if a message with a change comes twice.
        return weights
    if "change" in arrays:
        weights = Change.from_arrays(arrays, spec.size, spec.change_bits).applied_to(weights)
        if np.array_equal(digest_of(weights), wanted):
            return weights
    raise OutOfStep
