"""What a node's owner has set, in the flags of `absa-fl node` or in Flower's node config."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from flwr.app import UserConfig
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from absa_fl.config.settings import Device
from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import AnyCase, by_field, describe_faults, key_of, settings_error
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.privacy.options import (
    MIN_PEERS,
    MIN_PRIVATE_PEERS,
    MIN_ROUND_EXAMPLES,
    MIN_WEIGHT,
    USUAL_DELTA,
    Delta,
    Epsilon,
    EpsilonRuns,
    ModeName,
    PeerCount,
    PrivacyEpsilon,
    PrivacyLimit,
    PrivacyUnit,
    RoundExamples,
    Weight,
    check_epsilon,
)

OwnPath = Annotated[Path, AfterValidator(Path.expanduser)]

_SECURE_ONLY = {
    *("min_peers", "min_weight", "min_round_examples", "peer_key", "share_scores", "any_adapters"),
    *("encoder", "device"),
}
_FLOWERS_KEYS = {"partition_id", "num_partitions"}


def _paths(value: object) -> object:
    """Flower's node config has no lists, so paths are joined as in PATH."""
    return value.split(os.pathsep) if isinstance(value, str) else value


class NodeOptions(BaseModel):
    """A node's mode and protections. A simulated node has these too."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    mode: Annotated[ModeName, AnyCase] = "secure"
    redact: bool = False
    redact_terms: OwnPath | None = None
    label_epsilon: Epsilon | None = None
    epsilon: PrivacyEpsilon | None = None
    delta: Delta | None = None
    epsilon_runs: EpsilonRuns | None = None
    unrelated_start: bool = False
    shared_noise: bool = False
    share_scores: bool = False
    any_adapters: bool = False
    min_peers: Annotated[PeerCount, Field(ge=MIN_PEERS)] = MIN_PEERS
    min_weight: Weight = MIN_WEIGHT
    min_round_examples: RoundExamples = MIN_ROUND_EXAMPLES
    encoder: str | None = None
    device: Annotated[Device, AnyCase] = "auto"

    def model_post_init(self, context: object) -> None:
        """Let a node whose own noise protects it train with a single partner."""
        if self.epsilon and not self.shared_noise and "min_peers" not in self.model_fields_set:
            vars(self)["min_peers"] = MIN_PRIVATE_PEERS

    @property
    def redacts(self) -> bool:
        return self.redact or self.redact_terms is not None

    @property
    def has_private_labels(self) -> bool:
        return self.mode == "secure" or self.label_epsilon is not None

    def limit_for(self, readings: Iterable[ReadOptions]) -> PrivacyLimit | None:
        """Return the owner's limit. It is for persons if each of the files' `readings` has them."""
        if not self.epsilon:
            return None
        by_person = all("person" in reading.columns for reading in readings)
        unit: PrivacyUnit = "person" if by_person else "text"
        return PrivacyLimit(
            epsilon=self.epsilon,
            delta=self.delta or USUAL_DELTA,
            unit=unit,
            shared_noise=self.shared_noise,
        )


class NodeConfig(NodeOptions):
    """An owner's settings. An unknown key is refused, since it may be a mistyped protection."""

    data: OwnPath
    options: ReadOptions
    out: Annotated[OwnPath, AfterValidator(Path.absolute)] | None = None  # For the finished model.
    secret: OwnPath | None = None
    ledger: OwnPath | None = None
    lift_epsilon: bool = False
    invited_epsilon: bool = False  # Whether `epsilon` is the federation's, and not the owner's.
    record: OwnPath | None = None
    key: OwnPath | None = None  # With which it signs its keys for each sum.
    peer_key: Annotated[tuple[OwnPath, ...], BeforeValidator(_paths)] = ()

    @model_validator(mode="after")
    def _fits_the_mode(self) -> Self:
        secure_only = self.model_fields_set & _SECURE_ONLY
        if secure_only and self.mode != "secure":
            raise ValueError(f"{key_of(min(secure_only))} is for secure mode; drop it")
        check_epsilon(self.mode, vars(self))
        if self.epsilon and self.lift_epsilon:
            raise ValueError("epsilon and lift-epsilon exclude each other; give one of them")
        if self.epsilon and self.share_scores:
            raise ValueError("epsilon would not cover the scores; drop share-scores")
        if self.ledger and not (self.epsilon or self.lift_epsilon):
            raise ValueError("ledger has no use without epsilon; add epsilon")
        if self.peer_key and not self.key:
            raise ValueError("peer-key needs the node's own key; add key")
        return self

    @classmethod
    def read(cls, config: UserConfig) -> Self:
        """Check Flower's node config, and name all of its faults at once."""
        values = {key: value for key, value in by_field(config).items() if key not in _FLOWERS_KEYS}
        if "data" not in values:
            raise AbsaError('The node config needs data="PATH".')
        options = read_options(
            **{name: values.pop(name, None) for name in ReadOptions.model_fields}
        )
        try:
            return cls.model_validate(values | {"options": options})
        except ValidationError as error:
            faults = describe_faults(error, cls)
            raise settings_error("Correct the node's settings", faults) from None
