"""A teacher's answers. Their spans count characters, so they suit any student's tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from absa_fl.arrays import Floats, Ints, starts
from absa_fl.features.encoding import Featurizer
from absa_fl.features.inputs import Head, Inputs
from absa_fl.features.words import encode_words
from absa_fl.storage.tensors import TensorFormat

_FORMAT = TensorFormat("teacher's answers", 1, "Remove it, and the teacher is asked again.")


@dataclass(frozen=True)
class Answers:
    """The logits for U units of some sentences. A polarity's are calibrated.

    A unit is a row of six numbers: its sentence, its `Head`, the start and end of its span, and
    those of a link's opinion, or else two zeros.
    """

    units: Ints  # [U, 6]
    logits: Floats  # [U, 3]

    def save(self, file: Path) -> None:
        _FORMAT.write(file, {}, vars(self))

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(**_FORMAT.read(file).arrays)

    @classmethod
    def join(cls, parts: Sequence["Answers"]) -> Self:
        units, logits = zip(*((one.units, one.logits) for one in parts), strict=True)
        return cls(np.concatenate(units), np.concatenate(logits))


def units_of(head: Head, sentences: Ints, spans: Ints, opinions: Ints | None = None) -> Ints:
    """Return the units [U, 6] of one head, from their `sentences` [U] and their spans [U, 2]."""
    partners = np.zeros_like(spans) if opinions is None else opinions
    return np.column_stack([sentences, np.full(len(spans), head), spans, partners]).astype(np.int32)


class EncodedUnits(NamedTuple):
    inputs: Inputs  # A sentence without any unit has no example.
    rows: Ints  # For each of the inputs' units, its row among the given ones.


def encode_units(featurizer: Featurizer, sentences: Sequence[str], units: Ints) -> EncodedUnits:
    """Encode each sentence once, with all its `units`. One that has no token is left out."""
    inputs, characters = encode_words(featurizer, sentences)
    offsets = starts(np.array([len(sentence) for sentence in sentences]))
    word_starts, word_ends = (characters + inputs.per_unit(offsets)[:, None]).T

    def in_tokens(spans: Ints) -> tuple[Ints, Ints]:
        start, end = (spans + offsets[units[:, 0], None]).T
        first, last = np.searchsorted(word_ends, start, "right"), word_starts.searchsorted(end) - 1
        tokens = inputs.spans[first.clip(max=inputs.units - 1), 0], inputs.spans[last, 1]
        return np.column_stack(tokens), first <= last

    (spans, found), (partners, has_partner) = in_tokens(units[:, 2:4]), in_tokens(units[:, 4:])
    is_link = units[:, 1] == Head.LINK
    rows = np.flatnonzero(found & (has_partner | ~is_link))
    rows = rows[np.argsort(units[rows, 0], kind="stable")]
    counts = np.bincount(units[rows, 0], minlength=len(sentences))
    encoded = replace(
        inputs,
        spans=spans[rows],
        unit_counts=counts,
        heads=units[rows, 1].astype(np.int8),
        partners=(partners * is_link[:, None])[rows],
    )
    return EncodedUnits(encoded.take(np.flatnonzero(counts)), rows)
