"""What a node tells its owner before it connects: what the server will learn."""

import textwrap

from flwr.app import Context

from absa_fl.privacy.label_noise import true_share
from client_app.config import NodeConfig
from client_app.data.shard import Shard
from client_app.privacy.protection import original
from client_app.privacy.secret import secret_file, secret_of

_SPLIT = (
    "In split mode your file stays here, but the server can read all that is used from it: every "
    "sentence and aspect (dev and test too), and every label, which it can work out. It also gets "
    "your numbers of examples{and_skipped}. It gets no other column and no file name. TLS keeps "
    "all this from anyone else, the other nodes included. But any node can have the finished "
    "model, which is trained on your data, and whose changed embedding rows list every token that "
    "some node trained on."
)
_SECURE = (
    "In secure mode your text and labels stay here, and this machine trains. A server that follows "
    "the protocol gets your updates only in a sum with those of at least {peers} other nodes. "
    "Every node can work out each sum too, so all the others together can find your update without "
    "the server. A sum can show single words that some node used, so redact what must not appear "
    "at all. The server also gets your numbers of examples, and your dev and test confusion "
    "counts, which show how many of each label those hold. A server that breaks the protocol could "
    "learn more. Any node can have the finished model, which is trained on your data."
)
_FLOORS = (
    "This node joins a sum only with at least {min_peers} others (--min-peers), with a weight of "
    "at least {min_weight:g} (--min-weight), and with at least {min_round_examples} of its "
    "examples (--min-round-examples)."
)


def explain_consent(config: NodeConfig, shard: Shard, context: Context) -> str:
    secure = config.mode == "secure"
    if secure:
        lines = {"Privacy": _SECURE.format(peers=config.min_peers)}
        lines["Sums"] = _FLOORS.format_map(vars(config))
    else:
        and_skipped = "" if config.has_private_labels else " and of skipped rows"
        lines = {"Privacy": _SPLIT.format(and_skipped=and_skipped)}
    if config.redacts:
        held = [one for splits in shard.part.values() for part in splits.values() for one in part]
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
    if secure or epsilon:
        secret_of(context)
        said.append(f"Secret   {secret_file(config)}: keep it, and give it to nobody")
    return "\n".join(said)
