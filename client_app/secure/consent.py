"""What a secure node tells its owner before it connects."""

from absa_fl.protocol.peers import fingerprint
from client_app.config import NodeConfig
from client_app.secure.pinned_peers import pinned_keys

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
    "epsilon {epsilon:g} and delta {delta:g}. That holds against the server and all other nodes "
    "together, even if they break the protocol, and against whoever gets the finished model. The "
    "server gets your privacy settings, what you have spent, and noisy sums of gradients under "
    "masks, which also show roughly how many texts the nodes hold. It gets no loss, no score and "
    "no exact count. It can time this node's answers, which the guarantee does not cover."
)
_PRIVATE_FLOORS = "This node joins a sum only with at least {min_peers} others (--min-peers)."
_UNITS = {
    "text": "each text with its aspects and its copies",
    "person": "all of one person's texts",
}


def consent(config: NodeConfig) -> dict[str, str]:
    if limit := config.limit_for([config.options]):
        about = _PRIVATE.format_map(vars(limit) | {"unit": _UNITS[limit.unit]})
        sums = _PRIVATE_FLOORS
    else:
        scores = _SHARED_SCORES if config.share_scores else _SUMMED_SCORES
        about = _CONSENT.format(min_peers=config.min_peers, scores=scores)
        sums = _FLOORS + _ANY_ADAPTERS * config.any_adapters
    said = {"Privacy": about, "Sums": sums.format_map(vars(config))}
    if config.unrelated_start:
        said["Start"] = "On your word, the run's start has never learnt from these texts."
    if pinned := pinned_keys(config):
        said["Peers"] = "Only the owners of these keys: " + " ".join(map(fingerprint, pinned))
    return said
