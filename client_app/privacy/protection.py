"""Redaction and label noise, applied to a node's examples before anything else reads them."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain

from absa_fl.data.datasets import Protect, Splits
from absa_fl.data.document import Document, Example, polarity_examples
from absa_fl.data.hold_out import sentence_key
from absa_fl.privacy.label_noise import randomise
from absa_fl.privacy.redaction import Redactor, read_terms
from client_app.config import NodeOptions
from client_app.data.shard import Protected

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
    return _Protection(options.redacts, terms, epsilon, bool(options.epsilon), secret)


def _with_persons(splits: Splits) -> Splits:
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
    private: bool
    secret: bytes = field(repr=False)

    def __call__(self, splits: Splits) -> Splits:
        splits = _with_persons(splits) if self.private else splits
        redact = Redactor(self.terms)
        shared = _shared_labels(splits) if self.epsilon else {}

        def protect(document: Document) -> Document:
            protected = Protected.of(document)
            if self.epsilon:  # Only the papers' task allows this, where a row has one example.
                mention = _mention(*document.examples())
                true = shared[mention]
                label = randomise(true, _identity(mention, true), self.secret, self.epsilon)
                opinions = tuple(opinion._replace(polarity=label) for opinion in document.opinions)
                protected = replace(protected, opinions=opinions)
            return redact(protected) if self.redacts else protected

        # Files are often sorted by label or by name, so their order must not reach the server.
        return {split: sorted(map(protect, held), key=_order) for split, held in splits.items()}


def _order(document: Document) -> tuple[object, ...]:
    """Sort by what the node may send of a document, and by nothing else."""
    examples = [(one.aspect, str(one.start), one.label) for one in document.examples()]
    return document.text, examples, repr(document.aspects), repr(document.triplets)


def _shared_labels(splits: Splits) -> dict[_Mention, int]:
    """Give all copies of an example their commonest label, so that they share one draw.

    With a draw for each copy the server could take their majority. With a draw for each label,
    two copies that came out different would prove that their true labels differ.
    """
    votes: dict[_Mention, Counter[int]] = {}
    for example in polarity_examples(chain(*splits.values())):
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
