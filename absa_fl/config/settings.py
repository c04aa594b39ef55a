"""A run's settings, grouped by concern, so that each part of the code gets only its own.

    settings = resolve_settings({"preset": "quick", "mode": "secure"})
    settings.optimizer.learning_rate  # 0.0005
    settings.mode  # SecureSettings(rank=None, frozen_layers=None, frozen_a=True, ...)

Users give the same fields as flat keys, which flat.py checks and docs/reference.md explains.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from absa_fl.config.own_code import with_absolute_file
from absa_fl.config.presets import min_steps_alone
from absa_fl.core.files import check_nameable
from absa_fl.core.validation import AnyCase, NoBoolean, Real, Whole
from absa_fl.data.document import HELD_OUT_SHARE
from absa_fl.data.options import ReadOptions
from absa_fl.data.pinned import BENCHMARKS
from absa_fl.data.splits import HoldOut, checked_partition
from absa_fl.privacy.options import Delta, Epsilon, EpsilonRuns, ModeName, PrivacyEpsilon

# Stored files and messages share these types and limits with the settings.
Pooling = Literal["sentence", "aspect"]
Memory = Literal["pretrained", "random", "off"]
BaseData = Literal["corpus", "public"]  # The bundled corpus alone, or with the public sets.
Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["fp32", "bf16", "fp64"]
# int8 is for frozen weights alone, and so for split mode with adapters.
SplitPrecision = Literal[Precision, "int8"]
MaxLength = Annotated[int, Field(ge=8, le=8192)]  # The most tokens in an example.
UpdateBits = Literal[3, 4, 5, 6, 7, 8, 12, 16, 32]
Revision = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]  # A commit on the model hub.

MAX_SECURE_NODES = 100
MAX_RANK = 256
UNROUNDED = 32  # The `update-bits` at which updates and weights travel as they are.
MAX_PROXIMAL_MU = 1  # FedProx's paper goes no higher. Far above it, a node's data would not count.
MAX_FOLDS = 20


def _benchmark(name: str) -> str:
    if (known := name.strip().upper()) not in BENCHMARKS:
        raise ValueError(f"Input should be one of {', '.join(BENCHMARKS)}")
    return known


def _absolute_if_folder(encoder: str) -> str:
    folder = Path(encoder).expanduser()
    return str(check_nameable(folder.resolve())) if folder.is_dir() else encoder


def _absolute(path: Path) -> Path:
    return check_nameable(Path(os.path.abspath(path.expanduser())))  # noqa: PTH100


# Paths are absolute, because nodes and resumed runs may start in another folder.
_AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
_EncoderName = Annotated[
    str, Field(min_length=1), BeforeValidator(check_nameable), AfterValidator(_absolute_if_folder)
]
OwnCode = Annotated[str, AfterValidator(with_absolute_file), AfterValidator(check_nameable)]


class Section(BaseModel):
    """A group of settings. No two groups may have a field of the same name."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class FederationSettings(Section):
    """Where the nodes run, how many there are, and how long the server waits for them."""

    engine: Annotated[Literal["embedded", "ray", "deployed"], AnyCase] = "embedded"
    nodes: Whole = Field(ge=1, le=1000)
    min_nodes: Whole | None = Field(default=None, ge=1)
    node_timeout: Real = Field(default=60, gt=0, le=3600)
    wait: Real = Field(default=600, gt=0)

    @property
    def deployed(self) -> bool:
        return self.engine == "deployed"

    @property
    def command(self) -> str:
        """The command that starts such a run."""
        return "absa-fl server FOLDER" if self.deployed else "absa-fl simulate"


class DataSettings(Section, ReadOptions):
    """Which files simulated nodes hold, and how they read them."""

    data: tuple[_AbsolutePath, ...] = ()
    reading: dict[str, ReadOptions] = Field(default_factory=dict)  # By data set.
    benchmark: Annotated[str, AfterValidator(_benchmark)] | None = None
    base_data: BaseData | None = None  # With this, the run trains a base model.
    dev_share: Real = Field(default=HELD_OUT_SHARE, ge=0, le=0.5)
    hold_out: Annotated[HoldOut, AnyCase] = "by-text"
    partition: Annotated[str, AfterValidator(checked_partition)] | None = None
    folds: Whole | None = Field(default=None, ge=2, le=MAX_FOLDS)
    fold: Whole | None = Field(default=None, ge=1)  # The run is only this one of the `folds`.

    def options_for(self, dataset: str) -> ReadOptions:
        """Return the data set's own reading options, filled in from those for all data sets."""
        specific = vars(self.reading.get(dataset, ReadOptions()))
        return ReadOptions(**{key: value or getattr(self, key) for key, value in specific.items()})


class ProtectionSettings(Section):
    """What simulated nodes do to their examples first. An owner's node has its own options.

    A server has only `epsilon`, with which it refuses a node that has none, or a higher one.
    """

    redact: bool = False
    redact_terms: _AbsolutePath | None = None
    label_epsilon: Annotated[Epsilon, NoBoolean] | None = None
    epsilon: Annotated[PrivacyEpsilon, NoBoolean] | None = None
    delta: Annotated[Delta, NoBoolean] | None = None
    epsilon_runs: Annotated[EpsilonRuns, NoBoolean] | None = None
    unrelated_start: bool = False  # The user's word that the start has never learnt these texts.
    shared_noise: bool = False  # Whether each node adds only its share of the noise.


class ModelSettings(Section):
    """The architecture, and the weights that training starts from."""

    encoder: _EncoderName
    encoder_revision: Revision | None = None
    find_aspects: bool = False
    pooling: Annotated[Pooling, AnyCase]
    aspect_segment: bool = True  # Whether the encoder reads the aspect again, after the text.
    max_length: Whole = Field(default=128, ge=16, le=8192)
    memory: Annotated[Memory, AnyCase] = "pretrained"
    memory_class: OwnCode | None = None
    topics: _AbsolutePath | None = None
    start_from: _AbsolutePath | None = None  # An earlier model. `base` and `none` set the next.
    # "former" is a resumed run of release 0.2, whose checkpoint has that release's public start.
    from_base: Literal["yes", "no", "if-private", "former"] = "if-private"
    start_data: BaseData | None = None  # What that base learns from. None: all that is there.
    dropout: Real = Field(default=0.1, ge=0, lt=1)


class ScheduleSettings(Section):
    """How many steps a run takes, and how many examples are in each."""

    epochs: Whole = Field(ge=1, le=10_000)
    patience: Whole | None = Field(default=None, ge=1)
    min_steps: Whole = Field(default=120, ge=0, le=100_000)
    max_steps: Whole | None = Field(default=None, ge=1)
    batch_size: Whole = Field(ge=1, le=4096)


class OptimizerSettings(Section):
    """AdamW's settings."""

    learning_rate: Real = Field(gt=0)
    layer_decay: Real = Field(default=1.0, gt=0, le=1)
    warmup: Real = Field(default=0.06, ge=0, le=1)
    weight_decay: Real = Field(default=0.01, ge=0)
    clip_norm: Real = Field(default=1.0, gt=0)

    def rate_at(self, step: int, total_steps: int) -> float:
        """Return the learning rate of a step, counted from 0. No step is wasted on a rate of 0."""
        warmup = round(self.warmup * total_steps)
        if step < warmup:
            return self.learning_rate * ((step + 1) / warmup)
        return self.learning_rate * ((total_steps - step) / (total_steps - warmup))


class HardwareSettings(Section):
    """The device and the precision that train the model."""

    device: Annotated[Device, AnyCase] = "auto"
    precision: Annotated[Literal["auto", SplitPrecision], AnyCase] = "auto"
    precision_chosen_on: str | None = None  # The hardware on which `auto` chose the precision.


class OutputSettings(Section):
    """The run's folder, what happens to an earlier run in it, and where the run is tracked."""

    out: _AbsolutePath
    resume: bool = False
    overwrite: bool = False
    checkpoint_seconds: Real = Field(default=240, ge=0, le=240)
    track: Annotated[Literal["off", "tensorboard", "mlflow"], AnyCase] = "off"


@dataclass(frozen=True)
class SplitSettings:
    """The settings that only split mode has."""

    name: ClassVar[ModeName] = "split"
    window: int | None
    compare_alone: bool
    rank: int | None  # With None or 0, the encoder's own weights are trained.
    frozen_layers: int
    train_word_tables: bool | None  # With None, only on public data.


@dataclass(frozen=True)
class SecureSettings:
    """The settings that only secure mode has."""

    name: ClassVar[ModeName] = "secure"
    rank: int | None  # It is None until the nodes' sizes are known,
    frozen_layers: int | None  # and this until the encoder's depth is.
    frozen_a: bool
    round_steps: int
    update_bits: UpdateBits
    server_rate: float
    proximal_mu: float | None
    aggregation: str | None
    # These three take the place of the schedule and the optimiser if any node has an epsilon.
    private_steps: int
    sampling_rate: float
    private_rate: float


@dataclass(frozen=True)
class Settings:
    """All settings of one run. `resolve_settings` makes them from what the user gave."""

    preset: str
    seed: int
    mode: SplitSettings | SecureSettings
    federation: FederationSettings
    datasets: DataSettings
    protection: ProtectionSettings
    model: ModelSettings
    schedule: ScheduleSettings
    optimizer: OptimizerSettings
    hardware: HardwareSettings
    output: OutputSettings

    @property
    def public_start(self) -> bool:
        """Whether the run begins with weights that have learnt from outside labels."""
        return self.model.from_base in ("yes", "former")

    @property
    def needs_topic_corpus(self) -> bool:
        """Whether `--download` fetches it. The papers' task always gets it, for its next run."""
        return self.model.memory != "off" or not self.model.find_aspects

    def if_private(self) -> Self:
        """Return the settings for the case that a node has an epsilon."""
        undecided = self.model.from_base == "if-private" and not self.model.start_from
        return self.updated(from_base="yes") if undecided else self

    @property
    def trains_word_tables(self) -> bool:
        """Whether the tables with a row for each word are trained, which shows the data's words."""
        if isinstance(self.mode, SecureSettings):
            return False
        own_data = bool(self.datasets.data) or self.federation.deployed
        return not own_data if self.mode.train_word_tables is None else self.mode.train_word_tables

    def sections(self) -> dict[str, Section]:
        """Return the groups of settings that both modes have, by their attribute's name."""
        return {name: part for name, part in vars(self).items() if isinstance(part, Section)}

    def in_folds(self, folds: int | None) -> list[Self]:
        """Return the settings of each run of a cross-validation, or without `folds`, these."""
        if not folds:
            return [self]
        return [self.updated(folds=folds, fold=fold) for fold in range(1, folds + 1)]

    def for_training_alone(self) -> Self:
        """Give a small site by itself enough steps, unless the user has named the epochs."""
        if not (min_steps := self.schedule.min_steps):
            return self
        return self.updated(min_steps=max(min_steps, min_steps_alone(self.model.find_aspects)))

    def updated(self, **changes: object) -> Self:
        """Return a copy with other values in its sections, as in `updated(precision="fp32")`."""
        sections: dict[str, Any] = self.sections()
        for key, value in changes.items():
            (name,) = (name for name, section in sections.items() if key in vars(section))
            sections[name] = sections[name].model_copy(update={key: value})
        return replace(self, **sections)
