"""Combines a preset, a config file and flags into a run's settings, and stores them.

A run writes its settings to settings.toml. A resumed run reads that file, and so can `--config`.
"""

import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import TypeAdapter, ValidationError

from absa_fl.config.flat import FlatSettings
from absa_fl.config.manifest import ENCODER, Manifest, manifest_of_encoder, model_folder
from absa_fl.config.model_names import BASE, find_model
from absa_fl.config.presets import PRESETS, base_defaults, finding_defaults, secure_defaults
from absa_fl.config.settings import UNROUNDED, Settings
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_apart
from absa_fl.core.text import decode_lines
from absa_fl.core.validation import by_field, describe_faults, key_of, lower_case, settings_error
from absa_fl.core.versioned import check_version
from absa_fl.data.splits import FRAMES
from absa_fl.privacy.options import MAX_PRIVATE_STEPS

FORMAT_VERSION = 10
SETTINGS_FILE = "settings.toml"

_NOT_STORED = {"out", "resume", "overwrite"}
_ALWAYS_STORED = (
    "preset mode engine nodes encoder pooling max_length memory epochs batch_size learning_rate "
    "dropout seed precision wait"
).split()
# A run records each key about the setting beside it. A flag for that setting drops the record.
_RECORDED = {
    "encoder_revision": "encoder",
    "precision_chosen_on": "precision",
    "start_data": "from_base",
}
_FROM_BASE = {BASE: "yes", "none": "no"}  # By the words that `start-from` takes.
# These do not alter what is learnt, so a resumed run may change them.
FREE_ON_RESUME = {
    *("engine", "min_nodes", "node_timeout", "wait"),
    *("window", "compare_alone", "folds", "device", "checkpoint_seconds", "track"),
    "unrelated_start",
    *_NOT_STORED,
}


def resolve_settings(
    given: Mapping[str, Any],
    config: Path | None = None,
    invited: int | None = None,
    if_changed: str = "Leave those out to resume it, or start a new run in another folder.",
) -> Settings:
    """Return the preset's settings, overruled by the `config` file and then by what is `given`.

    A server passes the number of nodes that it has `invited`. A resumed run starts from its own
    settings.toml, and `if_changed` is the advice for a setting that may not change.
    """
    chosen = _chosen(given := _with_start(given), config)
    for recorded, name in _RECORDED.items():
        if name in given and recorded not in given:
            chosen.pop(recorded, None)
    flat = _validated(chosen | {"engine": "deployed"} if invited else chosen, invited)
    if flat.deployed and not invited:
        raise AbsaError("The deployed engine is `absa-fl server`. Give --engine embedded or ray.")
    if flat.resume:
        return _resumed(flat, set(chosen), "precision" in given, if_changed).nested()
    check_apart([flat.out / SETTINGS_FILE], [config])
    return flat.nested().if_private() if flat.epsilon else flat.nested()


def settings_if_finding(
    given: Mapping[str, Any], config: Path | None, invited: int
) -> Settings | None:
    """Return a server's settings for nodes that mark opinions, or None if its task is decided."""
    chosen = _chosen(_with_start(given), config)
    if "find_aspects" in chosen or chosen.get("start_from") or _is_true(chosen.get("resume")):
        return None
    try:
        return resolve_settings({**given, "find_aspects": True}, config, invited)
    except AbsaError:  # A setting, such as sentence pooling, is for the papers' task alone.
        return None


def run_folder_for(given: Mapping[str, Any], config: Path | None) -> Path:
    """Return the `out` that `resolve_settings` would give, without looking at a run in it."""
    return _validated(_chosen(_with_start(given), config)).out


def settings_text(settings: Settings) -> str:
    """Return the text of settings.toml, whose first line is the command that repeats the run."""
    flat = FlatSettings.of(settings)
    values = flat.model_dump(mode="json", exclude=_NOT_STORED, exclude_none=True)
    table = {"format-version": FORMAT_VERSION, "preset": flat.preset, "mode": flat.mode}
    table |= {key_of(name): value for name, value in values.items() if value != {}}
    return f"# {flat.command} --config {SETTINGS_FILE} --out RUN\n{tomli_w.dumps(table)}"


def read_settings(file: Path, resuming: bool = False) -> dict[str, Any]:
    """Return a config file's values by field name. They are not checked yet.

    For `resuming`, it must be a run's own file, which leaves no setting to a default.
    """
    lines = decode_lines(file.read_bytes(), str(file))
    try:
        values = by_field(tomllib.loads("\n".join(lines)))
    except tomllib.TOMLDecodeError as error:
        advice = _toml_advice(error, lines)
        raise AbsaError(f"{file} is not valid TOML: {error}. {advice}") from error
    version = check_version(file, values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    if version < FORMAT_VERSION:
        _migrate(values, version, resuming)
    if values.get("from_base") == "former" and not resuming:
        values["from_base"] = "yes"  # The base has taken that start's place.
    if resuming and (missing := [name for name in _ALWAYS_STORED if name not in values]):
        raise AbsaError(
            f"{file} is damaged: it lacks {key_of(missing[0])}. Restore it from a copy, or start a "
            "new run in another folder."
        )
    return values


def to_run_config(
    settings: Settings, if_finding: Settings | None = None
) -> dict[str, bool | float | int | str]:
    """Pack the settings as one value of Flower's run config, which cannot be nested.

    A server that is to choose its task also has the `settings_if_finding`.
    """
    both = {"resolved": settings, "if-finding": if_finding}
    return {key: FlatSettings.of(one).model_dump_json() for key, one in both.items() if one}


def if_finding_in(run_config: Mapping[str, Any]) -> Settings | None:
    """Read `to_run_config`'s second value."""
    return _from_json(run_config["if-finding"]) if "if-finding" in run_config else None


def from_run_config(run_config: Mapping[str, Any]) -> Settings:
    """Read `to_run_config`'s value, or the keys of simulation/pyproject.toml, where "" is unset."""
    if "resolved" in run_config:
        return _from_json(run_config["resolved"])
    given = {name: value for name, value in by_field(run_config).items() if value != ""}
    if "data" in given:
        given["data"] = str(given["data"]).split(os.pathsep)
    config = given.pop("config", None)
    settings = resolve_settings(given | {"engine": "ray"}, Path(str(config)) if config else None)
    if settings.datasets.folds and not settings.datasets.fold:
        raise AbsaError("`flwr run` makes one run, and folds needs many. Use `absa-fl simulate`.")
    return settings


@lru_cache(maxsize=1)  # A simulated node reads its run config for every message.
def _from_json(text: str) -> Settings:
    return FlatSettings.model_validate_json(text).nested()


def _chosen(given: Mapping[str, Any], config: Path | None) -> dict[str, Any]:
    """Return the values of the `config` file, overruled by those that are `given`."""
    values = read_settings(config) if config else {}
    if "from_base" in given:
        values = {name: values[name] for name in values.keys() - {"start_from", "public_start"}}
    return _with_start(values) | dict(given)


def _with_start(values: Mapping[str, Any]) -> dict[str, Any]:
    """Read `start-from` and `public-start` as an earlier model's folder, or as `from_base`."""
    values, start = dict(values), values.get("start_from")
    if _is_true(values.get("public_start")) and str(start or BASE) == BASE:
        return values | {"public_start": False, "start_from": None, "from_base": "yes"}
    if not isinstance(start, str | os.PathLike):
        return values
    if (word := os.fspath(start)) in _FROM_BASE and not Path(word).is_dir():
        return values | {"start_from": None, "from_base": _FROM_BASE[word]}
    return values | {"start_from": find_model(start), "from_base": "if-private"}


def _validated(chosen: Mapping[str, Any], invited: int | None = None) -> FlatSettings:
    """Fill in the defaults that depend on other settings, and list every fault at once."""
    data, base_data = chosen.get("data"), chosen.get("base_data")
    inherited = _inherited(chosen.get("start_from"))
    finds = _is_true(chosen.get("find_aspects", inherited.get("find_aspects", bool(base_data))))
    if finds:
        inherited.pop("pooling", None)  # The weights suit either pooling.
        inherited.pop("aspect_segment", None)
    usual = "quick" if base_data else "best" if data or invited or finds else "paper"
    preset = lower_case(chosen.get("preset", inherited.pop("preset", usual)))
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
    if invited and not _is_true(chosen.get("resume")):  # A resumed run has its own mode.
        defaults["mode"] = "secure"
    if secure := lower_case(chosen.get("mode", defaults.get("mode"))) == "secure":
        defaults |= secure_defaults(preset)
    if finds:
        asks_for_memory = bool(chosen.get("topics") or chosen.get("memory_class"))
        defaults |= finding_defaults(preset, secure, asks_for_memory)
    if (
        not inherited
        and isinstance(name := chosen.get("encoder"), str)
        and manifest_of_encoder(name)
    ):
        defaults["from_base"] = "no"  # A trained model as the encoder is a start already.
    elif finds and (data or invited) and not inherited:
        defaults["from_base"] = "yes"
    if base_data:
        defaults |= base_defaults(preset, str(base_data), str(chosen.get("encoder")))
    if "epochs" in chosen:
        defaults["min_steps"] = 0  # Whoever names a number of epochs means it.
    try:
        flat = FlatSettings.model_validate(PRESETS[preset] | defaults | inherited | dict(chosen))
    except ValidationError as error:
        faults += describe_faults(error, FlatSettings)
    else:
        faults += [
            f"{key_of(name)}: start-from takes it from the earlier model; leave it out"
            for name in inherited
            if getattr(flat, name) != inherited[name]
        ]
    if faults:
        raise settings_error("Correct these settings, on the command line or in the config", faults)
    if flat.sampling_rate and "epochs" in chosen and "private_steps" not in chosen:
        steps = min(math.ceil(flat.epochs / flat.sampling_rate), MAX_PRIVATE_STEPS)
        return flat.model_copy(update={"private_steps": steps})
    return flat


def _inherited(start_from: object) -> dict[str, Any]:
    """Return what an earlier model fixes: the architecture, and its preset as the default."""
    if not isinstance(start_from, str | Path):
        return {}
    folder = model_folder(Path(start_from).expanduser())
    architecture = Manifest.read(folder).architecture()
    return architecture | {"encoder": str((folder / ENCODER).resolve()), "topics": None}


def _is_true(value: object) -> bool:
    """Read a switch as the settings will. A value that they refuse counts as off."""
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return False


def _resumed(
    flat: FlatSettings, named: set[str], precision_flag: bool, if_changed: str
) -> FlatSettings:
    """Return the stored run's settings, with the values in `flat` of the keys that were `named`."""
    file = flat.out / SETTINGS_FILE
    if not file.is_file():
        raise AbsaError(
            f"{flat.out} holds no run to resume. Name the run's folder with --out, "
            "or drop --resume to start a new run."
        )
    stored = _validated(read_settings(file, resuming=True) | {"out": flat.out})
    # Data frames are written into the run's folder, wherever that has been moved to.
    data = [
        flat.out / FRAMES / path.name if path.parent.name == FRAMES else path
        for path in stored.data
    ]
    stored = stored.model_copy(update={"data": tuple(data)})
    if stored.deployed != flat.deployed:
        raise AbsaError(f"Resume the run in {flat.out} as it began, with `{stored.command}`.")

    # Only the run's own record counts for these, and a deployed run keeps its first nodes.
    named = named - {"precision_chosen_on"} - ({"nodes"} if flat.deployed else set())
    named -= {name for name in ("encoder_revision", "start_data") if not getattr(flat, name)}
    same_start = (flat.from_base, stored.from_base) in (("yes", "former"), ("no", "if-private"))
    if same_start or flat.from_base == "if-private":
        named -= {"from_base"}
    free = FREE_ON_RESUME
    if flat.precision == "auto":
        named -= {"precision"}
    elif "fp64" not in (flat.precision, stored.precision):  # The others' weights are in fp32.
        free = free | {"precision"}
        if precision_flag or flat.precision != stored.precision:
            stored = stored.model_copy(update={"precision_chosen_on": None})
    changed = [
        f"{key_of(name)} was {stored.model_dump(mode='json')[name]}"
        for name in sorted(named - free)
        if getattr(flat, name) != getattr(stored, name)
    ]
    if changed:
        raise AbsaError(
            f"The run in {flat.out} has other settings: {'; '.join(changed)}. {if_changed}"
        )
    merged = stored.model_dump() | {name: getattr(flat, name) for name in named}
    if named & {"folds", "precision"}:  # Their checks need the stored settings, so they come last.
        _validated(merged | {"resume": False})
    return _validated(merged)


def _migrate(values: dict[str, Any], version: int, resuming: bool) -> None:
    """Spell out what an earlier version left unsaid, so that the file repeats its run."""
    deployed = values.get("engine") == "deployed"
    values.pop("data_rules", None)
    secure = lower_case(values.get("mode")) == "secure"
    if _is_true(values.pop("public_start", False)):
        values["from_base"] = "former"
    else:  # A private run had a public start too. A resumed one has it in its folder.
        may_be_private = secure and (deployed or values.get("epsilon"))
        values["from_base"] = "no" if resuming and may_be_private else "if-private"
    if version == 9:
        return
    if deployed:
        values.pop("hold_out", None)
    elif version < 3:
        values.setdefault("hold_out", "by-count")
    if secure:
        values.setdefault("frozen_layers", 0)
        values.setdefault("frozen_a", False)
        if version < 7:
            values.setdefault("update_bits", UNROUNDED)
    elif deployed or values.get("data"):
        values.setdefault("train_word_tables", True)
    # A new run asks its user what a text without a mark is. A resumed one has already begun.
    if resuming and values.get("data") and values.get("find_aspects"):
        values["unmarked"] = "no-aspect"


def _toml_advice(error: tomllib.TOMLDecodeError, lines: list[str]) -> str:
    """Name the character at fault if it only looks right, as one pasted from a web page does."""
    if place := re.search(r"line (\d+), column (\d+)\)$", str(error)):
        character = lines[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not character.isascii() and not character.isalnum():
            name = unicodedata.name(character, "character").lower()
            return (
                f"There it has a {name} (U+{ord(character):04X}). Delete it, and type a plain "
                "space, quote or hyphen where one is needed."
            )
    return 'Write one setting a line, as in preset = "quick".'
