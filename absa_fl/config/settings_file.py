"""settings.toml, which a run stores and which `--config` reads."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import tomli_w

from absa_fl.config.choices import UNROUNDED
from absa_fl.config.flat import FlatSettings
from absa_fl.config.settings import Settings
from absa_fl.errors import AbsaError
from absa_fl.storage.text import decode_lines
from absa_fl.storage.versioned import check_version
from absa_fl.validation import by_field, key_of, lower_case

SETTINGS_FILE = "settings.toml"
# Version 8 lacks unmarked, train-word-tables, frozen-a, epsilon-runs and unrelated-start. Version 7
# also lacks aspect-segment, frozen-layers and public-start, version 6 update-bits and the keys of
# differential privacy, version 5 track, version 4 partition, folds, fold, proximal-mu and
# aggregation, version 3 find-aspects and incomplete-marks, version 2 hold-out, and version 1
# hidden-rows, encoder-revision and precision-chosen-on.
FORMAT_VERSION = 9
NOT_STORED = {"out", "resume", "overwrite"}

_ALWAYS_STORED = (
    "preset mode engine nodes encoder pooling max_length memory epochs batch_size learning_rate "
    "dropout seed precision wait"
).split()


def settings_text(settings: Settings) -> str:
    """Return the file's text, whose first line is the command that repeats the run."""
    flat = FlatSettings.of(settings)
    values = flat.model_dump(mode="json", exclude=NOT_STORED, exclude_none=True)
    table = {"format-version": FORMAT_VERSION, "preset": flat.preset, "mode": flat.mode}
    table |= {key_of(name): value for name, value in values.items() if value != {}}
    return f"# {flat.command} --config {SETTINGS_FILE} --out RUN\n{tomli_w.dumps(table)}"


def read_settings(file: Path) -> dict[str, Any]:
    """Return a config file's values by field name. They are not checked yet."""
    return _read(file)[1]


def read_stored_settings(file: Path) -> dict[str, Any]:
    """Read a run's own file. Unlike a config, it names every setting, and so has no defaults."""
    version, values = _read(file)
    if missing := [name for name in _ALWAYS_STORED if name not in values]:
        raise AbsaError(
            f"{file} is damaged: it lacks {key_of(missing[0])}. Restore it from a copy, or start a "
            "new run in another folder."
        )
    if version < 9 and values.get("data") and values.get("find_aspects"):
        values["unmarked"] = "no-aspect"  # The run began so, and a resumed one cannot be asked.
    return values


def _read(file: Path) -> tuple[int, dict[str, Any]]:
    lines = decode_lines(file.read_bytes(), str(file))
    try:
        values = by_field(tomllib.loads("\n".join(lines)))
    except tomllib.TOMLDecodeError as error:
        raise AbsaError(f"{file} is not valid TOML: {error}. {_fix(error, lines)}") from error
    version = check_version(file, values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    if version < 3:
        values.setdefault("hold_out", "by-count")  # So the file resumes or repeats its run.
    if version < 9:
        values.pop("data_rules", None)
        if values.get("engine") == "deployed":
            values.pop("hold_out", None)
    secure = lower_case(values.get("mode")) == "secure"
    if version < 7 and secure:
        values.setdefault("update_bits", UNROUNDED)
    if version < 9 and secure:
        values = {"frozen_layers": 0, "frozen_a": False} | values
    elif version < 9 and (values.get("data") or values.get("engine") == "deployed"):
        values.setdefault("train_word_tables", True)
    return version, values


def _fix(error: tomllib.TOMLDecodeError, lines: list[str]) -> str:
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
