"""What a node tells its owner before it connects: what the server will learn."""

import textwrap
from collections.abc import Mapping

from absa_fl.data.example import SPLITS
from absa_fl.privacy.label_noise import true_share
from client_app.config import NodeConfig
from client_app.data.shard import Shard, original
from client_app.privacy.secret import secret_file, secret_of


def explain_consent(config: NodeConfig, shard: Shard, about_mode: Mapping[str, str]) -> str:
    """Return the paragraphs `about_mode`, by title, followed by one for each protection."""
    lines = dict(about_mode)
    if config.redacts:
        held = [example for split in SPLITS for example in shard.examples(split)]
        changed = sum((e.text, e.aspect) != (original(e).text, original(e).aspect) for e in held)
        lines["Redacted"] = (
            f"{changed:,} of {len(held):,} examples have something blanked before they are used. "
            "Names and details that fit no pattern and no term remain."
        )
    if epsilon := config.label_epsilon:
        lines["Labels"] = (
            f"Each is randomised once, at epsilon {epsilon:g}, so that {true_share(epsilon):.0%} "
            "of those used are true. The text itself may still show a review's sentiment."
        )
    if config.data_rules == 1:
        lines["Rules"] = (
            "Those of release 0.1.0: hidden rows are used, redaction misses more, and label noise "
            "shows whether copies of an example disagree. Drop --data-rules after this run."
        )
    said = [
        textwrap.fill(text, 100, initial_indent=f"{title:9}", subsequent_indent=" " * 9)
        for title, text in lines.items()
    ]
    if config.has_private_labels:
        secret_of(config)
        said.append(f"Secret   {secret_file(config)}: keep it, and give it to nobody")
    return "\n".join(said)
