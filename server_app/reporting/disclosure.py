"""What a run's server could see, in the words of its output and its report."""

from collections.abc import Collection, Mapping

from absa_fl.privacy.label_noise import true_share
from absa_fl.privacy.options import DOMINANT_SHARE, Mode, dominance_warning
from absa_fl.protocol.messages import NodeInfo
from server_app.nodes.deadline import listed

_SEES: dict[Mode, str] = {
    "split": (
        "In split mode the files stay on the nodes, but the server can read every sentence and "
        "aspect (dev and test too) and work out the labels."
    ),
    "secure": (
        "In secure mode text and labels stay on the nodes. A server that follows the protocol gets "
        "the sum of at least three nodes' updates, which can show single words, and each node's "
        "numbers of examples and its dev and test confusion counts. Every node can work out "
        "each sum too."
    ),
}


def server_sees(mode: Mode, nodes: Mapping[str, NodeInfo]) -> str:
    def who(names: Collection[str]) -> str:
        return "every node" if len(names) == len(nodes) else listed(names)

    sentences = [_SEES[mode]]
    if redacting := [name for name, node in nodes.items() if node.redacts]:
        sentences.append(f"The text of {who(redacting)} is redacted first.")
    for epsilon in sorted({node.label_epsilon for node in nodes.values() if node.label_epsilon}):
        noisy = [name for name, node in nodes.items() if node.label_epsilon == epsilon]
        sentences.append(
            f"The labels of {who(noisy)} are randomised first, at epsilon {epsilon:g}, so that "
            f"{true_share(epsilon):.0%} are true; the scores on them are estimates."
        )
    return " ".join(sentences)


def thin_cover_warnings(mode: Mode, nodes: Mapping[str, NodeInfo]) -> list[str]:
    total = sum(node.count("train") for node in nodes.values())
    return [
        dominance_warning(name, share)
        for name, node in nodes.items()
        if mode == "secure" and (share := node.count("train") / total) > DOMINANT_SHARE
    ]
