"""Trains a base in the cache."""

import shutil

from filelock import FileLock, Timeout

from absa_fl.config.resolve import resolve_settings
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.errors import Interrupted
from absa_fl.runs.folder import RunFolder
from absa_fl.simulation.run import simulate
from absa_fl.training.base_cache import is_trained


def train_in_cache(settings: Settings) -> None:
    """Train whatever is left of the base with these `cached_settings`."""
    folder = RunFolder(settings.output.out)
    lock = FileLock(folder.path.with_suffix(".lock"))
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        events.info("Another command is training this base. Waiting for it.")
        held = lock.acquire()
    with held:
        if is_trained(folder):
            events.info(f"This base has already been trained. Its report is {folder.report}.")
            return
        if folder.checkpoint.exists() and not folder.metrics.exists():
            device = settings.hardware.device
            settings = resolve_settings({"out": folder.path, "resume": True, "device": device})
        elif folder.path.exists():
            shutil.rmtree(folder.path)
        try:
            simulate(settings, download=False)
        except Interrupted:
            raise Interrupted("Stopped. The same command again goes on from here.") from None
        folder.checkpoint.unlink()  # It is several times as large as the model.
