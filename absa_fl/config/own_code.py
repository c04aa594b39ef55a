"""Loads a user's own class or function, which settings name as FILE.py:NAME or MODULE:NAME."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from absa_fl.core.errors import AbsaError, first_line

# Settings travel as text, and a class from a notebook cannot be imported by its name.
_classes_by_name: dict[str, type] = {}


def load_named(name: str, what: str, remedy: str) -> Any:
    """Import what `name` refers to. An error calls it `what`, and ends with the `remedy`."""
    try:
        return _import(*with_absolute_file(name).rsplit(":", 1))
    except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise AbsaError(f"Cannot load the {what} {name}: {first_line(error)}. {remedy}") from error


def load_memory_class(name: str | None) -> type | None:
    """Return the memory class that a setting names, or None if it names none."""
    if not name:
        return None
    remedy = "Name it as FILE.py:CLASS or MODULE:CLASS, or pass the class itself from Python."
    memory = _classes_by_name.get(name) or load_named(name, "memory", remedy)
    if not isinstance(memory, type):
        raise AbsaError(f"{name} is not a class. Subclass absa_fl.TopicMemory.")
    return memory


def memory_class_name(memory: type | str) -> str:
    """Return a name for a memory class, by which this process finds it again."""
    if isinstance(memory, str):
        return memory
    if not isinstance(memory, type):
        raise AbsaError("memory_class takes the class itself, and not an instance of it.")
    name = f"{memory.__module__}:{memory.__qualname__}"
    _classes_by_name[name] = memory
    return name


def with_absolute_file(name: str) -> str:
    """Check the form of `name`, and make the path in a FILE.py:NAME absolute."""
    place, _, attribute = name.rpartition(":")
    if not place or not attribute:
        raise ValueError("Input should look like my_memory.py:MyMemory or my_rule.py:my_rule")
    return f"{Path(place).expanduser().resolve()}:{attribute}" if place.endswith(".py") else name


def source_file(name: str | None) -> Path | None:
    """Return the file that a FILE.py:NAME refers to."""
    place = (name or "").rpartition(":")[0]
    return Path(place).expanduser() if place.endswith(".py") else None


def _import(place: str, attribute: str) -> object:
    if not place.endswith(".py"):
        return getattr(importlib.import_module(place), attribute)
    spec = importlib.util.spec_from_file_location(f"absa_fl_own_{attribute}", place)
    assert spec  # Any .py file has one,
    assert spec.loader  # and a loader.
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, attribute)
