"""Redaction and label noise, applied to a node's examples before anything else reads them."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from absa_fl.data.datasets import Protect, Splits
from absa_fl.data.example import Example, Split
from absa_fl.data.hold_out import sentence_key
from absa_fl.data.marked_text import MarkedText
from absa_fl.privacy.label_noise import randomise
from absa_fl.privacy.redaction import FirstRedactor, Redactor, read_terms
from client_app.config import NodeOptions
from client_app.data.shard import Protected, ProtectedText

# It begins the name that stands in for an unknown writer. No other name has a space.
NO_PERSON = "text "
_Mention = tuple[str, str, int | None]  # What the copies of an example have in common.


def protection(options: NodeOptions, secret_of: Callable[[], bytes]) -> Protect:
    """Return the function that protects a data set. The secret is read only for label noise."""
    epsilon = options.label_epsilon
    if not (options.redacts or epsilon):
        return _with_persons if options.epsilon else dict
    terms = tuple(read_terms(options.redact_terms)) if options.redact_terms else ()
    secret = secret_of() if epsilon else b""
    first_rules, private = options.data_rules == 1, bool(options.epsilon)
    return _Protection(options.redacts, terms, epsilon, first_rules, private, secret)


def _with_persons(splits: dict[Split, list[Any]]) -> dict[Split, list[Any]]:
    """Make each text whose writer is not known, with its copies, a person of its own.

    This comes before redaction and windows, which can make parts of two texts the same.
    """
    return {
        split: [
            replace(one, person=one.person or NO_PERSON + sentence_key(one.text)) for one in held
        ]
        for split, held in splits.items()
    }


@dataclass(frozen=True)
class _Protection:
    redacts: bool
    terms: tuple[str, ...]
    epsilon: float | None
    first_rules: bool
    private: bool
    secret: bytes = field(repr=False)

    def __call__(self, splits: dict[Split, list[Any]]) -> dict[Split, list[Any]]:
        splits = _with_persons(splits) if self.private else splits
        redactor = (FirstRedactor if self.first_rules else Redactor)(self.terms)
        if isinstance(splits["train"][0], MarkedText):  # The task has refused label noise.
            return {split: _redacted(held, redactor) for split, held in splits.items()}
        shared = _shared_labels(splits) if self.epsilon and not self.first_rules else {}

        def protect(example: Example) -> Example:
            protected = Protected(**vars(example), original=example)
            if self.epsilon:
                mention = _mention(example)
                true = shared.get(mention, example.label)
                label = randomise(true, _identity(mention, true), self.secret, self.epsilon)
                protected = replace(protected, label=label)
            return redactor(protected) if self.redacts else protected

        # Files are often sorted by label or by name, so their order must not reach the server.
        return {
            split: sorted(
                map(protect, held), key=lambda e: (e.text, e.aspect, str(e.start), e.label)
            )
            for split, held in splits.items()
        }


def _redacted(texts: list[MarkedText], redactor: FirstRedactor) -> list[ProtectedText]:
    """Redact whole texts, and put them in an order that shows nothing of their file's."""
    redacted = [redactor.marked(ProtectedText(**vars(one), original=one)) for one in texts]
    return sorted(redacted, key=lambda one: (one.text, repr(one.aspects), repr(one.triplets)))


def _shared_labels(splits: Splits) -> dict[_Mention, int]:
    """Give all copies of an example their commonest label, so that they share one draw.

    With a draw for each copy the server could take their majority. With a draw for each label,
    two copies that came out different would prove that their true labels differ.
    """
    votes: dict[_Mention, Counter[int]] = {}
    for example in (example for held in splits.values() for example in held):
        votes.setdefault(_mention(example), Counter())[example.label] += 1
    return {mention: max(sorted(count), key=count.__getitem__) for mention, count in votes.items()}


def _mention(example: Example) -> _Mention:
    place = example.start and sum(map(str.isalnum, example.text[: example.start]))
    return sentence_key(example.text), sentence_key(example.aspect), place


def _identity(mention: _Mention, label: int) -> bytes:
    """Return the bytes from which an example's noise is drawn.

    A corrected label gets a new draw: under the old, a change would prove that both were true.

    Noise that has been disclosed depends on this, so a change here is one of the secret's format.
    """
    return json.dumps([*mention, label]).encode()
