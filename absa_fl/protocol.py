"""The messages between the server and a node. docs/method.md shows their order.

Each message is one record with JSON fields and one safetensors block, because Flower's cost is
per object, not per byte.
"""

import json
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
import safetensors.numpy
from flwr.app import ConfigRecord, RecordDict
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from absa_fl import __version__
from absa_fl.data.example import SPLITS, Split
from absa_fl.errors import AbsaError, first_line
from absa_fl.privacy import (
    MIN_PEERS,
    MIN_ROUND_EXAMPLES,
    MIN_WEIGHT,
    Epsilon,
    Mode,
    PeerCount,
    RoundExamples,
    Weight,
)

VERSION = 2  # Of the record's layout. From this version on, each record also names its release.
SAME_RELEASE = "Install the same release of absa-fl on the server and on every node"
_FIRST_RELEASE = "0.1.0"  # The only one that does not name itself.

HELLO = "query.hello"  # `Hello` -> `Introduction`
# Split mode.
ENCODE = "query.encode"  # `Codec` -> `ShardSummary`
# These four name a `split`, and carry `logits` for the rows `graded`, or ask for the rows `wanted`.
INPUTS = "query.inputs"  # wanted -> `Inputs`
TRAIN = "train"  # graded and wanted -> `loss`, `gradient` and `Inputs`
EVALUATE = "evaluate"  # graded -> `confusion` [data sets, 3, 3]
CALIBRATE = "evaluate.calibrate"  # graded and `temperatures` -> summed `losses` at each
# Secure mode, whose fields are in secure_protocol.py.
PREPARE = "query.prepare"  # `Blueprint` and the frozen memory -> `ShardSummary`
KEYS = "train.keys"  # `Terms` -> `PublicKeys`
SHARES = "train.shares"  # `Peers` -> `SharesOut`
MASKED = "train.masked"  # `SharesIn` and `weights` -> `masked`
UNMASK = "train.unmask"  # `Survivors` -> `Shares`
SCORE = "evaluate.score"  # `Scoring` and `weights` -> `confusion`
# Only for nodes on other machines.
MODEL = "query.model"  # `ModelOffer`, and the bytes of its `piece` -> `ModelNeed`
FAREWELL = "query.farewell"  # `Farewell` -> nothing

# All that a node answers, by the mode that its owner has chosen.
KINDS: dict[Mode, set[str]] = {
    "split": {HELLO, ENCODE, INPUTS, TRAIN, EVALUATE, CALIBRATE, MODEL, FAREWELL},
    "secure": {HELLO, PREPARE, KEYS, SHARES, MASKED, UNMASK, SCORE, MODEL, FAREWELL},
}

# The arrays that each kind of message may bring to a node. Those of `PREPARE` follow the model.
_ROWS = {"graded", "logits", "wanted"}
ARRAYS: dict[str, set[str]] = {
    **dict.fromkeys((INPUTS, TRAIN, EVALUATE), _ROWS),
    CALIBRATE: _ROWS | {"temperatures"},
    MASKED: {"weights"},
    SCORE: {"weights"},
    MODEL: {"content"},
}

# Errors' codes, beyond Flower's own.
NOT_ENCODED = 100  # The node has restarted since `ENCODE` or `PREPARE`.
OUT_OF_STEP = 101  # It has no part in the secure sum that is under way.
NOT_FINITE = 102  # Its training has diverged.

MAX_BYTES = 128 * 2**20  # In one message.
MAX_EXAMPLES = 20_000_000  # In one split of one data set.

Arrays = dict[str, NDArray[Any]]
Parsed = TypeVar("Parsed")

Count = Annotated[int, Field(ge=0, le=MAX_EXAMPLES)]
Label = Annotated[str, Field(min_length=1, max_length=255)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Counts = Annotated[dict[Split, Count], Field(min_length=len(SPLITS))]
# At most one folder deep, and of no type that holds code.
ModelFile = Annotated[
    str, Field(pattern=r"^(encoder/)?\w[\w.-]{0,99}\.(json|safetensors|txt|model|codes|jinja)$")
]


class ProtocolError(AbsaError):
    """What the other side sent, worded to follow "... sent". It quotes nothing from a file."""


class OtherRelease(ProtocolError):
    """The other side runs another release of absa-fl."""


class OutOfStep(Exception):
    """A stage of the secure sum came twice, or without the one before it."""


class Strict(BaseModel):
    """A message's fields. An unknown one is refused, since it may be a setting that matters."""

    model_config = ConfigDict(extra="forbid")


class Hello(Strict):
    name: Label | None = None  # Under which the node's key was invited.


class AboutRows(Strict):
    split: Split


class Introduction(Strict):
    name: Label
    federation_size: int | None  # Only a simulated node knows it.
    source: Label
    datasets: dict[Label, Counts] = Field(min_length=1)  # In the order of `confusion`.
    # Rows of each data set's files, by reason. None if labels are private, as reasons name labels.
    skipped: dict[Label, Annotated[dict[Label, Annotated[int, Field(ge=0)]], Field(max_length=32)]]
    opposed: Count  # Examples that only their aspect's place tells apart. 0 if labels are private.
    mode: Mode = "split"
    redacts: bool = False
    label_epsilon: Epsilon | None = None
    min_peers: PeerCount = MIN_PEERS
    min_weight: Weight = MIN_WEIGHT
    min_round_examples: RoundExamples = MIN_ROUND_EXAMPLES

    def count(self, split: Split) -> int:
        return sum(counts[split] for counts in self.datasets.values())


class Coverage(Strict):
    words: int = Field(ge=0, lt=2**48)  # Content words in the training examples,
    known_words: int = Field(ge=0, lt=2**48)  # those in the topic vocabulary,
    known_examples: Count  # and the examples that have one.
    unknown_share: float = Field(ge=0, le=1)  # Of its training tokens, those the tokenizer lacks.


class ShardSummary(Strict):
    fingerprint: Digest  # Of the shard, so that a resumed run notices other data.
    examples: Counts
    coverage: Coverage | None  # Not in secure mode, where a chosen vocabulary would count any word.


class Piece(Strict):
    file: ModelFile
    offset: int = Field(ge=0)


class ModelOffer(Strict):
    # Each file's size and SHA-256.
    files: dict[ModelFile, tuple[Annotated[int, Field(ge=0)], Digest]] = Field(max_length=64)
    piece: Piece | None = None


class ModelNeed(Strict):
    piece: Piece | None  # None once the node has all of the model, or if it wants none.


class Farewell(Strict):
    finished: bool  # Otherwise the node is left out.
    text: str = Field(max_length=2000)


def to_record(fields: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> ConfigRecord:
    block = safetensors.numpy.save({key: np.ascontiguousarray(arrays[key]) for key in arrays})
    header: dict[str, int | str] = {"version": VERSION, "release": __version__}
    return ConfigRecord({**header, "fields": json.dumps(fields), "arrays": block})


def release_mismatch(theirs: object, receiver: str) -> str | None:
    """Name both releases, if the other side's is not ours."""
    if theirs == __version__:
        return None
    name = first_line(str(theirs or _FIRST_RELEASE), 40)
    return f"absa-fl {name}, and {receiver} runs absa-fl {__version__}"


def from_record(record: Mapping[str, Any]) -> tuple[dict[str, Any], Arrays]:
    if record and (mismatch := release_mismatch(record.get("release"), "its receiver")):
        raise OtherRelease(f"a message from {mismatch}. {SAME_RELEASE}")
    if record.get("version") != VERSION:
        raise ProtocolError(f"a message that is not in protocol {VERSION}. {SAME_RELEASE}")
    try:
        return dict(json.loads(record["fields"])), safetensors.numpy.load(record["arrays"])
    except Exception as error:  # json, numpy and safetensors share no base class.
        raise ProtocolError("a message that cannot be read") from error


def pack(
    fields: Mapping[str, Any] | None = None, arrays: Mapping[str, NDArray[Any]] | None = None
) -> RecordDict:
    return RecordDict({"absa-fl": to_record(fields or {}, arrays or {})})


def unpack(content: RecordDict) -> tuple[dict[str, Any], Arrays]:
    return from_record(content.config_records.get("absa-fl", {}))


def size(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.config_records.values())


def check_fits(size: int, what: str, remedy: str) -> None:
    """Refuse, before any node is asked, what would be too large for its message."""
    if size > MAX_BYTES - 2**20:  # That leaves room for the message's other fields.
        raise AbsaError(f"{what} would not fit a message of {MAX_BYTES // 2**20} MiB. {remedy}")


def parse(kind: type[Parsed], content: RecordDict) -> Parsed:
    """The message's fields, checked."""
    try:
        return TypeAdapter(kind).validate_python(unpack(content)[0])
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            raise unknown(fault["loc"][-1]) from None
        raise ProtocolError(f"`{fault['loc'][0]}` in a form not allowed") from None


def unknown(name: object) -> ProtocolError:
    return ProtocolError(
        f"`{first_line(str(name), 40)}`, which absa-fl {__version__} does not know"
    )


def checked(
    arrays: Arrays,
    name: str,
    dtype: DTypeLike,
    shape: tuple[int, ...] | None = None,
    low: float = -np.inf,
    high: float = np.inf,
) -> NDArray[Any]:
    """One of a message's arrays. Without `shape`, it is a vector of any length."""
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
