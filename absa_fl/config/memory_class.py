"""A researcher's own memory class, named in the settings as FILE.py:CLASS or MODULE:CLASS."""

from absa_fl.config.own_code import load_named
from absa_fl.errors import AbsaError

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
