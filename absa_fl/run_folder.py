"""The folder that a run writes, and the rule that it is never overwritten unasked."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from absa_fl.errors import AbsaError
from absa_fl.report.page import render
from absa_fl.settings import SETTINGS_FILE, Settings, settings_text
from topic_model.storage import write_text

METRICS_VERSION = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / SETTINGS_FILE
        self.topics = path / "topics.safetensors"
        self.checkpoint = path / "checkpoint.safetensors"
        self.nodes = path / "nodes.json"
        self.alone = path / "alone-checkpoint"
        self.model = path / "model"
        self.predictions = path / "predictions.json"
        self.report = path / "report.html"
        self.metrics = path / "metrics.json"  # Written last: a run that has it is finished.

    def check_free(self, settings: Settings) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise AbsaError(f"{self.path} is a file. Give --out a folder.")
        if settings.overwrite and Path(settings.encoder).is_relative_to(self.model.resolve()):
            raise AbsaError(
                f"--overwrite would remove the encoder {settings.encoder}. Choose another --out."
            )
        taken = [part.name for part in self._parts() if part.exists()]
        if taken and not (settings.resume or settings.overwrite):
            raise AbsaError(
                f"{self.path} already holds a run ({', '.join(taken)}). Add --resume to continue "
                "it or --overwrite to replace it, or name another folder with --out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise AbsaError(
                f"Another run is using {self.path}. Wait for it, or name another folder with --out."
            ) from error
        with lock:
            for leftover in self.path.glob(f"{self.checkpoint.name}.*.partial"):
                shutil.rmtree(leftover)  # From a run that was killed while it saved.
            yield

    def clear(self) -> None:
        """Removes what a run writes, and nothing else."""
        for part in self._parts():
            if part.is_dir():
                shutil.rmtree(part)
            else:
                part.unlink(missing_ok=True)

    def write_settings(self, settings: Settings) -> None:
        write_text(self.settings, settings_text(settings))

    def write_results(self, metrics: dict[str, Any]) -> None:
        write_text(self.report, render(metrics, self.path.name))
        text = json.dumps({"version": METRICS_VERSION, **metrics}, indent=2)
        write_text(self.metrics, text + "\n")

    def read_metrics(self) -> dict[str, Any]:
        try:
            metrics: dict[str, Any] = json.loads(self.metrics.read_bytes())
            version = metrics["version"]
        except (ValueError, KeyError, TypeError) as error:
            raise AbsaError(
                f"{self.metrics} is damaged. Remove it and add --resume to write it again."
            ) from error
        if version != METRICS_VERSION:
            raise AbsaError(
                f"{self.metrics} has format version {version}. Upgrade absa-fl to read it."
            )
        return metrics

    def _parts(self) -> list[Path]:
        return [
            self.metrics,
            self.predictions,
            self.report,
            self.model,
            self.alone,
            self.checkpoint,
            self.topics,
            self.nodes,
            self.settings,
        ]
