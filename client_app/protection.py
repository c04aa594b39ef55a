"""Redaction and label noise, applied to a node's examples before anything else reads them."""

import json
from dataclasses import dataclass, replace

from flwr.app import Context

from absa_fl.data.datasets import Protect, sentence_key
from absa_fl.data.example import Example
from absa_fl.data.redaction import Redactor, read_terms
from absa_fl.label_noise import randomise
from client_app.config import Choices
from client_app.secret import secret_of


@dataclass(frozen=True)
class Protected(Example):
    original: Example


def original(example: Example) -> Example:
    return example.original if isinstance(example, Protected) else example


def protection(choices: Choices, context: Context) -> Protect:
    epsilon = choices.label_epsilon
    if not (choices.redacts or epsilon):
        return list
    redactor = Redactor(read_terms(choices.redact_terms) if choices.redact_terms else ())
    secret = secret_of(context) if epsilon else b""

    def protect(examples: list[Example]) -> list[Example]:
        kept = [Protected(**vars(example), original=example) for example in examples]
        if epsilon:
            kept = [
                replace(one, label=randomise(one.label, _identity(one), secret, epsilon))
                for one in kept
            ]
        if choices.redacts:
            kept = [redactor(one) for one in kept]
        # Files are often sorted by label or by name, so their order must not reach the server.
        return sorted(kept, key=lambda e: (e.text, e.aspect, str(e.start), e.label))

    return protect


def _identity(example: Example) -> bytes:
    """Copies of an example share one draw, or the server could take their majority. A corrected
    label gets a new one: under the old, a change would prove that both labels were true.

    Noise that has been disclosed depends on this, so a change here is one of the secret's format.
    """
    place = example.start and sum(map(str.isalnum, example.text[: example.start]))
    keys = sentence_key(example.text), sentence_key(example.aspect)
    return json.dumps([*keys, place, example.label]).encode()
