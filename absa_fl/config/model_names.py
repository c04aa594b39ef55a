"""What a user can call a model: a folder, `base`, or `hf://OWNER/NAME` on the Hugging Face hub."""

from pathlib import Path

from absa_fl.core.environment import cache_folder
from absa_fl.core.files import write_text

BASE = "base"


def bases_folder() -> Path:
    """Return the folder of the cached bases, each of which is a run."""
    return cache_folder() / "bases"


def name_as_base(run: Path) -> None:
    """Let the name `base` stand for this cached run."""
    write_text(_last_made(), run.name)


def _last_made() -> Path:
    return bases_folder() / "last.txt"
