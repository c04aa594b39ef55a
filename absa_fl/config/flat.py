"""The settings as users give them, in flat keys, and the checks that span several keys."""

from dataclasses import fields
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field, model_validator

from absa_fl.config.settings import (
    MAX_PROXIMAL_MU,
    MAX_RANK,
    MAX_SECURE_NODES,
    DataSettings,
    FederationSettings,
    HardwareSettings,
    ModelSettings,
    OptimizerSettings,
    OutputSettings,
    OwnCode,
    ProtectionSettings,
    ScheduleSettings,
    Section,
    SecureSettings,
    Settings,
    SplitSettings,
    UpdateBits,
)
from absa_fl.core.validation import AnyCase, NoBoolean, Real, Whole, key_of
from absa_fl.data.document import HELD_OUT_SHARE
from absa_fl.data.options import ReadOptions, dataset_name
from absa_fl.data.pinned import SPAN_BENCHMARKS
from absa_fl.privacy.options import (
    MIN_PEERS,
    MIN_PRIVATE_PEERS,
    NO_NOISE_ON_SPANS,
    ModeName,
    PrivateSteps,
    SamplingRate,
    check_epsilon,
)

_SomeSection = TypeVar("_SomeSection", bound=Section)
_SECURE_KEYS = [
    field.name for field in fields(SecureSettings) if field.name not in ("rank", "frozen_layers")
]
_FEW_OWNERS = (
    "invite that many. Two will do in a federation made with --privacy private, or if the server "
    "and both owners give --epsilon. If the server may read all data, use --mode split on both "
    "sides"
)
_FEW_NODES = "set nodes, which can share a data set. With epsilon and no shared-noise, two will do"


# pydantic lists the fields of the last base class first, which is the order in settings.toml.
class FlatSettings(
    OutputSettings,
    HardwareSettings,
    OptimizerSettings,
    ScheduleSettings,
    ModelSettings,
    ProtectionSettings,
    DataSettings,
    FederationSettings,
):
    """Every key of the flags and of a TOML file. The rest of the code gets `nested()` settings."""

    preset: Annotated[str, AnyCase]
    seed: Whole = Field(default=0, ge=0, lt=2**32)
    mode: Annotated[ModeName, AnyCase] = "split"
    public_start: bool = Field(default=False, exclude=True)  # Another name for start-from "base".

    # The keys of `SplitSettings` and `SecureSettings`, which are unset in the other mode.
    window: Whole | None = Field(default=None, ge=1, le=10_000)
    compare_alone: bool = False
    frozen_layers: Whole | None = Field(default=0, ge=0, le=1000)
    train_word_tables: bool | None = None

    rank: Whole | None = Field(default=None, ge=0, le=MAX_RANK)
    frozen_a: bool | None = None
    round_steps: Whole | None = Field(default=None, ge=1, le=10_000)
    update_bits: Annotated[UpdateBits, NoBoolean] | None = None
    server_rate: Real | None = Field(default=None, gt=0, le=100)
    proximal_mu: Real | None = Field(default=None, ge=0, le=MAX_PROXIMAL_MU)
    aggregation: OwnCode | None = None
    private_steps: Annotated[PrivateSteps, NoBoolean] | None = None
    sampling_rate: Annotated[SamplingRate, NoBoolean] | None = None
    private_rate: Real | None = Field(default=None, gt=0, le=100)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Flatten `settings`, to store, send or report them."""
        values: dict[str, Any] = {"preset": settings.preset, "seed": settings.seed}
        for section in (settings.mode, *settings.sections().values()):
            values |= vars(section)
        return cls.model_construct(mode=settings.mode.name, **values)

    def nested(self) -> Settings:
        """Group the keys by concern, and keep only those of the chosen mode."""
        mode = SecureSettings if self.mode == "secure" else SplitSettings
        return Settings(
            preset=self.preset,
            seed=self.seed,
            mode=mode(**{field.name: getattr(self, field.name) for field in fields(mode)}),
            federation=self._section(FederationSettings),
            datasets=self._section(DataSettings),
            protection=self._section(ProtectionSettings),
            model=self._section(ModelSettings),
            schedule=self._section(ScheduleSettings),
            optimizer=self._section(OptimizerSettings),
            hardware=self._section(HardwareSettings),
            output=self._section(OutputSettings),
        )

    def _section(self, kind: type[_SomeSection]) -> _SomeSection:
        return kind.model_construct(**{name: getattr(self, name) for name in kind.model_fields})

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("resume and overwrite exclude each other; give one of them")
        for name in ("topics", "memory_class"):
            if getattr(self, name) and self.memory == "off":
                raise ValueError(
                    f"{key_of(name)} has no use while memory is off; drop one of the two"
                )
        if self.deployed:
            self._check_deployed()
        self._check_finding()
        self._check_data()
        if not self.resume:  # These need the stored settings, which have yet to be added.
            self._check_model()
            self._check_folds()
            self._check_epsilon()
        if self.mode == "secure":
            self._check_secure()
        elif unused := [name for name in _SECURE_KEYS if getattr(self, name) and not self.resume]:
            raise ValueError(f"{key_of(unused[0])} is for secure mode; drop it, or set that mode")
        return self

    def _check_model(self) -> None:
        if self.pooling == "sentence" and not self.aspect_segment:
            raise ValueError("sentence pooling needs the aspect's segment; add --aspect-segment")
        if self.precision == "int8" and not (self.rank and self.mode == "split"):
            raise ValueError("int8 is for split mode with adapters; drop precision, or give rank")
        if self.public_start or (self.from_base == "yes" and self.start_from):
            raise ValueError("public-start and start-from exclude each other; give one of them")

    def _check_finding(self) -> None:
        if self.find_aspects and self.label_epsilon:
            raise ValueError(NO_NOISE_ON_SPANS.rstrip("."))
        if self.find_aspects and self.benchmark not in (None, *SPAN_BENCHMARKS):
            raise ValueError(f"find-aspects has the benchmarks {' and '.join(SPAN_BENCHMARKS)}")
        if self.find_aspects and self.pooling != "aspect":
            raise ValueError("find-aspects needs aspect pooling; drop pooling")

    def _check_deployed(self) -> None:
        if self.data or self.options_for("") != ReadOptions():
            raise ValueError(
                "data, columns, labels, encoding, sheet, incomplete-marks, unmarked and "
                "hidden-rows are each node's own; give them to `absa-fl node`"
            )
        if self.benchmark or self.dev_share != HELD_OUT_SHARE:
            raise ValueError("benchmark and dev-share are for simulations; a node has its own data")
        if self.partition:
            raise ValueError("partition is for simulations; a node has its own data")
        if self.hold_out != "by-text":
            raise ValueError("hold-out is for simulations; a node divides its file by text")
        if self.folds:
            raise ValueError("folds is for simulations; an owner can run `absa-fl adapt --folds`")
        if any(
            getattr(self, name) for name in ProtectionSettings.model_fields.keys() - {"epsilon"}
        ):
            raise ValueError(
                "epsilon's options, redact, redact-terms and label-epsilon are each node's own; "
                "give them to `absa-fl node`"
            )

    def _check_data(self) -> None:
        if self.data and self.benchmark:
            raise ValueError("data and benchmark exclude each other; give one of them")
        if self.base_data and (self.data or self.benchmark or self.deployed):
            raise ValueError("base-data is for `absa-fl base`, which has no other data; drop it")
        if self.base_data and not self.find_aspects:
            raise ValueError("a base finds aspects; drop find-aspects or base-data")
        if not (self.data or self.resume) and self.options_for("") != ReadOptions():
            raise ValueError(
                "columns, labels, encoding, sheet, incomplete-marks, unmarked and hidden-rows are "
                "for your own files; add data"
            )
        names = [dataset_name(path) for path in self.data]
        if unknown := [name for name in self.reading if name not in names]:
            raise ValueError(
                f"reading.{unknown[0]}: the data sets are {', '.join(names) or 'none'}"
            )

    def _check_folds(self) -> None:
        if self.fold and self.fold > (self.folds or 0):
            raise ValueError("fold counts from 1 to folds; raise folds")
        if self.folds and not self.data:
            raise ValueError("folds is for your own files; add data")
        if self.folds and self.start_from and not self.fold:
            raise ValueError(
                "folds would score the earlier model on rows that it may have learnt; drop it, or "
                "use `absa-fl adapt --folds` with a model that never saw the file"
            )

    def _check_epsilon(self) -> None:
        check_epsilon(self.mode, vars(self))
        if self.epsilon and self.folds:
            raise ValueError("each of the folds would spend epsilon again; drop folds")
        by_person = {"person" in self.options_for(dataset_name(path)).columns for path in self.data}
        if self.epsilon and len(by_person) > 1:
            raise ValueError(
                "epsilon is for texts or for persons; name the person in all data sets"
            )
        for name in ("proximal_mu", "aggregation"):
            if self.epsilon and getattr(self, name):
                raise ValueError(
                    f"{key_of(name)} is for rounds without epsilon; drop one of the two"
                )

    def _check_secure(self) -> None:
        peers = MIN_PRIVATE_PEERS if self.epsilon and not self.shared_noise else MIN_PEERS
        if not (peers < self.nodes <= MAX_SECURE_NODES or self.resume):
            raise ValueError(
                f"secure mode takes {peers + 1} to {MAX_SECURE_NODES} nodes, not {self.nodes}; "
                + (_FEW_OWNERS if self.deployed else _FEW_NODES)
            )
        if self.window:
            raise ValueError("window is for split mode; secure mode has round-steps")
        if self.rank == 0:
            raise ValueError("secure mode trains adapters; give a rank of 1 or more")
        unused = {"layer_decay": 1, "train_word_tables": False}
        for name, usual in unused.items():
            if getattr(self, name) not in (usual, None):
                raise ValueError(f"{key_of(name)} is for split mode; drop it")
        if self.compare_alone:
            raise ValueError(
                "compare-alone would show the server one node's update; drop it, and use "
                + ("`absa-fl node --adapt`" if self.deployed else "folds or `absa-fl adapt`")
            )
        if self.deployed and self.memory_class:
            raise ValueError("secure nodes run no code from elsewhere; drop memory-class")
