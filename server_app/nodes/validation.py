"""The checks on what a node answers. Nothing unchecked reaches the model or the scores."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from flwr.app import Message

from absa_fl.arrays import Floats
from absa_fl.data.example import POLARITIES
from absa_fl.data.rows import MAX_TEXT_CHARACTERS
from absa_fl.errors import first_line
from absa_fl.features.inputs import InputLimits
from absa_fl.protocol import kinds, records
from absa_fl.protocol.records import Arrays, Parsed, ProtocolError, checked
from absa_fl.tasks.calibration import TEMPERATURES

COUNTS = ("confusion", "true_confusion")  # The second only from a simulated node with label noise.

_ROUNDING = 1e-6


class InvalidReply(Exception):
    """Worded to follow the node's name."""


@contextmanager
def reading(reply: Message) -> Iterator[None]:
    """Turns the node's own error, and a check that fails inside, into `InvalidReply`."""
    if reply.has_error():
        raise InvalidReply(f"failed: {first_line(reply.error.reason or 'no reason given', 1000)}.")
    try:
        yield
    except ProtocolError as error:
        raise InvalidReply(f"sent {error}.") from None


def fields_of(reply: Message, kind: type[Parsed]) -> Parsed:
    with reading(reply):
        return records.parse(kind, reply.content)


def check_answer(
    kind: str, answer: Arrays, logits: Floats, wanted: int, datasets: int, limits: InputLimits
) -> None:
    """`logits` are those that the node graded."""
    graded, classes = len(logits), len(POLARITIES)
    # No label can make one example's loss larger.
    worst = (np.ptp(logits) if graded else 0) + np.log(classes) + _ROUNDING
    if kind in (kinds.INPUTS, kinds.TRAIN):
        _check_inputs(answer, wanted, limits)
    if kind == kinds.TRAIN:
        bound = 1 + _ROUNDING
        gradient = checked(answer, "gradient", np.float64, (graded, classes), -bound, bound)
        if (np.abs(gradient.sum(axis=1)) > _ROUNDING).any():
            raise ProtocolError("a `gradient` that no label can give")
        checked(answer, "loss", np.float64, (graded,), 0, worst)
    elif kind == kinds.EVALUATE:
        check_counts(answer, graded, datasets)
    elif kind == kinds.CALIBRATE:
        most = graded * worst / TEMPERATURES.min()
        checked(answer, "losses", np.float64, TEMPERATURES.shape, 0, most)


def check_counts(answer: Arrays, examples: int, datasets: int) -> None:
    shape = datasets, len(POLARITIES), len(POLARITIES)
    for name in COUNTS[: 1 + (COUNTS[1] in answer)]:
        if checked(answer, name, np.int64, shape, 0, examples).sum() != examples:
            raise ProtocolError(f"a `{name}` that counts other examples than it was asked about")


def _check_inputs(answer: Arrays, examples: int, limits: InputLimits) -> None:
    lengths = checked(answer, "lengths", np.int32, (examples,), 1, limits.length)
    tokens = (int(lengths.sum()),)
    checked(answer, "tokens", np.int32, tokens, 0, limits.tokens - 1)
    checked(answer, "segments", np.int8, tokens, 0, limits.segments - 1)
    first, after = checked(answer, "spans", np.int32, (examples, 2), 0).T
    if ((first >= after) | (after > lengths)).any():
        raise ProtocolError("`spans` that lie outside their examples")
    counts = checked(answer, "word_counts", np.int32, (examples,), 0, MAX_TEXT_CHARACTERS)
    checked(answer, "words", np.int32, (int(counts.sum()),), 0, limits.words - 1)
