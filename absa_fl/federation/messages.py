"""The fields of the messages that both modes use. kinds.py says which message has which."""

import hashlib
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from absa_fl.data.categories import MOST_CATEGORIES, Categories
from absa_fl.data.document import SPLITS, Split
from absa_fl.data.provenance import TrainingFile, TrainingMarks, TrainingTexts
from absa_fl.privacy.options import (
    MIN_PEERS,
    MIN_ROUND_EXAMPLES,
    MIN_WEIGHT,
    Epsilon,
    ModeName,
    PeerCount,
    PrivacyLimit,
    RoundExamples,
    Weight,
)
from absa_fl.tasks.encoding import Featurizer

MAX_EXAMPLES = 20_000_000  # In one split of one data set.

Count = Annotated[int, Field(ge=0, le=MAX_EXAMPLES)]
Label = Annotated[str, Field(min_length=1, max_length=255)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Counts = Annotated[dict[Split, Count], Field(min_length=len(SPLITS))]
# At most one folder deep, and of no type that holds code.
ModelFile = Annotated[
    str,
    Field(
        pattern=r"^(README\.md|graph/\w[\w.]{0,99}\.(json|onnx)|(encoder/)?\w[\w.-]{0,99}"
        r"\.(json|safetensors|txt|model|codes|jinja|weights))$"
    ),
]


class MessageFields(BaseModel):
    """A message's fields. An unknown one is refused, since it may be a setting that matters."""

    model_config = ConfigDict(extra="forbid")


class Marks(MessageFields):
    """What a node tells a server that has yet to choose the run's task."""

    # Whether its file marks spans or categories. With an epsilon, its layout may not show that.
    opinions: bool | None
    can_find: bool  # A node with label noise cannot.


class Hello(MessageFields):
    """Tells a node what the run is, and asks whether it is ready."""

    name: Label | None = None  # Under which the node's key was invited.
    find_aspects: bool = False
    # ISO 639 codes of what the encoder reads. Without any, it reads every language.
    languages: list[Annotated[str, Field(pattern="^[a-z]{2,3}$")]] = Field([], max_length=16)


@dataclass(frozen=True)
class Encode(Featurizer):
    """How a node in split mode is to encode its examples. A restarted one has had no `Hello`."""

    find_aspects: bool = False


class SplitRequest(MessageFields):
    split: Split


class NodeInfo(MessageFields):
    """What a node that is ready says about its data and its owner's choices."""

    name: Label
    federation_size: int | None  # Only a simulated node knows it.
    source: Label
    datasets: dict[Label, Counts] = Field(min_length=1)  # In the order of `confusion`.
    # Rows of each data set's files, by reason. Empty if labels are private, as reasons name them.
    skipped: dict[Label, Annotated[dict[Label, Annotated[int, Field(ge=0)]], Field(max_length=32)]]
    opposed: Count  # Examples that only their aspect's place tells apart. 0 if labels are private.
    texts: TrainingTexts | None = None
    marks: TrainingMarks | None = None  # It is None unless the run finds aspects.
    files: list[TrainingFile] = []  # Only a simulated node without an epsilon tells these.
    categories: Annotated[Categories, Field(max_length=MOST_CATEGORIES)] = ()  # The same.
    mode: ModeName = "split"
    redacts: bool = False
    label_epsilon: Epsilon | None = None
    # A node with this tells nothing about its data. Its counts are 0, and it has no `texts`.
    privacy: PrivacyLimit | None = None
    unrelated_start: bool = False  # Its owner's word that the start has not learnt its texts.
    shares_scores: bool = False  # In secure mode: whether it sends its own counts, unmasked.
    min_peers: PeerCount = MIN_PEERS
    min_weight: Weight = MIN_WEIGHT
    min_round_examples: RoundExamples = MIN_ROUND_EXAMPLES

    def count(self, split: Split) -> int:
        return sum(counts[split] for counts in self.datasets.values())

    def withholds(self, split: Split) -> bool:
        """Return whether the node tells neither the size of this split nor any score on it."""
        return self.privacy is not None and not self.count(split)

    def tells_scores(self, split: Split) -> bool:
        return (self.mode == "split" or self.shares_scores) and not self.withholds(split)


class Coverage(MessageFields):
    """How much of a node's text the topic vocabulary and the tokenizer know."""

    words: int = Field(ge=0, lt=2**48)  # Content words in the training examples,
    known_words: int = Field(ge=0, lt=2**48)  # those in the topic vocabulary,
    known_examples: Count  # and the examples that have one.
    unknown_share: float = Field(ge=0, le=1)  # What the tokenizer cannot read.


class ShardSummary(MessageFields):
    """What a node says once it has encoded its examples."""

    fingerprint: Digest  # Of the shard, so that a resumed run notices other data.
    examples: Counts
    coverage: Coverage | None  # Not in secure mode, where a chosen vocabulary would count any word.


class Chunk(MessageFields):
    """The place at which a part of a model's file begins."""

    file: ModelFile
    offset: int = Field(ge=0)


class FileInfo(NamedTuple):
    size: Annotated[int, Field(ge=0)]
    sha256: Digest

    @classmethod
    def of(cls, content: bytes) -> "FileInfo":
        return cls(len(content), hashlib.sha256(content).hexdigest())


class ModelOffer(MessageFields):
    """A model's files. If a chunk is named, its bytes come with the message."""

    files: dict[ModelFile, FileInfo] = Field(max_length=64)
    chunk: Chunk | None = None


class ModelNeed(MessageFields):
    """The part of a model that a node wants next."""

    chunk: Chunk | None  # None once the node has all of the model, or if it wants none.


class Shutdown(MessageFields):
    """The server's last message to a node."""

    finished: bool  # Otherwise the node is left out.
    text: str = Field(max_length=2000)
