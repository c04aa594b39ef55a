"""The terms on which a node joins secure sums: what its owner is told, and the checks of them.

`--min-peers` counts the nodes in a sum. That protects nobody if the others' parts are next to
nothing, so each node refuses terms under which its own would be. Nor does it if the server poses as
those nodes, so a node pins their keys, as absa_fl/federation/peers.py describes.
"""

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict

from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.federation import keys, peers, records
from absa_fl.federation.flower_private import secagg_node
from absa_fl.federation.keys import PublicKey, fingerprint
from absa_fl.federation.peers import Terms
from absa_fl.federation.records import OutOfStep, ProtocolError
from absa_fl.federation.secure_messages import (
    CalibrationRound,
    Job,
    ModelSpec,
    Peers,
    PublicKeys,
    Round,
    SecAggSetup,
)
from absa_fl.privacy.options import DOMINANT_SHARE, MIN_PEERS, SHARED_NOISE_TRUST, dominance_warning
from client_app.config import NodeConfig, NodeOptions
from client_app.node import Node

_CONSENT = (
    "In secure mode your text and labels stay here, and this machine trains. A server that follows "
    "the protocol gets your updates only in a sum with those of at least {min_peers} other nodes. "
    "{scores} It also gets your numbers of examples, and whether many are whole reviews or lack "
    "their aspect. Every node can work out each sum of updates too, so all the others together can "
    "find your update without the server. A server that breaks the protocol could learn more. Any "
    "node, even one without data, can have the finished model. That and the sums show what many "
    "texts have in common, and may show whether a known text was used, which only --epsilon limits."
)
_SUMMED_SCORES = "It gets your dev and test counts only in such a sum too."
_SHARED_SCORES = (
    "You let it see your dev and test counts, which show how many of each label those hold, and "
    "how many test texts change these counts between two models (--share-scores)."
)
_ANY_ADAPTERS = " You allow adapters whose sums can show single words (--any-adapters)."
_FLOORS = (
    "This node joins a sum only with at least {min_peers} others (--min-peers), with a weight of "
    "at least {min_weight:g} (--min-weight), and with at least {min_round_examples} of its "
    "examples (--min-round-examples)."
)

_PRIVATE = (
    "In secure mode your text and labels stay here, and this machine trains. All that this node "
    "sends, in this run and in every other on its ledger, has differential privacy for {unit}, at "
    "epsilon {epsilon:g} and delta {delta:g}. {trust} The server gets your privacy settings, what "
    "you have spent, and noisy sums of gradients under masks, which also show roughly how many "
    "texts the nodes hold. It gets no loss, no score and no exact count. It can time this node's "
    "answers, which the guarantee does not cover."
)
_NO_TRUST = (
    "That holds against the server and all other nodes together, even if they break the protocol, "
    "and against whoever gets the finished model."
)
_PRIVATE_FLOORS = "This node joins a sum only with at least {min_peers} others (--min-peers)."
_WITH_ONE_PARTNER = (
    "This node also joins a sum with only one other, who can work out its noisy part. The "
    "guarantee holds all the same. --min-peers asks for more."
)
_START = (
    "The server sends the model that the run starts from, and this node keeps it in its cache. It "
    "takes only weights, and an architecture and a tokenizer of a known kind, and no code."
)
_UNRELATED_START = " On your word, the run's start has never learnt from these texts."
_UNITS = {
    "text": "each text with its aspects and its copies",
    "person": "all of one person's texts",
}

# Far below any that trains, and far above those at which an update rounds to nothing.
_LOWEST = {"learning_rate": 1e-7, "clip_norm": 1e-4}
_ROUNDING = 1e-4


def consent(config: NodeConfig) -> dict[str, str]:
    """Return what the owner is told before the node connects, as paragraphs by title."""
    if limit := config.limit_for([config.options]):
        trust = SHARED_NOISE_TRUST if limit.shared_noise else _NO_TRUST
        about = _PRIVATE.format_map(vars(limit) | {"unit": _UNITS[limit.unit], "trust": trust})
        sums = _PRIVATE_FLOORS if config.min_peers >= MIN_PEERS else _WITH_ONE_PARTNER
    else:
        scores = _SHARED_SCORES if config.share_scores else _SUMMED_SCORES
        about = _CONSENT.format(min_peers=config.min_peers, scores=scores)
        sums = _FLOORS + _ANY_ADAPTERS * config.any_adapters
    paragraphs = {"Privacy": about, "Sums": sums.format_map(vars(config))}
    paragraphs["Start"] = _START + _UNRELATED_START * config.unrelated_start
    if pinned := pinned_keys(config):
        paragraphs["Peers"] = "Only the owners of these keys: " + " ".join(map(fingerprint, pinned))
    return paragraphs


def pinned_keys(config: NodeConfig) -> list[PublicKey]:
    """Return the other owners' keys, if there are enough of them for a sum."""
    if not (config.peer_key and config.key):
        return []
    pinned = peers.read_pinned(config.peer_key, keys.read_private_key(config.key).public_key())
    if len(pinned) < config.min_peers:
        raise AbsaError(
            f"--peer-key names {len(pinned)} of the other owners' keys, and a sum takes at least "
            f"{config.min_peers}. Give it once for each other node of the run."
        )
    return pinned


def with_signature(public_keys: PublicKeys, node: Node, message: Message) -> PublicKeys:
    """Sign the node's keys for a sum, and the sum's terms, if the node has a key of its own."""
    if not (isinstance(node.options, NodeConfig) and node.options.key):
        return public_keys
    model_digest = str(node.state.config_records["spec"]["digest"])
    terms = Terms(setup=records.parse(SecAggSetup, message.content), model=model_digest)
    node.state["sum"] = ConfigRecord({"terms": terms.model_dump_json()})
    key = keys.read_private_key(node.options.key)
    return peers.signed(public_keys, message.metadata.dst_node_id, terms, key)


def check_peers(node: Node, message: Message) -> None:
    """Refuse peers that are not pinned, before any share is encrypted for them."""
    if (pinned := _allowed_peers(node)) is None:
        return
    if "sum" not in node.state:
        raise OutOfStep
    this_sum, offered = node.state.config_records["sum"], records.parse(Peers, message.content)
    terms = Terms.model_validate_json(str(this_sum["terms"]))
    this_sum["signers"] = peers.signers(offered, message.metadata.dst_node_id, terms, pinned)


def _allowed_peers(node: Node) -> list[PublicKey] | None:
    """Return the other members' keys, as far as any --peer-key names them. None allows any."""
    config = node.options
    if not (isinstance(config, NodeConfig) and config.key):
        return None
    named = pinned_keys(config)
    if peers.MEMBERS not in node.state:
        return named or None
    own_key = keys.read_private_key(config.key).public_key()
    members = node.state.config_records[peers.MEMBERS]
    listed = (keys.public_key(str(text), name) for name, text in members.items())
    return [key for key in listed if key != own_key and (key in named or not named)]


def own_share_of_noise(node: Node) -> float:
    """Return the share of the noise's deviation that the node adds to the current sum.

    With shared noise, each of k nodes adds 1/k of the variance, and the sum needs all k.
    """
    return secagg_node.nodes_needed(node.context) ** -0.5 if node.options.shared_noise else 1


def check_spec(spec: ModelSpec) -> None:
    """Refuse optimiser settings under which the node's update would be next to nothing."""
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
            "show single words. Start a new run with the usual adapters, or give the node "
            "--any-adapters"
        )


def check_weight(job: Job, options: NodeOptions) -> None:
    """Refuse a weight below the floor. A calibration's weight is the square of a round's."""
    weight = job.weight**0.5 if isinstance(job, CalibrationRound) else job.weight
    if weight * (1 + _ROUNDING) < options.min_weight:
        raise ProtocolError(f"a `weight` below this node's --min-weight of {options.min_weight:g}")


def check_round(job: Round, own_bound: float, options: NodeOptions) -> None:
    """Refuse a round with too few of the node's examples, or one that scales its update down."""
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
