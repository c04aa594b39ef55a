"""Finds the very model that a shared one began from, so that a site alone can begin there too."""

import shutil
from pathlib import Path

from absa_fl.config.manifest import HEAD, MANIFEST, Manifest, model_folder, training_runs
from absa_fl.core.environment import cache_folder
from absa_fl.runs.folder import RunFolder


def start_of(shared: Path, encoder: str | None) -> Path | None:
    """Return the model that a user names as `encoder`, or else this machine's copy of the base.

    It must have the `shared` model's shape, as training goes on with all of it, heads included.
    """
    manifest = Manifest.read(shared)
    places = [_received_base(manifest)]
    if encoder:
        places = [model_folder(Path(encoder).expanduser())]
    elif (run := RunFolder(shared.parent)).model == shared:
        places.append(run.start_model)

    def fits(start: Path) -> bool:
        shape = Manifest.read(start).architecture() | {"preset": manifest.preset}
        return shape == manifest.architecture()

    return next((start for start in places if (start / MANIFEST).is_file() and fits(start)), None)


def keep_if_base(start: Path, shared: Manifest) -> None:
    """Move the `start` that a node has received to where `start_of` finds it, or remove it.

    Only a base is kept. Any other start has learnt from other sites, which is a gain of joining.
    """
    if (start / MANIFEST).is_file() and not (place := _received_base(shared)).exists():
        last_run = training_runs(Manifest.read(start).lineage)[-1]
        if last_run and last_run.base_data:
            place.parent.mkdir(0o700, parents=True, exist_ok=True)
            shutil.move(start, place)
    shutil.rmtree(start, ignore_errors=True)


def _received_base(shared: Manifest) -> Path:
    """Name the place after the shared model's weights, so that its owner may move the model."""
    return cache_folder() / "received-starts" / f"base-of-{shared.sha256[HEAD][:16]}"
