"""What secure mode's messages hold. docs/method.md shows their order."""

import math
from itertools import pairwise
from statistics import fmean
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from absa_fl.config.architecture import Architecture
from absa_fl.config.manifest import Lineage, Manifest
from absa_fl.config.settings import (
    MAX_PROXIMAL_MU,
    MAX_RANK,
    MAX_SECURE_NODES,
    UNROUNDED,
    OptimizerSettings,
    Pooling,
    Precision,
    Revision,
    UpdateBits,
)
from absa_fl.core.arrays import Floats, Ints
from absa_fl.federation.messages import Digest, FileInfo, MessageFields, ModelFile
from absa_fl.privacy.options import PrivateSteps, RoundExamples, SamplingRate
from absa_fl.tasks.encoding import Featurizer

MAX_LOSS = 64  # A mean loss travels in the secure sum as a share of this.
COUNT_SHARE, GRADIENT_RANGE = 0.1, 4096  # See `PrivateStep`.
HUB_NAME = r"^\w[\w.-]{0,95}(/\w[\w.-]{0,95})?$"

_Share = Annotated[float, Field(ge=0, le=1)]
NodeId = Annotated[int, Field(ge=0, lt=2**64)]
Blob = Annotated[bytes, Field(min_length=1, max_length=4096)]
NodeIds = Annotated[list[NodeId], Field(max_length=MAX_SECURE_NODES)]
Blobs = Annotated[list[Blob], Field(max_length=MAX_SECURE_NODES)]


class SecureFields(MessageFields):
    """The fields of a message in secure mode. Bytes travel as base64."""

    model_config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", allow_inf_nan=False, frozen=True
    )


class PrivatePlan(SecureFields):
    """The steps of a whole private run. Each node chooses its own noise for them."""

    steps: PrivateSteps
    sampling_rate: SamplingRate
    max_steps: PrivateSteps | None = None  # A shortened run ends after so many.


class StartWeights(SecureFields):
    """The encoder that a run starts from. See encoder_files.py."""

    architecture: Architecture | None  # None if a node has to bring this kind of encoder itself.
    bits: Literal[16, 32]
    files: dict[ModelFile, FileInfo] = Field(max_length=64)


class ModelSpec(SecureFields):
    """The model that each node builds, and how to train it.

    The weights above the encoder go with it. A node asks for those `start_weights` that it lacks.
    """

    featurizer: Featurizer
    find_aspects: bool = False
    encoder: Annotated[str, Field(pattern=HUB_NAME)] | None  # None if the server has a folder.
    encoder_revision: Revision | None
    start_weights: StartWeights
    pooling: Pooling
    rank: int = Field(ge=1, le=MAX_RANK)
    frozen_layers: int = Field(ge=0)  # The encoder's lowest, which get no adapters.
    frozen_a: bool  # Whether each adapter's A is the fixed projection.
    shapes: dict[str, list[int]]  # Of the shared weights, in the order of their vector.
    precision: Literal["auto", Precision]
    dropout: float = Field(ge=0, lt=1)
    learning_rate: float = Field(gt=0)
    warmup: float = Field(ge=0, le=1)
    weight_decay: float = Field(ge=0)
    clip_norm: float = Field(gt=0)
    proximal_mu: float = Field(default=0, ge=0, le=MAX_PROXIMAL_MU)
    update_bits: UpdateBits = 32
    private: PrivatePlan | None = None  # With this, `shapes` are those of a `Subspace`.
    start: Lineage | None = None  # Of the trained model that the run starts from, if it has one.

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def rounds_updates(self) -> bool:
        return self.update_bits != UNROUNDED

    @property
    def change_bits(self) -> int:
        """The bits of a weight's change on its way down. Few do, as the server carries the rest."""
        return self.update_bits // 3

    @property
    def dtype(self) -> type[np.float32 | np.float64]:
        """The type in which the weights travel."""
        return np.float64 if self.precision == "fp64" else np.float32

    @property
    def optimizer(self) -> OptimizerSettings:
        return OptimizerSettings(**self.model_dump(include={*OptimizerSettings.model_fields}))


class _Job(SecureFields):
    """What a node computes for one secure sum."""

    weight: float = Field(default=1, gt=0, le=1)  # Each node has its own.
    sum_bits: Annotated[int, Field(ge=2, le=24)] | None = None  # See vectors.py.


class Round(_Job):
    """Some steps of one epoch.

    A node contributes `weight` x its update / `bound`, which is rounded to the spec's
    `update_bits`, and `weight` squared x its mean loss.
    """

    first_step: int = Field(ge=0)
    steps: int = Field(ge=1, le=10_000)
    steps_per_epoch: int = Field(ge=1, lt=2**32)
    total_steps: int = Field(ge=1, lt=2**48)
    bound: float = Field(gt=0)
    # These three are each node's own.
    dither: int = Field(default=0, ge=0, lt=2**63)  # See secagg_masks.py.
    share: float = Field(default=0, ge=0, le=1)  # Of the examples of the nodes in the sum.
    min_examples: RoundExamples = 1

    @model_validator(mode="after")
    def _within_one_epoch(self) -> Self:
        room = self.steps_per_epoch - self.first_step % self.steps_per_epoch
        if self.steps > min(room, self.total_steps - self.first_step):
            raise ValueError("The round runs past the end of its epoch.")
        return self

    @property
    def step_numbers(self) -> range:
        return range(self.first_step, self.first_step + self.steps)

    @property
    def epoch(self) -> int:
        return self.first_step // self.steps_per_epoch

    def cuts(self, examples: int) -> Ints:
        """Return where the round's batches begin and end.

        Step i takes the places from `cuts[i]` to `cuts[i + 1]` of a node's shuffled examples.

        A node that has them takes at least `min_examples` in a round, or the sum would be of fewer
        than it seems. Places past its last example begin again at its first.
        """
        steps = self.first_step % self.steps_per_epoch + np.arange(self.steps + 1)
        cuts = steps * examples // self.steps_per_epoch
        cuts[-1] = max(cuts[-1], cuts[0] + min(self.min_examples, examples))
        return cuts

    def batches(self, examples: int, seed: int) -> list[Ints]:
        """Return the rows that each step trains on, for a node with so many `examples`."""
        order = np.random.default_rng([seed, self.epoch]).permutation(examples)
        return [order[np.arange(*cut) % examples] for cut in pairwise(self.cuts(examples))]


def update_bound(spec: ModelSpec, steps: range, total_steps: int, weights: Floats) -> float:
    """Return the largest change of a weight that a round of these `steps` can carry.

    Without momentum, AdamW's step t moves a weight by at most sqrt(t) times its rate, whatever the
    gradients. Rounding to the weight's precision can double that. So an update that is not rounded
    is never clipped. With few bits, the bound is only a few times a usual change, which is about
    that of a random walk.
    """
    optimizer, count = spec.optimizer, len(steps)
    if spec.rounds_updates:
        rate = fmean(optimizer.rate_at(step, total_steps) for step in steps)
        return spec.update_bits / 2 * rate * math.sqrt(count)
    decay = optimizer.weight_decay * float(np.abs(weights).max())
    return 2 * optimizer.learning_rate * count * (math.sqrt(count) + decay)


class CalibrationRound(_Job):
    """A node contributes `weight` x its mean dev loss at each temperature."""


class ScoringRound(_Job):
    """A node contributes the task's statistics of a whole split, in levels of the sum's grid.

    `threshold` is the run's, at which the node shows its owner their own scores.
    """

    split: Literal["dev", "test"]
    threshold: _Share | None = None


class PrivateStep(_Job):
    """A node contributes `weight` / `GRADIENT_RANGE` x the sum of its sample's parts and its noise.

    A person's part is their clipped gradient and then `COUNT_SHARE`, with a length of 1 in all. So
    the server learns roughly how many are in the sum, at next to no cost.
    """

    step: int = Field(ge=0)


Job = Round | CalibrationRound | ScoringRound | PrivateStep


class Budget(SecureFields):
    """What a node with an epsilon has spent, in all runs. No single text decides any of it."""

    epsilon: float = Field(ge=0)
    steps: int = Field(ge=0)
    steps_left: int = Field(ge=0)
    sampling_rate: SamplingRate
    noise_multiplier: float = Field(ge=0)


class ScoreRequest(SecureFields):
    """Asks a node that shares its scores for its own counts on a split."""

    split: Literal["dev", "test"]


class CompareRequest(SecureFields):
    """The least confidence of a found aspect, for the baseline and for the model."""

    thresholds: tuple[_Share, _Share]
    answered: bool = True  # Otherwise even a node that shares its scores gives only a receipt.


# The files that a node cannot write from what it holds. None of them names code or a place.
SmallFile = Literal["README.md", "topics.safetensors", "encoder/tokenizer_config.json"]


class FinishedModel(SecureFields):
    """What a node needs, beside the start and the shared weights, to write the model's folder."""

    manifest: Manifest  # The node puts in the checksums of its own files.
    start: Manifest | None  # It describes the weights at step 0, if they are a trained model.
    files: dict[SmallFile, bytes]


# SecAgg+'s four requests and their replies, with Flower's names for the fields.


class SecAggSetup(SecureFields):
    sample_num: int = Field(ge=1, le=MAX_SECURE_NODES)  # Nodes in the sum,
    share_num: int = Field(ge=1, le=MAX_SECURE_NODES)  # those that hold a share of a node's keys,
    threshold: int = Field(ge=1)  # and the shares that restore one.
    masks: Digest  # The `signature` of the server's generator.


class PublicKeys(SecureFields):
    pk1: Blob
    pk2: Blob
    signature: Blob | None = None  # See peers.py. A simulated node has none.


class Peers(SecureFields):
    keys: dict[NodeId, tuple[Blob, Blob]] = Field(max_length=MAX_SECURE_NODES)
    signatures: dict[NodeId, Blob] = Field(default={}, max_length=MAX_SECURE_NODES)


class SharesOut(SecureFields):
    dsts: NodeIds
    ctxts: Blobs


class SharesIn(SecureFields):
    srcs: NodeIds
    ctxts: Blobs
    job: Job


class Survivors(SecureFields):
    active_nids: NodeIds
    dead_nids: NodeIds


class Shares(SecureFields):
    nids: NodeIds
    shares: Blobs
