"""A researcher's own class or function, named in the settings as FILE.py:NAME or MODULE:NAME."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from absa_fl.core.errors import AbsaError, first_line

# MERGED absa_fl.config.own_code:
# (the docstring above is this part's)


def with_absolute_file(name: str) -> str:
    place, _, attribute = name.rpartition(":")
    if not place or not attribute:
        raise ValueError("Input should look like my_memory.py:MyMemory or my_rule.py:my_rule")
    return f"{Path(place).expanduser().resolve()}:{attribute}" if place.endswith(".py") else name


def source_file(name: str | None) -> Path | None:
    """Return the file that a FILE.py:NAME refers to."""
    place = (name or "").rpartition(":")[0]
    return Path(place).expanduser() if place.endswith(".py") else None


def load_named(name: str, what: str, remedy: str) -> Any:
    """Import what `name` refers to. An error calls it `what`, and ends with the `remedy`."""
    try:
        return _import(*with_absolute_file(name).rsplit(":", 1))
    except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise AbsaError(f"Cannot load the {what} {name}: {first_line(error)}. {remedy}") from error


def _import(place: str, attribute: str) -> object:
    if not place.endswith(".py"):
        return getattr(importlib.import_module(place), attribute)
    spec = importlib.util.spec_from_file_location(f"absa_fl_own_{attribute}", place)
    assert spec  # Any .py file has one,
    assert spec.loader  # and a loader.
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, attribute)


# MERGED absa_fl.config.memory_class:
# A researcher's own memory class, named in the settings as FILE.py:CLASS or MODULE:CLASS.

# Settings travel as text, and a class from a notebook cannot be imported by its name.
_GIVEN: dict[str, type] = {}


def name_of(memory: type | str) -> str:
    if isinstance(memory, str):
        return memory
    if not isinstance(memory, type):
        raise AbsaError("memory_class takes the class itself, and not an instance of it.")
    name = f"{memory.__module__}:{memory.__qualname__}"
    _GIVEN[name] = memory
    return name


def class_of(name: str | None) -> type | None:
    if not name:
        return None
    remedy = "Name it as FILE.py:CLASS or MODULE:CLASS, or pass the class itself from Python."
    memory = _GIVEN.get(name) or load_named(name, "memory", remedy)
    if not isinstance(memory, type):
        raise AbsaError(f"{name} is not a class. Subclass absa_fl.TopicMemory.")
    return memory
