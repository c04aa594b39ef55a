"""Federated aspect-based sentiment analysis with topic memories.

The command line and the names in `__all__` are the public interface. Every other module is
internal.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from absa_fl import events
from absa_fl._version import __version__ as __version__
from absa_fl.core.environment import switch_off_outside_contact as _switch_off_outside_contact
from absa_fl.core.errors import AbsaError

if TYPE_CHECKING:
    from absa_fl.api import Model, load, train
    from absa_fl.model.memory import TopicMemory

__all__ = ["AbsaError", "Model", "TopicMemory", "events", "load", "train"]

# Flower and the model hub read their switches when they are imported, so this must come first.
_switch_off_outside_contact()


def __getattr__(name: str) -> object:
    """Import a public name on first use. They take a while, and `TopicMemory` needs torch."""
    if name not in __all__:
        raise AttributeError(f"module 'absa_fl' has no attribute {name!r}")
    module = "absa_fl.model.memory" if name == "TopicMemory" else "absa_fl.api"
    return getattr(_import_module(module), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
