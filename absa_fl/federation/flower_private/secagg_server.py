"""The server's side of Flower's SecAgg+: its workflow's four stages, over our own messages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.common import (
    Code,
    FitIns,
    FitRes,
    Parameters,
    Status,
    ndarray_to_bytes,
    parameters_to_ndarrays,
)
from flwr.common.secure_aggregation.crypto.shamir import combine_shares
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.compat.common.recorddict_compat import fitres_to_recorddict
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD
from flwr.server.workflow.constant import Key as WorkflowKey
from flwr.server.workflow.secure_aggregation import secaggplus_workflow
from flwr.supercore.primitives.asymmetric import bytes_to_public_key

from absa_fl.core.arrays import Floats
from absa_fl.federation import kinds, records, secagg_masks
from absa_fl.federation.flower_private import quiet, strong_masks
from absa_fl.federation.records import ProtocolError
from absa_fl.federation.secagg_masks import MaskGenerator
from absa_fl.federation.secure_messages import (
    Job,
    Peers,
    PublicKeys,
    SecAggSetup,
    SecureFields,
    Shares,
    SharesIn,
    SharesOut,
    Survivors,
)
from absa_fl.federation.vectors import masked_vector, without_unsent_bits

__all__ = ["WORKFLOW", "AggregationFailed", "combine_shares", "secure_sum"]

WORKFLOW: Any = secaggplus_workflow

Read = Callable[[int, RecordDict], dict[str, Any]]
# Asks each node its question of one kind, and returns what `Read` makes of each answer that came.
Exchange = Callable[[str, Mapping[int, SecureFields], Read], dict[int, dict[str, Any]]]

_NO_PARAMETERS = Parameters([], "")


class AggregationFailed(Exception):
    """This attempt has no result. Flower would only log that."""


class SecureSum(NamedTuple):
    total: Floats
    nodes: set[int]  # Those that are in it.


def secure_sum(
    jobs: Mapping[int, Job],
    size: int,
    shares: int,
    threshold: int,
    exchange: Exchange,
    draw: MaskGenerator,
) -> SecureSum:
    """Sum the nodes' vectors of `size` values. Any `threshold` of `shares` restore a key."""
    workflow = WORKFLOW.SecAggPlusWorkflow(
        shares
        if shares < len(jobs)
        else 1.0,  # That is all nodes. As a whole number, 2 is refused.
        threshold / shares,  # As a whole number, it would have to be below `shares`.
        max_weight=1.0,
        clipping_range=1.0,
        quantization_range=secagg_masks.LEVELS,
        modulus_range=secagg_masks.MODULUS,
    )
    legacy, state = _LegacyContext(jobs), WORKFLOW.WorkflowState()
    grid = _TranslatingGrid(jobs, size, exchange)
    with strong_masks(WORKFLOW, draw), quiet():
        for stage in (workflow.setup_stage, workflow.share_keys_stage):
            # Flower would later ask for shares of keys that were never dealt.
            if not stage(grid, legacy, state) or state.active_node_ids != jobs.keys():
                raise AggregationFailed("a node dropped out while the keys were exchanged")
        if not workflow.collect_masked_vectors_stage(grid, legacy, state):
            raise AggregationFailed("too few nodes sent their part")
        summed = set(state.active_node_ids)
        try:
            with np.errstate(all="ignore"):
                unmasked = workflow.unmask_stage(grid, legacy, state)
        except (ValueError, ZeroDivisionError) as error:
            raise AggregationFailed("the nodes' key shares do not fit together") from error
    if not unmasked:
        raise AggregationFailed("too few nodes stayed to remove the masks")
    whole = np.rint(legacy.mean * len(summed) / secagg_masks.UNIT).astype(np.int64)
    levels = without_unsent_bits(whole, jobs[min(summed)].sum_bits)
    total = levels.astype(np.float64) * secagg_masks.UNIT
    if total[size:].any() or not (np.abs(total) <= len(summed)).all():
        raise AggregationFailed("the masks did not cancel")
    return SecureSum(total[:size], summed)


class _LegacyContext:
    """As much of a `LegacyContext`, its strategy and its clients as the stages use."""

    def __init__(self, nodes: Iterable[int]) -> None:
        self.state = RecordDict(
            {
                MAIN_CONFIGS_RECORD: ConfigRecord({WorkflowKey.CURRENT_ROUND: 1}),
                MAIN_PARAMS_RECORD: ArrayRecord(),
            }
        )
        self.strategy = self.client_manager = self
        self._clients = [SimpleNamespace(node_id=node) for node in nodes]

    def num_available(self) -> int:
        return len(self._clients)

    def configure_fit(self, *_: object) -> list[tuple[object, FitIns]]:
        return [(client, FitIns(_NO_PARAMETERS, {})) for client in self._clients]

    def aggregate_fit(
        self, _: int, results: Sequence[tuple[object, FitRes]], __: object
    ) -> tuple[None, None]:
        self.mean: Floats = parameters_to_ndarrays(results[0][1].parameters)[0]
        return None, None


class _TranslatingGrid:
    """The workflow's `Grid`. Its records leave as our messages, whose answers are checked."""

    def __init__(self, jobs: Mapping[int, Job], size: int, exchange: Exchange) -> None:
        self._jobs, self._size, self._exchange = jobs, size, exchange
        self._requests: dict[int, Any] = {}
        self._signatures: dict[int, bytes] = {}

    def send_and_receive(self, messages: Iterable[Message], timeout: object) -> list[Message]:
        sent = {message.metadata.dst_node_id: message for message in messages}
        self._requests = {}
        for node, message in sent.items():
            fields: dict[str, Any] = dict(message.content.config_records[RECORD_KEY_CONFIGS])
            stage = fields.pop(Key.STAGE)
            self._requests[node] = self._request(stage, node, fields)
        kind, read = {
            Stage.SETUP: (kinds.KEYS, self._keys),
            Stage.SHARE_KEYS: (kinds.SHARES, self._shares_out),
            Stage.COLLECT_MASKED_VECTORS: (kinds.MASKED, self._masked),
            Stage.UNMASK: (kinds.UNMASK, self._shares),
        }[stage]
        replies = []
        for node, fields in self._exchange(kind, self._requests, read).items():
            content = fitres_to_recorddict(FitRes(Status(Code.OK, ""), _NO_PARAMETERS, 1, {}), True)
            content[RECORD_KEY_CONFIGS] = ConfigRecord(fields)
            replies.append(Message(content, reply_to=sent[node]))
        return replies

    def _request(self, stage: str, node: int, fields: dict[str, Any]) -> SecureFields:
        if stage == Stage.SETUP:
            # Flower also sends the ranges of the values, which each node sets for itself.
            terms = {name: fields[name] for name in SecAggSetup.model_fields.keys() & fields.keys()}
            return SecAggSetup(masks=secagg_masks.signature(WORKFLOW.pseudo_rand_gen), **terms)
        if stage == Stage.SHARE_KEYS:
            signatures = {peer: s for peer, s in self._signatures.items() if str(peer) in fields}
            return Peers.model_validate({"keys": fields, "signatures": signatures})
        if stage == Stage.COLLECT_MASKED_VECTORS:
            return SharesIn(job=self._jobs[node], **fields)
        return Survivors(**fields)

    def _keys(self, node: int, content: RecordDict) -> dict[str, Any]:
        keys = records.parse(PublicKeys, content).model_dump()
        if signature := keys.pop("signature"):
            self._signatures[node] = signature
        try:
            usable = {bytes_to_public_key(key).curve.name for key in keys.values()} == {"secp384r1"}
        except (ValueError, AttributeError):
            usable = False
        if not usable or len(set(keys.values())) < len(keys):
            raise ProtocolError("public keys that its peers cannot use")
        return keys

    def _shares_out(self, node: int, content: RecordDict) -> dict[str, Any]:
        dealt = records.parse(SharesOut, content)
        peers = sorted(self._requests[node].keys.keys() - {node})
        if sorted(dealt.dsts) != peers or len(dealt.ctxts) != len(peers):
            raise ProtocolError("key shares for others than its peers")
        return dealt.model_dump()

    def _masked(self, node: int, content: RecordDict) -> dict[str, Any]:
        arrays, bits = records.unpack(content).arrays, self._jobs[node].sum_bits
        parts = np.split(masked_vector(arrays, self._size, bits), [1])  # The weight is first.
        return {Key.MASKED_PARAMETERS: [ndarray_to_bytes(part) for part in parts]}

    def _shares(self, node: int, content: RecordDict) -> dict[str, Any]:
        answer, request = records.parse(Shares, content), self._requests[node]
        wanted = request.active_nids + request.dead_nids
        if answer.nids != wanted or len(answer.shares) != len(wanted):
            raise ProtocolError("other key shares than it was asked for")
        return answer.model_dump()
