"""A node's use of its ledger: the checks before it connects, and its account during a run."""

import hashlib
from collections.abc import Sequence
from typing import Self

import numpy as np
from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel

from absa_fl.core import events
from absa_fl.core.arrays import Ints
from absa_fl.core.environment import state_folder
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import SPLITS, Document
from absa_fl.data.splits import sentence_key
from absa_fl.privacy.ledger import Entries, Ledger, digest_of
from absa_fl.privacy.options import PrivacyLimit
from absa_fl.privacy.spending import Person, Plan, Standing, digests_of
from client_app.config import NodeConfig
from client_app.protection import NO_PERSON
from client_app.shard import Shard, original

_BY_PATH = "ledgers"  # In the state folder: ledgers that were each kept for one data path.
_ACCOUNT = "account"  # Its key in the node's state.


class LowerLimit(AbsaError):
    """The texts have a stricter limit than an invitation's, which only their owner may raise."""

    def __init__(self, epsilon: float, delta: float) -> None:
        super().__init__(
            f"Some of these texts already have a limit of epsilon {epsilon:g} and delta {delta:g}, "
            "which only your own --epsilon can raise."
        )
        self.epsilon, self.delta = epsilon, delta


class Account(BaseModel):
    """What a node with an epsilon keeps between messages: its plan, and who wrote its texts."""

    plan: Plan
    persons: list[Person]

    @classmethod
    def load(cls, state: RecordDict) -> Self | None:
        """Return the account in a node's `state`, or None if no run has been planned."""
        if _ACCOUNT not in state:
            return None
        return cls.model_validate_json(str(state.config_records[_ACCOUNT]["json"]))

    def save(self, state: RecordDict) -> None:
        state[_ACCOUNT] = ConfigRecord({"json": self.model_dump_json()})

    def standing(self, ledger: Ledger) -> Standing:
        return self.plan.standing(ledger.read(), self.persons)


def ledger_of(config: NodeConfig) -> Ledger:
    """Return this user's one ledger, with its copy in any file that the owner has named."""
    older = sorted((state_folder() / _BY_PATH).glob("*.json"))
    return Ledger(*filter(None, [config.ledger]), state_folder() / "ledger.json", older=older)


def persons_in(rows: Sequence[Document]) -> tuple[list[Person], Ints]:
    """Return the persons who wrote these `rows`, and each row's place among them."""
    texts: dict[str, set[str]] = {}
    names = [row.person or NO_PERSON + sentence_key(original(row).text) for row in rows]
    for name, row in zip(names, rows, strict=True):
        unnamed = name.startswith(NO_PERSON)
        text = name.removeprefix(NO_PERSON) if unnamed else sentence_key(original(row).text)
        texts.setdefault(name, set()).add(digest_of(text))
    persons = []
    for name, digests in texts.items():
        digest = min(digests) if name.startswith(NO_PERSON) else digest_of(f"by {name}")
        persons.append(Person(digest, frozenset(digests)))
    places = {name: place for place, name in enumerate(texts)}
    return persons, np.array([places[name] for name in names], dtype=np.int64)


def keep_to_limit(config: NodeConfig, shard: Shard) -> None:
    """Write the owner's limit for these texts into the ledger, or refuse to go without theirs."""
    ledger, limit = ledger_of(config), config.limit_for([config.options])
    if not (limit or ledger.read().decisions):
        return
    persons, _ = persons_in([row for split in SPLITS for row in shard.examples(split)])
    trained, _ = persons_in(shard.examples("train"))
    with ledger.changing() as entries:
        _assign_whole_data_entries(entries, config, trained)
        limits = entries.limits(digests_of(persons))
        if limits and not (limit or config.lift_epsilon):
            limited = sum(not limits.keys().isdisjoint(digests_of([person])) for person in persons)
            strictest = min(earlier.epsilon for earlier in limits.values())
            raise AbsaError(
                f"You have set an epsilon for {limited:,} of the {len(persons):,} texts or persons "
                f"in {config.data}, and this node would use them without noise. Add --epsilon "
                f"{strictest:g}, in secure mode. To give up their guarantee, add --lift-epsilon."
            )
        if limit and config.invited_epsilon:
            epsilon = min(known.epsilon for known in {limit, *limits.values()})
            delta = min(known.delta for known in {limit, *limits.values()})
            if (epsilon, delta) != (limit.epsilon, limit.delta):
                raise LowerLimit(epsilon, delta)
        if limit:
            _check_spent_alike(Standing.of(entries, trained, limit.delta), limit)
        entries.decide(digests_of(persons), limit)


def explain_spending(config: NodeConfig, limit: PrivacyLimit, shard: Shard) -> str:
    """Return what the texts have spent, and what a run will take and leave. Warn of the rest."""
    ledger, rows = ledger_of(config), shard.examples("train")
    persons, _ = persons_in(rows)
    if len(persons) * limit.delta > 0.1:
        events.warn(
            f"A delta of {limit.delta:g} is weak for {len(persons):,} {limit.unit}s, as it would "
            f"allow one of them to be given away whole. Take --delta {0.1 / len(persons):.0e} or "
            "less."
        )
    unnamed = sum(row.person.startswith(NO_PERSON) for row in rows)
    if unnamed and limit.unit == "person":
        events.warn(
            f"{unnamed:,} training examples have an empty cell for their person, so each of their "
            "texts counts as a person of its own."
        )
    standing = Standing.of(ledger.read(), persons, limit.delta)
    if sitting_out := standing.covered.count(False):
        events.warn(
            f"{sitting_out:,} of the {len(persons):,} {limit.unit}s have spent epsilon in runs "
            "that the others were not in, so they sit out. The server does not learn of that."
        )
    balance = (
        f"{ledger.files[0]}: epsilon {standing.spent(limit.delta):.2f} of {limit.epsilon:g} is "
        "spent. Keep this file."
    )
    return f"{balance} {_outlook(standing, limit, config.epsilon_runs or 1)}".rstrip()


def _check_spent_alike(standing: Standing, limit: PrivacyLimit) -> None:
    """Refuse a limit that would promise more than the texts' earlier steps have kept."""
    if other := standing.other_unit(limit):
        raise AbsaError(
            f"These texts have spent epsilon on each {other}, which says nothing about each "
            f"{limit.unit}. {'Add' if other == 'person' else 'Drop'} --columns person=NAME."
        )
    if standing.rests_on_more_than(limit):
        raise AbsaError(
            "These texts have taken steps with shared noise, so their epsilon rests on that run's "
            "server and nodes for good. Add --shared-noise, or give this node only new texts."
        )


def _outlook(standing: Standing, limit: PrivacyLimit, runs: int) -> str:
    """Say what the next run will take of the limit, or warn that nothing is left."""
    last = standing.last_under(limit, runs)
    left = standing.affords(last, runs * last.run_steps) if last else None
    if left == 0 or standing.spent(limit.delta) >= limit.epsilon:
        events.warn(
            f"This data has spent its epsilon of {limit.epsilon:g}. The node takes no more steps, "
            "and can only see a run to its end. To train again, raise --epsilon, or give it only "
            "texts that are new."
        )
        return ""
    if last and left:
        now = min(left, last.run_steps)
        return (
            f"This run takes up to {now:,} of the {left:,} steps left, and leaves {left - now:,}."
        )
    if runs > 1:
        return f"This run takes up to one of {runs} equal parts of what is left."
    return (
        "A whole run takes all that is left, and a shortened one its steps' part. --epsilon-runs N "
        "makes it last for N runs."
    )


def _assign_whole_data_entries(entries: Entries, config: NodeConfig, persons: list[Person]) -> None:
    """Add these `persons` to each entry that was made for their data set as a whole.

    The node stops if an entry is for this path and none of its texts, as it must not be ignored.
    """
    texts = frozenset(text for person in persons for text in person.texts)
    digests = digests_of(persons)
    name = hashlib.sha256(bytes(config.data.resolve())).hexdigest()[:16]
    file = config.ledger or state_folder() / _BY_PATH / f"{name}.json"
    for_this_path = {entry.id for entry in Entries.read(file).all if entry.covers_its_files_data}
    for entry in entries.all:
        entry.recognise(texts, digests)
        if entry.id in for_this_path and config.ledger:
            entry.digests |= digests
        elif entry.id in for_this_path and not entry.digests:
            raise AbsaError(
                f"{config.data} has spent epsilon, but on other texts than are now read from it. "
                f"If they are the same reviews, add --ledger {file}. If they are not, move that "
                "file away."
            )
