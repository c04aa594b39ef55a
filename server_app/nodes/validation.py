"""The checks on a node's reply that both modes share. Nothing unchecked reaches the scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from flwr.app import Message

from absa_fl.arrays import Ints
from absa_fl.errors import first_line
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays, Parsed, ProtocolError
from absa_fl.tasks.base import Task


class InvalidReply(Exception):
    """A node's reply cannot be used. The message is worded to follow the node's name."""


class NodeStatistics(NamedTuple):
    """The task's statistics from one node, each of the shape [its data sets, ...]."""

    reported: Ints
    true: Ints | None = None  # Only a simulated node with label noise sends these.


@contextmanager
def reading(reply: Message) -> Iterator[None]:
    """Turn the node's own error, and a check that fails in the block, into `InvalidReply`."""
    if reply.has_error():
        raise InvalidReply(f"failed: {first_line(reply.error.reason or 'no reason given', 1000)}.")
    try:
        yield
    except ProtocolError as error:
        raise InvalidReply(f"sent {error}.") from None


def fields_of(reply: Message, kind: type[Parsed]) -> Parsed:
    with reading(reply):
        return records.parse(kind, reply.content)


def checked_statistics(answer: Arrays, task: Task, examples: int, datasets: int) -> NodeStatistics:
    """Return the statistics in a node's answer, if so many `examples` could have given them."""
    shape, most, found = (datasets, *task.statistics_shape), examples * task.max_units, []
    for name in ("confusion", "true_confusion") if "true_confusion" in answer else ("confusion",):
        found.append(records.checked(answer, name, np.int64, shape, 0, most))
        if not task.could_count(found[-1].sum(axis=0), examples):
            raise ProtocolError(f"a `{name}` that counts other examples than it was asked about")
    return NodeStatistics(*found)
