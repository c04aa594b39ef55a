"""What a run trains from public data alone, and later runs take from the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from absa_fl.errors import AbsaError, explain
from absa_fl.runtime import events


class _Saved(Protocol):
    def save(self, file: Path, /) -> None: ...


Trained = TypeVar("Trained", bound=_Saved)


def load_or_train(
    file: Path, load: Callable[[Path], Trained], train: Callable[[], Trained], plural: str
) -> Trained:
    """Return what `file` holds, or train and store it. `plural` names that in a warning."""
    if file.exists():
        try:
            return load(file)
        except AbsaError:
            events.warn(f"The cached {plural} in {file} are damaged, and will be trained again.")
    trained = train()
    try:
        trained.save(file)
    except (OSError, AbsaError) as error:
        events.warn(
            f"The {plural} were not cached, so the next run trains them too. {explain(error)}"
        )
    return trained
