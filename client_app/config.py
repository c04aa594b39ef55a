"""What a node's owner has set: in Flower's node config, or for a simulated node in the run's."""

import difflib
from pathlib import Path
from typing import Annotated, Literal, Self

from flwr.app import Context, UserConfig
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from absa_fl.config.settings import AnyCase, by_field, from_run_config
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.errors import AbsaError
from absa_fl.privacy.options import (
    LOWEST_WEIGHT,
    MIN_PEERS,
    MIN_ROUND_EXAMPLES,
    MIN_WEIGHT,
    DataRules,
    Epsilon,
    Mode,
    PeerCount,
    RoundExamples,
    Weight,
)

OwnPath = Annotated[Path, AfterValidator(Path.expanduser)]

AUDITED_EXAMPLES = "audited-examples"  # The most that the node uses of a split.
_SECURE_ONLY = {"min_peers", "min_weight", "min_round_examples", "encoder", "device"}
_FLOWERS_KEYS = {"partition_id", "num_partitions"}


def is_simulated(config: UserConfig) -> bool:
    return "partition-id" in config and "data" not in config


def is_audited(config: UserConfig) -> bool:
    """A simulated node of `absa-fl audit`. It sends no more than an owner's node would."""
    return is_simulated(config) and AUDITED_EXAMPLES in config


class NodeOptions(BaseModel):
    """Those that a simulated node has too."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    mode: Annotated[Mode, AnyCase]
    redact: bool = False
    redact_terms: OwnPath | None = None
    label_epsilon: Epsilon | None = None
    data_rules: DataRules | None = None
    min_peers: PeerCount = MIN_PEERS
    min_weight: Weight = MIN_WEIGHT
    min_round_examples: RoundExamples = MIN_ROUND_EXAMPLES
    encoder: str | None = None
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], AnyCase] = "auto"

    @property
    def redacts(self) -> bool:
        return self.redact or self.redact_terms is not None

    @property
    def has_private_labels(self) -> bool:
        return self.mode == "secure" or self.label_epsilon is not None


class NodeConfig(NodeOptions):
    """An unknown key is refused, since it may be a protection with a slip in its name."""

    data: OwnPath
    options: ReadOptions
    out: Annotated[OwnPath, AfterValidator(Path.absolute)] | None = None  # For the finished model.
    secret: OwnPath | None = None

    @model_validator(mode="after")
    def _fits_the_mode(self) -> Self:
        given = self.model_fields_set & _SECURE_ONLY
        if given and self.mode != "secure":
            raise ValueError(f"{min(given).replace('_', '-')} is for secure mode; drop it")
        return self

    @classmethod
    def read(cls, config: UserConfig) -> Self:
        given = {key: value for key, value in by_field(config).items() if key not in _FLOWERS_KEYS}
        if not given.keys() >= {"data", "mode"}:
            raise AbsaError(
                'The node config needs data="PATH", and mode="split" or "secure" as your consent.'
            )
        options = read_options(**{name: given.pop(name, None) for name in ReadOptions.model_fields})
        try:
            return cls.model_validate(given | {"options": options})
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                name = "".join(map(str, fault["loc"]))
                if fault["type"] == "extra_forbidden":
                    (close,) = difflib.get_close_matches(name, cls.model_fields, 1, 0)
                    cause = f"no such setting; the nearest is {close}".replace("_", "-")
                else:
                    cause = f"{fault['msg']}, not {fault['input']!r}" if name else fault["msg"]
                cause = cause.removeprefix("Value error, ")
                faults.append(f"{name.replace('_', '-')}: {cause}" if name else cause)
            raise AbsaError(f"Correct the node's settings. {'. '.join(faults)}.") from None


def choices_of(context: Context) -> NodeOptions:
    """Only a simulated node may take any from the run config, which comes from the server."""
    if not is_simulated(context.node_config):
        return NodeConfig.read(context.node_config)
    given = from_run_config(context.run_config).model_dump(include={*NodeOptions.model_fields})
    return NodeOptions(**given, min_weight=LOWEST_WEIGHT, min_round_examples=1)  # It hides nothing.
