"""Where a node keeps its model and its record, if its owner has not said.

    runs/north-3f9a-1/model
    runs/north-3f9a-1/record

A run's folder has the node's name, the start of its federation's `Trust` line, and a number. A node
that starts again uses the last one, unless that run has finished.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from absa_fl.core.environment import state_folder
from absa_fl.core.files import private_as, restrict
from absa_fl.deployment.certificates import fingerprint
from absa_fl.deployment.invitation import Invitation
from absa_fl.deployment.levels import NodeFlags

_FINISHED = ".finished"  # An owner may move the model away, or keep it elsewhere.


@contextmanager
def with_places(invitation: Invitation, flags: NodeFlags) -> Iterator[NodeFlags]:
    """Yield the `flags` with `out`, and for a node with data `record`, for the time of one run."""
    data = Path(str(flags["data"])).expanduser() if "data" in flags else None
    wanted = {"out": "model"} | ({"record": "record"} if data else {})
    if not invitation.level or wanted.keys() <= flags.keys():
        yield flags
        return
    prefix = f"{invitation.name}-{fingerprint(invitation.authority)[:4]}-"
    with private_as([data, *data.glob("*")] if data else []):
        try:
            folder = _open_folder(Path("runs").absolute(), prefix)
        except OSError:  # A service or a container may be unable to write where it starts.
            folder = _open_folder(state_folder() / "runs", prefix)
    try:
        yield {key: str(folder / name) for key, name in wanted.items()} | flags
    except BaseException:
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
        raise
    (folder / _FINISHED).touch()


def _open_folder(runs: Path, prefix: str) -> Path:
    """Return the folder of the run that has yet to finish, which is made if there is none."""
    runs.mkdir(parents=True, exist_ok=True)
    named = (re.fullmatch(re.escape(prefix) + "([1-9][0-9]*)", run.name) for run in runs.iterdir())
    last = max((int(match[1]) for match in named if match), default=0)
    folder = runs / f"{prefix}{last}"
    is_used = any(os.path.lexists(folder / name) for name in (_FINISHED, "model"))
    if last and folder.is_dir() and os.access(folder, os.W_OK) and not is_used:
        return folder
    (folder := runs / f"{prefix}{last + 1}").mkdir()
    restrict(folder, folder.stat().st_mode)
    return folder
