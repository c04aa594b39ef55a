"""A run's settings, their checks, and the TOML file that stores them."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from absa_fl.config.manifest import ENCODER, Manifest, Memory, Pooling, model_folder
from absa_fl.config.memory_class import with_absolute_file
from absa_fl.config.presets import PRESETS, SECURE_ONLY, secure_defaults
from absa_fl.data.example import HELD_OUT_SHARE
from absa_fl.data.options import ReadOptions, dataset_name
from absa_fl.data.pinned import BENCHMARKS
from absa_fl.errors import AbsaError
from absa_fl.privacy.options import MIN_PEERS, DataRules, Epsilon, Mode
from absa_fl.storage.outputs import check_apart, check_nameable
from absa_fl.storage.text import decode_lines

FORMAT_VERSION = 2  # Version 1 lacks hidden-rows, data-rules and the keys of `_RECORDED`.
SETTINGS_FILE = "settings.toml"

MAX_SECURE_NODES = 100
MAX_RANK = 256

_NOT_STORED = {"out", "resume", "overwrite"}
# A run records each of these about the setting beside it. It lapses when that is given anew.
_RECORDED = {"encoder_revision": "encoder", "precision_chosen_on": "precision"}
_ALWAYS_STORED = (
    "preset mode engine nodes encoder pooling max_length memory epochs batch_size learning_rate "
    "dropout seed precision wait"
).split()
# These do not alter what is learnt, so a resumed run may change them.
_FREE_ON_RESUME = {
    "engine",
    "window",
    "device",
    "checkpoint_seconds",
    "compare_alone",
    "min_nodes",
    "node_timeout",
    "wait",
} | _NOT_STORED


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _benchmark(name: str) -> str:
    if (known := name.strip().upper()) not in BENCHMARKS:
        raise ValueError(f"Input should be one of {', '.join(BENCHMARKS)}")
    return known


def _absolute_if_folder(encoder: str) -> str:
    folder = Path(encoder).expanduser()
    return str(check_nameable(folder.resolve())) if folder.is_dir() else encoder


def _absolute(path: Path) -> Path:
    return check_nameable(Path(os.path.abspath(path.expanduser())))  # noqa: PTH100


Whole = Annotated[int, BeforeValidator(_no_boolean)]
Real = Annotated[float, BeforeValidator(_no_boolean)]
# Absolute, because nodes and resumed runs may start in another folder.
Place = Annotated[Path, AfterValidator(_absolute)]
Precision = Literal["fp32", "bf16", "fp64"]
Revision = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]  # A commit on the model hub.
_Nameable = BeforeValidator(check_nameable)
AnyCase = BeforeValidator(_word)


class Settings(ReadOptions):
    """docs/reference.md explains each field."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    preset: Annotated[str, AnyCase]
    mode: Annotated[Mode, AnyCase] = "split"
    engine: Annotated[Literal["embedded", "ray", "deployed"], AnyCase] = "embedded"
    nodes: Whole = Field(ge=1, le=1000)
    data: tuple[Place, ...] = ()
    reading: dict[str, ReadOptions] = Field(default_factory=dict)  # By data set.
    benchmark: Annotated[str, AfterValidator(_benchmark)] | None = None
    dev_share: Real = Field(default=HELD_OUT_SHARE, ge=0, le=0.5)
    compare_alone: bool = False
    redact: bool = False
    redact_terms: Place | None = None
    label_epsilon: Annotated[Epsilon, BeforeValidator(_no_boolean)] | None = None
    data_rules: DataRules | None = None

    encoder: Annotated[str, Field(min_length=1), _Nameable, AfterValidator(_absolute_if_folder)]
    encoder_revision: Revision | None = None
    pooling: Annotated[Pooling, AnyCase]
    max_length: Whole = Field(default=128, ge=16, le=8192)
    memory: Annotated[Memory, AnyCase] = "pretrained"
    memory_class: (
        Annotated[str, AfterValidator(with_absolute_file), AfterValidator(check_nameable)] | None
    ) = None
    topics: Place | None = None
    start_from: Place | None = None

    epochs: Whole = Field(ge=1, le=10_000)
    patience: Whole | None = Field(default=None, ge=1)
    min_steps: Whole = Field(default=120, ge=0, le=100_000)
    max_steps: Whole | None = Field(default=None, ge=1)
    batch_size: Whole = Field(ge=1, le=4096)
    learning_rate: Real = Field(gt=0)
    layer_decay: Real = Field(default=1.0, gt=0, le=1)
    warmup: Real = Field(default=0.06, ge=0, le=1)
    weight_decay: Real = Field(default=0.01, ge=0)
    clip_norm: Real = Field(default=1.0, gt=0)
    dropout: Real = Field(default=0.1, ge=0, lt=1)
    seed: Whole = Field(default=0, ge=0, lt=2**32)

    rank: Whole | None = Field(default=None, ge=1, le=MAX_RANK)
    round_steps: Whole | None = Field(default=None, ge=1, le=10_000)
    server_rate: Real | None = Field(default=None, gt=0, le=100)

    window: Whole | None = Field(default=None, ge=1, le=10_000)
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], AnyCase] = "auto"
    precision: Annotated[Literal["auto", Precision], AnyCase] = "auto"
    precision_chosen_on: str | None = None
    checkpoint_seconds: Real = Field(default=240, ge=0, le=240)

    min_nodes: Whole | None = Field(default=None, ge=1)
    node_timeout: Real = Field(default=60, gt=0, le=3600)
    wait: Real = Field(default=600, gt=0)

    out: Place
    resume: bool = False
    overwrite: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("resume and overwrite exclude each other; give one of them")
        if self.topics and self.memory == "off":
            raise ValueError("topics has no use while memory is off; drop one of the two")
        if self.memory_class and self.memory == "off":
            raise ValueError("memory-class has no use while memory is off; drop one of the two")
        if self.deployed and (self.data or self.options_for("") != ReadOptions()):
            raise ValueError(
                "data, columns, labels, encoding, sheet and hidden-rows are each node's own; "
                "give them to `absa-fl node`"
            )
        if self.deployed and (self.benchmark or self.dev_share != HELD_OUT_SHARE):
            raise ValueError("benchmark and dev-share are for simulations; a node has its own data")
        if self.data and self.benchmark:
            raise ValueError("data and benchmark exclude each other; give one of them")
        if not (self.data or self.resume) and self.options_for("") != ReadOptions():
            raise ValueError(
                "columns, labels, encoding, sheet and hidden-rows are for your own files; add data"
            )
        names = [dataset_name(path) for path in self.data]
        if unknown := [name for name in self.reading if name not in names]:
            raise ValueError(
                f"reading.{unknown[0]}: the data sets are {', '.join(names) or 'none'}"
            )
        return self

    @model_validator(mode="after")
    def _fits_the_mode(self) -> Self:
        protections = self.redact, self.redact_terms, self.label_epsilon, self.data_rules
        if self.deployed and any(protections):
            raise ValueError(
                "redact, redact-terms, label-epsilon and data-rules are each node's own; "
                "give them to `absa-fl node`"
            )
        if not self.secure:
            given = [name for name in SECURE_ONLY if getattr(self, name) is not None]
            if given and not self.resume:
                raise ValueError(f"{_key(given[0])} is for secure mode; drop it, or set that mode")
        elif not (MIN_PEERS < self.nodes <= MAX_SECURE_NODES or self.resume):
            raise ValueError(
                f"secure mode takes {MIN_PEERS + 1} to {MAX_SECURE_NODES} nodes, not {self.nodes}; "
                + ("invite that many" if self.deployed else "set nodes, which can share a data set")
            )
        elif self.window:
            raise ValueError("window is for split mode; secure mode has round-steps")
        elif self.layer_decay != 1:
            raise ValueError("layer-decay is for split mode; drop it")
        elif self.compare_alone:
            raise ValueError("compare-alone would show the server one node's update; drop it")
        elif self.deployed and self.memory_class:
            raise ValueError("secure nodes run no code from elsewhere; drop memory-class")
        return self

    @property
    def secure(self) -> bool:
        return self.mode == "secure"

    @property
    def deployed(self) -> bool:
        return self.engine == "deployed"

    @property
    def command(self) -> str:
        return "absa-fl server FOLDER" if self.deployed else "absa-fl simulate"

    def minimum_of(self, nodes: int) -> int:
        """How many of a deployed run's nodes must be there for it to go on."""
        least = MIN_PEERS + 1 if self.secure else 1
        return min(max(self.min_nodes or (nodes + 1) // 2, least), nodes)

    def options_for(self, dataset: str) -> ReadOptions:
        """The data set's own, and where it has none, those for all."""
        own = self.reading.get(dataset, self)
        return ReadOptions(
            **{name: getattr(own, name) or getattr(self, name) for name in ReadOptions.model_fields}
        )


def resolve_settings(
    given: Mapping[str, Any],
    config: Path | None = None,
    invited: int | None = None,
    if_changed: str = "Leave those out to resume it, or start a new run in another folder.",
) -> Settings:
    """The preset, then the `config` file, then `given`. A resumed run starts from its own file.

    A server says how many nodes it has `invited`.
    """
    chosen = (read_settings(config) if config else {}) | dict(given)
    for recorded, name in _RECORDED.items():
        if name in given and recorded not in given:
            chosen.pop(recorded, None)
    settings = _validated(chosen | {"engine": "deployed"} if invited else chosen, invited)
    if settings.deployed and not invited:
        raise AbsaError("The deployed engine is `absa-fl server`. Give --engine embedded or ray.")
    if not settings.resume:
        check_apart([settings.out / SETTINGS_FILE], [config])
        return settings

    file = settings.out / SETTINGS_FILE
    if not file.is_file():
        raise AbsaError(
            f"{settings.out} holds no run to resume. Name the run's folder with --out, "
            "or drop --resume to start a new run."
        )
    stored = _validated(_stored_settings(file) | {"out": settings.out})
    if stored.deployed != settings.deployed:
        raise AbsaError(f"Resume the run in {settings.out} as it began, with `{stored.command}`.")
    if settings.deployed:
        chosen.pop("nodes", None)  # The run keeps those that it began with.
    chosen.pop("precision_chosen_on", None)  # Only the run's own record counts.
    for name in ("encoder_revision", "data_rules"):  # Unset, they are as the run has them.
        if chosen.get(name) is None:
            chosen.pop(name, None)
    free = _FREE_ON_RESUME
    if settings.precision == "auto":
        chosen.pop("precision", None)
    elif "fp64" not in (settings.precision, stored.precision):  # The others' weights are in fp32.
        free = free | {"precision"}
        if "precision" in given or settings.precision != stored.precision:
            stored = stored.model_copy(update={"precision_chosen_on": None})
    changed = [
        f"{_key(name)} was {stored.model_dump(mode='json')[name]}"
        for name in chosen
        if name not in free and getattr(settings, name) != getattr(stored, name)
    ]
    if changed:
        raise AbsaError(
            f"The run in {settings.out} has other settings: {'; '.join(changed)}. {if_changed}"
        )
    changes = {name: getattr(settings, name) for name in chosen}
    return _validated(stored.model_dump() | changes)


def _validated(chosen: Mapping[str, Any], invited: int | None = None) -> Settings:
    data = chosen.get("data")
    inherited = _inherited(chosen.get("start_from"))
    usual = "best" if data or invited else "paper"
    preset = _word(chosen.get("preset", inherited.pop("preset", usual)))
    faults = []
    if not isinstance(preset, str) or preset not in PRESETS:
        faults.append(f"preset: {preset!r} is unknown. Choose from {', '.join(PRESETS)}")
        preset = "paper"
    defaults = {
        "preset": preset,
        "nodes": len(data) if data and isinstance(data, list | tuple) else invited or 3,
        "out": Path("runs", preset),
    }
    if chosen.get("benchmark") and not invited:
        defaults["nodes"] = 1
    if _word(chosen.get("mode")) == "secure":
        defaults |= secure_defaults(preset)
    if "epochs" in chosen:
        defaults["min_steps"] = 0  # Whoever names a number of epochs means it.
    try:
        settings = Settings.model_validate(PRESETS[preset] | defaults | inherited | dict(chosen))
    except ValidationError as error:
        faults += [_fault(problem) for problem in error.errors()]
    else:
        faults += [
            f"{_key(name)}: start-from takes it from the earlier model; leave it out"
            for name in inherited
            if getattr(settings, name) != inherited[name]
        ]
    if faults:
        lines = "".join(f"\n  {fault}" for fault in dict.fromkeys(faults))
        raise AbsaError(f"Correct these settings, on the command line or in the config:{lines}")
    return settings


def _inherited(start_from: object) -> dict[str, Any]:
    """An earlier model fixes the architecture, and its preset is the default."""
    if not isinstance(start_from, str | Path):
        return {}
    folder = model_folder(Path(start_from).expanduser())
    own = Manifest.read(folder).model_dump(include={"preset", "pooling", "max_length", "memory"})
    return own | {"encoder": str((folder / ENCODER).resolve()), "topics": None}


def _fault(problem: Mapping[str, Any]) -> str:
    message = str(problem["msg"]).removeprefix("Value error, ")
    if not problem["loc"]:
        return message
    name = ".".join(part for part in problem["loc"] if isinstance(part, str) and part != "[key]")
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(problem["loc"][-1], Settings.model_fields, n=1)
        fix = f"Did you mean {_key(close[0])}?" if close else "Remove it."
        return f"{_key(name)}: no such setting. {fix}"
    if problem["type"] == "tuple_type":
        message = "Input should be a list of paths"
    return f"{_key(name)}: {message}, not {problem['input']!r}"


def _key(name: str) -> str:
    return name.replace("_", "-")


def by_field(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower().replace("-", "_"): value for key, value in table.items()}


def settings_text(settings: Settings) -> str:
    values = settings.model_dump(mode="json", exclude=_NOT_STORED, exclude_none=True)
    table = {"format-version": FORMAT_VERSION}
    table |= {_key(key): value for key, value in values.items() if value != {}}
    return f"# {settings.command} --config {SETTINGS_FILE} --out RUN\n{tomli_w.dumps(table)}"


def read_settings(file: Path) -> dict[str, Any]:
    return _read(file)[1]


def _stored_settings(file: Path) -> dict[str, Any]:
    """Read a run's own file. Unlike a config, it names every setting, and so has no defaults."""
    version, values = _read(file)
    if missing := [name for name in _ALWAYS_STORED if name not in values]:
        raise AbsaError(
            f"{file} is damaged: it lacks {_key(missing[0])}. Restore it from a copy, or start a "
            "new run in another folder."
        )
    if version == 1 and values["engine"] != "deployed":
        values["data_rules"] = 1  # Its checkpoint fits only the examples as they were then.
    return values


def _read(file: Path) -> tuple[int, dict[str, Any]]:
    try:
        values = by_field(tomllib.loads("\n".join(decode_lines(file.read_bytes(), str(file)))))
    except tomllib.TOMLDecodeError as error:
        raise AbsaError(
            f'{file} is not valid TOML: {error}. Write one setting a line, as in preset = "quick".'
        ) from error
    if (version := values.pop("format_version", FORMAT_VERSION)) not in (1, FORMAT_VERSION):
        raise AbsaError(f"{file} has format version {version}. Upgrade absa-fl to read it.")
    return version, values


def to_run_config(settings: Settings) -> dict[str, bool | float | int | str]:
    """Flower's run config is flat, so our own launchers pass the settings as one value."""
    return {"resolved": settings.model_dump_json()}


def from_run_config(run_config: Mapping[str, Any]) -> Settings:
    """Reads `to_run_config`, or the keys of simulation/pyproject.toml, where "" means unset."""
    if "resolved" in run_config:
        return Settings.model_validate_json(run_config["resolved"])
    given = {name: value for name, value in by_field(run_config).items() if value != ""}
    if "data" in given:
        given["data"] = str(given["data"]).split(os.pathsep)
    config = given.pop("config", None)
    return resolve_settings(given | {"engine": "ray"}, Path(str(config)) if config else None)
