"""Packs a message's fields and arrays into a Flower record, and checks them on arrival.

Each message is one record with JSON fields and one safetensors block, because Flower's cost is
per object, not per byte.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors.numpy
from flwr.app import ConfigRecord, RecordDict
from numpy.typing import DTypeLike, NDArray
from pydantic import TypeAdapter, ValidationError

from absa_fl._version import __version__
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.tasks.base import Task
from absa_fl.tasks.comparison import Paired, confusions_in, outcome_size

VERSION = 10  # Of the messages' layout.
SAME_RELEASE = "Install the same release of absa-fl on the server and on every node"
MAX_BYTES = 128 * 2**20  # In one message.

Arrays = dict[str, NDArray[Any]]
Parsed = TypeVar("Parsed")


class ProtocolError(AbsaError):
    """What the other side sent, worded to follow "... sent". It quotes nothing from a file."""


class OtherRelease(ProtocolError):
    """The other side runs another release of absa-fl."""


class OutOfStep(Exception):
    """A stage of the secure sum, or a change of the weights, came without the one before it."""


class LacksStart(Exception):
    """The node needs some of the weights of the run's start."""


class Payload(NamedTuple):
    """What a message holds, before `parse` and `checked_array` have checked it."""

    fields: dict[str, Any]
    arrays: Arrays


def pack(
    fields: Mapping[str, Any] | None = None, arrays: Mapping[str, NDArray[Any]] | None = None
) -> RecordDict:
    return RecordDict({"absa-fl": to_record(fields or {}, arrays or {})})


def unpack(content: RecordDict) -> Payload:
    return from_record(content.config_records.get("absa-fl", {}))


def to_record(fields: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> ConfigRecord:
    block = safetensors.numpy.save({key: np.ascontiguousarray(arrays[key]) for key in arrays})
    header: dict[str, int | str] = {"version": VERSION, "release": __version__}
    return ConfigRecord({**header, "fields": json.dumps(fields), "arrays": block})


def from_record(record: Mapping[str, Any]) -> Payload:
    if record and (mismatch := release_mismatch(record.get("release"), "its receiver")):
        raise OtherRelease(f"a message from {mismatch}. {SAME_RELEASE}")
    if record.get("version") != VERSION:
        raise ProtocolError(f"a message that is not in protocol {VERSION}. {SAME_RELEASE}")
    try:
        return Payload(dict(json.loads(record["fields"])), safetensors.numpy.load(record["arrays"]))
    except Exception as error:  # json, numpy and safetensors share no base class.
        raise ProtocolError("a message that cannot be read") from error


def release_mismatch(theirs: object, receiver: str) -> str | None:
    """Return None if the other side has our release, and otherwise words that name both."""
    if theirs == __version__:
        return None
    other = f"absa-fl {first_line(str(theirs), 40)}" if theirs else "another release of absa-fl"
    return f"{other}, and {receiver} runs absa-fl {__version__}"


def size(content: RecordDict) -> int:
    """Return the bytes of a message's content."""
    return sum(record.count_bytes() for record in content.config_records.values())


def check_fits(size: int, what: str, remedy: str) -> None:
    """Refuse, before any node is asked, what would be too large for its message."""
    if size > MAX_BYTES - 2**20:  # That leaves room for the message's other fields.
        raise AbsaError(f"{what} would not fit a message of {MAX_BYTES // 2**20} MiB. {remedy}")


def parse(kind: type[Parsed], content: RecordDict) -> Parsed:
    """Return the message's fields, if they are valid for `kind`."""
    try:
        return TypeAdapter(kind).validate_python(unpack(content).fields)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            raise unknown_field_error(fault["loc"][-1]) from None
        raise ProtocolError(f"`{fault['loc'][0]}` in a form not allowed") from None


def checked_array(
    arrays: Arrays,
    name: str,
    dtype: DTypeLike,
    shape: tuple[int, ...] | None = None,
    low: float = -np.inf,
    high: float = np.inf,
) -> NDArray[Any]:
    """Return one of a message's arrays, once checked. Without `shape`, it may be any vector."""
    array = arrays.get(name)
    if array is None or array.dtype != dtype or array.shape != (shape or (array.size,)):
        raise ProtocolError(f"`{name}` in the wrong shape or type")
    if array.size:
        least, most = array.min(), array.max()
        if not np.isfinite(least) or not np.isfinite(most):
            raise ProtocolError(f"`{name}` with a value that is not finite")
        if least < low or most > high:
            raise ProtocolError(f"`{name}` with a value out of range")
    return array


def unknown_field_error(name: object) -> ProtocolError:
    """Return the error for a field or an array that this release does not know."""
    return ProtocolError(
        f"`{first_line(str(name), 40)}`, which absa-fl {__version__} does not know"
    )


def paired_arrays(by_dataset: Sequence[Paired]) -> Arrays:
    """Return a node's answer to a comparison of two models, from each data set's outcomes."""
    joined, sizes = Paired.join(by_dataset), [len(paired.texts) for paired in by_dataset]
    return {
        "totals": np.array([paired.totals for paired in by_dataset], dtype=np.int64),
        "differences": joined.differences.astype(np.int64),
        "texts": joined.texts.astype(np.int64),
        "datasets": np.repeat(np.arange(len(sizes)), sizes),
    }


def checked_paired(answer: Arrays, task: Task, examples: int, datasets: int) -> list[Paired]:
    """Return the outcomes in a node's answer, if so many `examples` could have given them."""
    size, largest = outcome_size(len(task.classes)), examples * task.max_units
    totals = checked_array(answer, "totals", np.int64, (datasets, 2, size), 0, largest)
    texts = checked_array(answer, "texts", np.int64, low=1, high=examples)
    sources = checked_array(answer, "datasets", np.int64, texts.shape, 0, datasets - 1)
    differences = checked_array(
        answer, "differences", np.int64, (len(texts), size), -largest, largest
    )
    parts = [
        Paired(total.astype(float), differences[sources == i].astype(float), texts[sources == i])
        for i, total in enumerate(totals)
    ]
    if texts.sum() > examples or not all(map(_adds_up, parts)):
        raise ProtocolError("`differences` that do not fit its `totals`")
    return parts


def _adds_up(paired: Paired) -> bool:
    """Return whether the differences lead from one total to the other, on the same labels."""
    whole = Paired.of(paired.totals[:1], paired.totals[1:]).differences[0]
    same_labels = not confusions_in(paired.differences).sum(axis=-1).any()
    return same_labels and np.array_equal(paired.texts @ paired.differences, whole)
