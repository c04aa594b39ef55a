"""Stops a node before it trains an encoder on texts that the encoder cannot read.

A node with an epsilon may not let its data decide how it answers the server. So it checks its data
before it connects, and afterwards only the server's encoder.
"""

from absa_fl.errors import AbsaError, ReportableError
from absa_fl.features.encoding import Featurizer
from absa_fl.features.readability import OTHER_ENCODER, Readability, other_language, sample_of
from client_app.config import NodeOptions
from client_app.data.shard import Shard

_MOST_UNREAD = 0.5


def check_language(shard: Shard, featurizer: Featurizer) -> None:
    """Refuse a data set of which the encoder cannot read most texts."""
    readability = Readability(featurizer)
    for name, splits in shard.part.items():
        share, reason = readability.share_unread([row.text for row in splits["train"]])
        if share > _MOST_UNREAD:
            raise ReportableError(
                f"Most texts of {name} are {reason}. Start a new run with {OTHER_ENCODER}."
            )


def check_is_english(shard: Shard) -> None:
    """Do as `check_language` for a node with an epsilon, whose owner has named no encoder."""
    texts = sample_of([row.text for row in shard.examples("train")])
    if sum(bool(other_language(text, ["en"])) for text in texts) > _MOST_UNREAD * len(texts):
        raise AbsaError(
            "Most of these texts are not in English. Give --encoder the coordinator's encoder, so "
            "that this node can check that it reads them before it connects."
        )


def check_without_data(featurizer: Featurizer, options: NodeOptions) -> None:
    """Refuse an encoder that does not read English, unless the owner has named it."""
    languages = Readability(featurizer).languages
    if languages and "en" not in languages and not options.encoder:
        raise ReportableError(
            "The encoder does not read English. If it reads this node's texts, give the node its "
            "name with --encoder."
        )
