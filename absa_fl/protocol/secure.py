"""What secure mode's messages hold. docs/privacy.md shows their order."""

import math
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from absa_fl.arrays import Floats, Ints
from absa_fl.config.choices import (
    MAX_PROXIMAL_MU,
    MAX_RANK,
    MAX_SECURE_NODES,
    Pooling,
    Precision,
    Revision,
)
from absa_fl.config.settings import OptimizerSettings
from absa_fl.data.hold_out import HoldOut
from absa_fl.features.encoding import Featurizer
from absa_fl.privacy.options import RoundExamples
from absa_fl.protocol.messages import Digest, Strict

MAX_LOSS = 64  # A mean loss travels in the secure sum as a share of this.
HUB_NAME = r"^\w[\w.-]{0,95}(/\w[\w.-]{0,95})?$"

_Share = Annotated[float, Field(ge=0, le=1)]
NodeId = Annotated[int, Field(ge=0, lt=2**64)]
Blob = Annotated[bytes, Field(min_length=1, max_length=4096)]
NodeIds = Annotated[list[NodeId], Field(max_length=MAX_SECURE_NODES)]
Blobs = Annotated[list[Blob], Field(max_length=MAX_SECURE_NODES)]


class SecureFields(Strict):
    """The fields of a message in secure mode. Bytes travel as base64."""

    model_config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", allow_inf_nan=False, frozen=True
    )


class ModelSpec(SecureFields):
    """The model that each node builds, and how to train it. The memory's frozen weights go with
    it, and the encoder's do not."""

    featurizer: Featurizer
    hold_out: HoldOut = "by-text"
    find_aspects: bool = False
    encoder: Annotated[str, Field(pattern=HUB_NAME)] | None  # None if the server has a folder.
    encoder_revision: Revision | None
    encoder_hash: Digest
    pooling: Pooling
    rank: int = Field(ge=1, le=MAX_RANK)
    shapes: dict[str, list[int]]  # Of the shared weights, in the order of their vector.
    precision: Literal["auto", Precision]
    dropout: float = Field(ge=0, lt=1)
    learning_rate: float = Field(gt=0)
    warmup: float = Field(ge=0, le=1)
    weight_decay: float = Field(ge=0)
    clip_norm: float = Field(gt=0)
    proximal_mu: float = Field(default=0, ge=0, le=MAX_PROXIMAL_MU)

    @property
    def optimizer(self) -> OptimizerSettings:
        return OptimizerSettings(**self.model_dump(include={*OptimizerSettings.model_fields}))


class Round(SecureFields):
    """Some steps of one epoch. A node contributes `weight` x its update / `bound`, and `weight`
    squared x its mean loss."""

    first_step: int = Field(ge=0)
    steps: int = Field(ge=1, le=10_000)
    steps_per_epoch: int = Field(ge=1, lt=2**32)
    total_steps: int = Field(ge=1, lt=2**48)
    bound: float = Field(gt=0)
    # These three are each node's own.
    weight: float = Field(default=1, gt=0, le=1)
    share: float = Field(default=0, ge=0, le=1)  # Of the examples of the nodes in the sum.
    min_examples: RoundExamples = 1

    @model_validator(mode="after")
    def _within_one_epoch(self) -> Self:
        room = self.steps_per_epoch - self.first_step % self.steps_per_epoch
        if self.steps > min(room, self.total_steps - self.first_step):
            raise ValueError("The round runs past the end of its epoch.")
        return self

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


def update_bound(steps: int, optimizer: OptimizerSettings, weights: Floats) -> float:
    """Bound any weight's change in so many steps. Scaled by this, an update is never clipped.

    Without momentum, AdamW's step t moves a weight by at most sqrt(t) times its rate, whatever the
    gradients. Rounding to the weight's precision can double that.
    """
    decay = optimizer.weight_decay * float(np.abs(weights).max())
    return 2 * optimizer.learning_rate * steps * (math.sqrt(steps) + decay)


class CalibrationRound(SecureFields):
    """A node contributes `weight` x its mean dev loss at each temperature."""

    weight: float = Field(default=1, gt=0, le=1)


Job = Round | CalibrationRound  # What a node computes for one secure sum.


class Scoring(SecureFields):
    split: Literal["dev", "test"]


class Comparing(SecureFields):
    """The least confidence of a found aspect, for the baseline and for the model."""

    thresholds: tuple[_Share, _Share]


# SecAgg+'s four requests and their replies, with Flower's names for the fields.


class SecAggSetup(SecureFields):
    sample_num: int = Field(ge=1, le=MAX_SECURE_NODES)  # Nodes in the sum,
    share_num: int = Field(ge=1, le=MAX_SECURE_NODES)  # those that hold a share of a node's keys,
    threshold: int = Field(ge=1)  # and the shares that restore one.
    masks: Digest  # The `signature` of the server's generator.


class PublicKeys(SecureFields):
    pk1: Blob
    pk2: Blob


class Peers(SecureFields):
    keys: dict[NodeId, tuple[Blob, Blob]] = Field(max_length=MAX_SECURE_NODES)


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
