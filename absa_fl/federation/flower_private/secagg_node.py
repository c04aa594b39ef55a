"""A node's side of Flower's SecAgg+: its mod, with our masks and the node's own conditions."""

from collections.abc import Callable
from copy import copy
from importlib import import_module
from typing import Any

import numpy as np
from cryptography.fernet import InvalidToken
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.app.message.message import make_message
from flwr.common import Code, FitRes, Status, bytes_to_ndarray, ndarrays_to_parameters
from flwr.common.secure_aggregation.secaggplus_constants import (
    RECORD_KEY_CONFIGS,
    RECORD_KEY_STATE,
    Key,
    Stage,
)
from flwr.compat.common.recorddict_compat import fitres_to_recorddict

from absa_fl.core.arrays import Floats
from absa_fl.federation import records, secagg_masks
from absa_fl.federation.flower_private import strong_masks
from absa_fl.federation.records import SAME_RELEASE, Arrays, OutOfStep, ProtocolError
from absa_fl.federation.secagg_masks import MaskGenerator
from absa_fl.federation.secure_messages import (
    Job,
    Peers,
    PublicKeys,
    SecAggSetup,
    Shares,
    SharesIn,
    SharesOut,
    Survivors,
)
from absa_fl.federation.vectors import masked_arrays

# Its package exports a function of the same name.
MOD: Any = import_module("flwr.client.mod.secure_aggregation.secaggplus_mod")


def make_keys(
    message: Message, context: Context, draw: MaskGenerator, min_peers: int
) -> PublicKeys:
    """Check a sum's terms and make new keys. Every later stage is held to this threshold."""
    terms = records.parse(SecAggSetup, message.content)
    if terms.threshold <= min_peers:
        raise ProtocolError(
            f"terms for a sum of as few as {terms.threshold} nodes, and this node joins only sums "
            f"with {min_peers} others"
        )
    if not terms.share_num / 2 < terms.threshold <= terms.share_num <= terms.sample_num:
        raise ProtocolError("a `threshold` that is not a majority of the shares")
    with strong_masks(MOD, draw):
        if secagg_masks.signature(MOD.pseudo_rand_gen) != terms.masks:
            raise ProtocolError(f"terms for other masks than this node draws. {SAME_RELEASE}")
    leave_sum(context)
    ranges = {
        Key.CLIPPING_RANGE: 1.0,
        Key.TARGET_RANGE: secagg_masks.LEVELS,
        Key.MOD_RANGE: secagg_masks.MODULUS,
        Key.MAX_WEIGHT: 1.0,
    }
    fields = terms.model_dump(exclude={"masks"}) | ranges
    return PublicKeys(**_run_stage(Stage.SETUP, fields, message, context, draw))


def leave_sum(context: Context) -> None:
    """Forget the keys and shares of the current sum, if there is one."""
    context.state.pop(RECORD_KEY_STATE, None)


def nodes_needed(context: Context) -> int:
    """Return how many nodes are in the current sum, if it cannot be unmasked without any of them.

    With a lower threshold, a server could lie about who has dropped out, and unmask a single part.
    """
    if RECORD_KEY_STATE not in context.state:
        raise OutOfStep
    terms: dict[str, Any] = dict(context.state.config_records[RECORD_KEY_STATE])
    if terms["threshold"] != terms["sample_num"]:
        raise ProtocolError("terms for a sum that can be unmasked without some of its nodes")
    return int(terms["threshold"])


def share_keys(message: Message, context: Context, draw: MaskGenerator) -> SharesOut:
    """Return shares of this node's secrets, each encrypted for one peer."""
    _state_after(Stage.SETUP, context)
    keys = records.parse(Peers, message.content).keys
    fields = {str(node): list(pair) for node, pair in keys.items()}
    return SharesOut(**_run_stage(Stage.SHARE_KEYS, fields, message, context, draw))


def mask(
    message: Message, context: Context, draw: MaskGenerator, contribute: Callable[[Job], Floats]
) -> Arrays:
    """Return the masked vector of what `contribute` computes for the server's job."""
    state = _state_after(Stage.SHARE_KEYS, context)
    request = records.parse(SharesIn, message.content)
    # Flower counts the list's length, so one peer named twice would pass for two.
    peers = set(request.srcs) & state.ss2_dict.keys()
    if not state.threshold - 1 <= len(peers) == len(request.srcs):
        raise ProtocolError("key shares of too few peers")
    values = secagg_masks.round_to_grid(contribute(request.job))
    fields = request.model_dump(exclude={"job"})
    answer = _run_stage(Stage.COLLECT_MASKED_VECTORS, fields, message, context, draw, values)
    parts = map(bytes_to_ndarray, answer[Key.MASKED_PARAMETERS])
    return masked_arrays(np.concatenate(list(parts)), request.job.sum_bits)


def unmask(message: Message, context: Context, draw: MaskGenerator) -> Shares:
    """Return the shares with which the server removes the masks from the sum."""
    state = _state_after(Stage.COLLECT_MASKED_VECTORS, context)
    survivors = records.parse(Survivors, message.content)
    # For a node named in both lists, Flower would give away the keys to both of its masks.
    if sorted(survivors.active_nids + survivors.dead_nids) != sorted(state.rd_seed_share_dict):
        raise ProtocolError("lists that do not name each peer once")
    if state.nid not in survivors.active_nids or len(survivors.active_nids) < state.threshold:
        raise ProtocolError("a request to unmask a sum of too few nodes")
    shares = Shares(**_run_stage(Stage.UNMASK, survivors.model_dump(), message, context, draw))
    leave_sum(context)
    return shares


def _state_after(stage: str, context: Context) -> Any:
    """Return the sum's state, if `stage` was the last one that the node answered.

    Each stage is answered once. Two vectors under one mask would show their difference.
    """
    stored: dict[str, Any] = dict(context.state.config_records.get(RECORD_KEY_STATE, {}))
    state = MOD.SecAggPlusState(**stored)
    if state.current_stage != stage:
        raise OutOfStep
    return state


def _run_stage(
    stage: str,
    fields: dict[str, Any],
    message: Message,
    context: Context,
    draw: MaskGenerator,
    values: Floats | None = None,
) -> dict[str, Any]:
    """Pass one stage's fields through Flower's mod, and return those of its reply."""

    def fit(instruction: Message, _: Context) -> Message:
        assert values is not None
        result = FitRes(Status(Code.OK, ""), ndarrays_to_parameters([values]), 1, {})
        return Message(fitres_to_recorddict(result, keep_input=False), reply_to=instruction)

    metadata = copy(message.metadata)
    metadata.message_type = "train"  # The mod would pass any other type on, unmasked.
    content = RecordDict({RECORD_KEY_CONFIGS: ConfigRecord({Key.STAGE: stage, **fields})})
    try:
        with strong_masks(MOD, draw):
            reply = MOD.secaggplus_mod(make_message(metadata, content), context, fit)
    except (ValueError, LookupError, TypeError, InvalidToken) as error:
        raise ProtocolError("keys or key shares that cannot be used") from error
    return dict(reply.content.config_records[RECORD_KEY_CONFIGS])
