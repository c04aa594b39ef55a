"""What a run's server could see, in the words of its output and its report."""

from collections.abc import Collection, Mapping

from absa_fl.config.manifest import spent_before
from absa_fl.config.settings import Settings
from absa_fl.federation.messages import NodeInfo
from absa_fl.privacy.label_noise import true_share
from server_app.federation import pools_scores
from server_app.loop import Mode
from server_app.nodes.transport import listed

_WITH_EPSILON = (
    "That holds against the server and all other nodes together, and for the finished model. Such "
    "a node sends only noisy sums of gradients, and no loss, score or exact count."
)
_SIMULATED = (
    "Only because this is a simulation, it also scores its dev and test data. The guarantee does "
    "not cover those scores, and they have no effect on the model's weights."
)


def server_sees(mode: Mode, nodes: Mapping[str, NodeInfo]) -> str:
    """Return the mode's own statement, and a sentence for each protection that nodes apply."""

    def who(names: Collection[str]) -> str:
        return "every node" if len(names) == len(nodes) else listed(names)

    limits = {name: node.privacy for name, node in nodes.items() if node.privacy}
    sentences = [
        f"The data of {who([name for name in limits if limits[name] == limit])} has differential "
        f"privacy for each {limit.unit}, at epsilon {limit.epsilon:g} and delta {limit.delta:g}."
        for limit in dict.fromkeys(limits.values())
    ]
    if limits:
        sentences.append(_WITH_EPSILON)
        sentences += _about_the_start(mode.settings, nodes)
        if not mode.settings.federation.deployed:
            sentences.append(_SIMULATED)
    if len(limits) < len(nodes):
        sentences += ["The other nodes have no such guarantee."] * bool(limits)
        sentences.append(mode.server_sees)
        if mode.task.finds_aspects:
            sentences.append(mode.also_when_finding)
        sharing = [name for name, node in nodes.items() if node.shares_scores and not node.privacy]
        if sharing and mode.also_when_sharing and not pools_scores(nodes):
            sentences.append(mode.also_when_sharing.format(who=who(sharing)))
    if redacting := [name for name, node in nodes.items() if node.redacts]:
        sentences.append(f"The text of {who(redacting)} is redacted first.")
    for epsilon in sorted({node.label_epsilon for node in nodes.values() if node.label_epsilon}):
        noisy = [name for name, node in nodes.items() if node.label_epsilon == epsilon]
        sentences.append(
            f"The labels of {who(noisy)} are randomised first, at epsilon {epsilon:g}, so that "
            f"{true_share(epsilon):.0%} are true; the scores on them are estimates."
        )
    return " ".join(sentences)


def _about_the_start(settings: Settings, nodes: Mapping[str, NodeInfo]) -> list[str]:
    """Say what a claim for the finished model rests on, if the run does not begin from nothing."""
    said = []
    if spent := spent_before(settings):
        said.append(
            f"The earlier model has spent epsilon {sum(run.epsilon for run in spent):g} and delta "
            f"{sum(run.delta for run in spent):g}. For the finished model, add those."
        )
    if any(node.unrelated_start for node in nodes.values()):
        said.append("It rests on the owner's word that the start has never learnt these texts.")
    return said
