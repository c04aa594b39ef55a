"""Where an owner's node keeps its ledger, and what is checked before the node connects."""

import hashlib
from pathlib import Path

from absa_fl.data.hold_out import short_digest
from absa_fl.errors import AbsaError
from absa_fl.privacy.ledger import Ledger, spent
from absa_fl.privacy.options import PrivacyLimit
from absa_fl.runtime import events
from absa_fl.runtime.environment import state_folder
from client_app.config import NodeConfig
from client_app.data.shard import Shard, original
from client_app.privacy.protection import NO_PERSON

_NOTED_TEXTS = 500
_SAME_DATA = 0.2  # Of the smaller data set's texts. Unrelated ones share a few stock phrases.


def ledger_of(config: NodeConfig) -> Ledger:
    """Return the ledger that the owner has named, or else that of the data's place."""
    name = hashlib.sha256(bytes(config.data.resolve())).hexdigest()[:16]
    return Ledger(config.ledger or _folder() / f"{name}.json")


def open_ledger(config: NodeConfig, limit: PrivacyLimit, shard: Shard) -> str:
    """Refuse a ledger that would not cover these texts, and return what it says."""
    ledger, rows = ledger_of(config), shard.examples("train")
    stages = ledger.read().stages
    if other := next((one.limit.unit for one in stages if one.limit.unit != limit.unit), None):
        raise AbsaError(
            f"{ledger.file} has spent epsilon on each {other}, which says nothing about each "
            f"{limit.unit}. {'Add' if other == 'person' else 'Drop'} --columns person=NAME, or "
            "begin another count with --ledger FILE."
        )
    texts = sorted({short_digest(original(row).text) for row in rows})[:_NOTED_TEXTS]
    if not config.ledger:
        _refuse_moved_data(config, ledger.file, texts)
    ledger.note_texts(texts)
    if (persons := len({row.person for row in rows})) * limit.delta > 0.1:
        events.warn(
            f"A delta of {limit.delta:g} is weak for {persons:,} {limit.unit}s, as it would allow "
            f"one of them to be given away whole. Take --delta {0.1 / persons:.0e} or less."
        )
    unnamed = sum(row.person.startswith(NO_PERSON) for row in rows)
    if unnamed and limit.unit == "person":
        events.warn(
            f"{unnamed:,} training examples have an empty cell for their person, so each of their "
            "texts counts as a person of its own."
        )
    so_far = spent(stages, limit.delta)
    if so_far >= limit.epsilon or (stages and stages[-1].limit == limit and not stages[-1].left):
        events.warn(
            f"This data has spent its epsilon of {limit.epsilon:g}. The node takes no more steps, "
            "and can only see a run to its end. To train again, raise --epsilon, or if the file "
            "now holds other texts, name a new --ledger."
        )
    return f"{ledger.file}: epsilon {so_far:.2f} of {limit.epsilon:g} is spent. Keep this file."


def _refuse_moved_data(config: NodeConfig, own: Path, texts: list[str]) -> None:
    for file in sorted(set(_folder().glob("*.json")) - {own}):
        other = Ledger(file).read()
        if other.stages and _overlap(texts, other.texts) >= _SAME_DATA:
            raise AbsaError(
                f"Texts of {config.data} have spent epsilon before, from another place. To go on "
                f"counting, add --ledger {file}. If they are other people's texts, name a new file "
                "with --ledger."
            )


def _overlap(first: list[str], second: list[str]) -> float:
    """Compare two data sets by their lowest digests, as far as both lists are complete."""
    end = min((one[-1] for one in (first, second) if len(one) == _NOTED_TEXTS), default="g")
    ours, theirs = ({digest for digest in one if digest <= end} for one in (first, second))
    return len(ours & theirs) / max(min(len(ours), len(theirs)), 1)


def _folder() -> Path:
    return state_folder() / "ledgers"
