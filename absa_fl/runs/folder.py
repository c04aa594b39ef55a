"""The folder that a run writes. A run replaces only an earlier run's files, and only on request."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from absa_fl.config.manifest import HEAD, MANIFEST, TOPICS, Manifest, model_files
from absa_fl.config.own_code import source_file
from absa_fl.config.resolve import SETTINGS_FILE, read_settings, settings_text
from absa_fl.config.settings import Settings
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import (
    LOCK,
    check_apart,
    lies_in,
    private_as,
    remove_if_abandoned,
    remove_leftovers,
    scratch_folder,
    write_text,
)
from absa_fl.data.splits import FRAMES, split_files
from absa_fl.runs import ownership
from topic_model.topics import Topics

TRIALS = ".absa-fl-trials"
_FORMER_SCRATCH = ".absa-fl-model.*.partial"  # Where a model used to be prepared.
_MAX_LISTED_FILES = 5


class RunFolder:
    """The paths of a run's files, and the checks that keep a run from destroying other files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / SETTINGS_FILE  # Written first: a run that has it can be resumed.
        self.topics = path / TOPICS
        self.checkpoint = path / "checkpoint.safetensors"
        self.nodes = path / "nodes.json"
        self.start_model = path / "start-model"  # A copy of the base that the run began from.
        self.private = path / "private"  # A private run's start, and simulated nodes' ledgers.
        self.private_start = self.private / "start.safetensors"
        self.alone = path / "alone-checkpoint"
        self.model = path / "model"
        self.predictions = path / "predictions.json"
        self.report = path / "report.html"
        self.metrics = path / "metrics.json"  # Written last: a run that has it is finished.
        self.trials = path / TRIALS  # Of `--folds`, until all have finished.
        self._lock = path / LOCK

    def ledger(self, node: str) -> Path:
        """Return the privacy ledger of a simulated node."""
        return self.private / f"{node}.json"

    def check_free(self, settings: Settings) -> None:
        """Refuse a run that would destroy one of its inputs, a user's file, or an earlier run."""
        if settings.output.resume and self.path.is_dir():
            finished = self.metrics.exists()
            self._refuse_foreign([self.report] if finished else [self.report, self.model])
            return
        check_place(self.path)
        if (encoder := Path(settings.model.encoder)).is_dir() and lies_in(encoder, self.model):
            raise AbsaError(f"This would remove the encoder {encoder}. Give another --out.")
        parts = [part for part in self._parts() if part != self.topics]
        writes_topics = settings.model.memory != "off" or self._has_own_topics()
        check_apart([*parts, *[self.topics] * writes_topics], input_files(settings))
        self._refuse_foreign(parts)
        taken = [part.name for part in parts if part.exists()]
        # A list of nodes alone holds no result, and cannot be resumed.
        if set(taken) - {self.nodes.name} and not settings.output.overwrite:
            raise AbsaError(
                f"{self.path} already holds a run ({', '.join(taken)}). Add --resume to continue "
                "it or --overwrite to replace it, or name another folder with --out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out of the folder, and remove what a killed run has left in it."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._refuse_foreign([self._lock])
        try:
            lock = FileLock(self._lock).acquire(blocking=False)
        except Timeout as error:
            raise AbsaError(
                f"Another run is using {self.path}. Wait for it, or name another folder with --out."
            ) from error
        with lock:
            remove_leftovers(self.path)
            for unfinished_model in self.path.glob(_FORMER_SCRATCH):
                remove_if_abandoned(unfinished_model)
            try:
                yield
            finally:  # Not sooner, as a run that was killed may resume with its data frames.
                remove_if_abandoned(self.path / FRAMES)

    def private_as_inputs(self, settings: Settings) -> AbstractContextManager[None]:
        """Keep what the run writes as private as its data, and as the results that it replaces."""
        inputs = [self.settings] if settings.output.resume else input_files(settings)
        return private_as([*inputs, self.metrics, self.report, self.model / HEAD])

    def clear(self, topics: Topics | None) -> None:
        """Remove the earlier run, to make way for one with these `topics`."""
        parts = self._parts()
        if not self._has_own_topics():
            parts.remove(self.topics)
            if topics and os.path.lexists(self.topics) and not _holds_topics(self.topics, topics):
                raise _foreign_files_error([self.topics])
        self._refuse_foreign([part for part in parts if part != self.topics])
        for part in parts:
            if part.is_dir():
                # model.json goes last, since it shows that the other files are the run's.
                for inner in sorted(part.iterdir(), key=lambda inner: inner.name == MANIFEST):
                    shutil.rmtree(inner) if inner.is_dir() else inner.unlink()
                part.rmdir()
            else:
                part.unlink(missing_ok=True)
        shutil.rmtree(self.trials, ignore_errors=True)

    def should_hold(self, part: Path) -> bool:
        """Return whether the run got as far as storing `part`, such as its topics or its nodes.

        A run that was killed at its very start has only its settings.
        """
        return any(file.exists() for file in (part, self.checkpoint, self.metrics))

    def check_model(self) -> None:
        """Refuse to call a run finished whose model is gone or damaged."""
        remedy = f"Restore {self.model} from a copy, or start again with --overwrite."
        if self.checkpoint.exists():
            remedy = f"To write it again, remove {self.model} and {self.metrics}, and add --resume."
        if not (self.model / MANIFEST).is_file():
            raise AbsaError(f"The run in {self.path} has finished, but its model is gone. {remedy}")
        Manifest.read(self.model).check_files(self.model, remedy)

    def store_start(self, base: Path) -> None:
        """Keep a copy of the `base` model, whole or not at all, for resuming and for comparing."""
        if not self.start_model.exists():
            with scratch_folder(self.start_model) as scratch:
                shutil.copytree(base, copy := scratch / self.start_model.name)
                copy.rename(self.start_model)

    def write_settings(self, settings: Settings) -> None:
        write_text(self.settings, settings_text(settings))

    def _parts(self) -> list[Path]:
        """List a run's files in the order of removal. The settings identify them, so go last."""
        return [
            self.metrics,
            self.predictions,
            self.report,
            self.model,
            self.alone,
            self.checkpoint,
            self.private,
            self.start_model,
            self.topics,
            self.nodes,
            self.settings,
        ]

    def _has_own_topics(self) -> bool:
        """Return whether the topic file is the run's. A user's can have the same name and form."""
        if not ownership.has_signature(self.topics, ownership.TOPICS) or not self._has_run():
            return False
        if (copy := self.model / TOPICS).is_file():
            with suppress(AbsaError):
                return _holds_topics(copy, Topics.load(self.topics))
        return read_settings(self.settings).get("memory") != "off"

    def _has_run(self) -> bool:
        return ownership.has_signature(self.settings, ownership.SETTINGS)

    def _refuse_foreign(self, parts: list[Path]) -> None:
        present = filter(os.path.lexists, parts)
        if foreign := [file for part in present for file in self._foreign_files(part)]:
            raise _foreign_files_error(foreign)

    def _foreign_files(self, part: Path) -> list[Path]:
        """List what lies at one of a run's names, and is not provably this run's."""
        if part in (self.model, self.start_model):
            return ownership.foreign_files_in_model(part) if self._has_run() else [part]
        if part == self.alone:
            return ownership.foreign_files_among_checkpoints(part)
        if part == self.private:
            return ownership.foreign_files_of_private_run(part)
        if part == self._lock:
            return [part] if part.is_symlink() or part.stat().st_size else []
        signatures = {
            self.settings: ownership.SETTINGS,
            self.metrics: ownership.METRICS,
            self.predictions: ownership.PREDICTIONS,
            self.report: ownership.REPORT,
            self.checkpoint: ownership.CHECKPOINT,
            self.nodes: ownership.NODES,
        }
        return [] if ownership.has_signature(part, signatures[part]) else [part]


def check_place(out: Path) -> None:
    """Refuse to put a folder of results in the place of a file, or inside a model."""
    if out.exists() and not out.is_dir():
        raise AbsaError(f"{out} is a file. Give --out a folder.")
    for folder in (out, *out.parents, *out.absolute().parents):
        if (folder / MANIFEST).is_file() and (folder / HEAD).is_file():
            raise AbsaError(f"{folder} is a model, which this would break. Give another --out.")


def input_files(settings: Settings) -> list[Path | None]:
    """List the user's files that a new run reads."""
    files = [
        settings.model.topics,
        settings.protection.redact_terms,
        source_file(settings.model.memory_class),
        source_file(getattr(settings.mode, "aggregation", None)),
    ]
    for path in settings.datasets.data:
        files += split_files(path).values()
    if settings.model.start_from:
        files += model_files(settings.model.start_from)
    if (encoder := Path(settings.model.encoder)).is_dir():
        files.append(encoder)
    return files


def _holds_topics(file: Path, topics: Topics) -> bool:
    try:
        stored = Topics.load(file)
    except AbsaError:
        return False
    return stored.vocabulary == topics.vocabulary and np.array_equal(stored.w_phi, topics.w_phi)


def _foreign_files_error(paths: list[Path]) -> AbsaError:
    listed = ", ".join(map(str, paths[:_MAX_LISTED_FILES]))
    if len(paths) > _MAX_LISTED_FILES:
        listed += f" and {len(paths) - _MAX_LISTED_FILES:,} more"
    return AbsaError(
        f"The run would replace {listed}, which it cannot tell to be an earlier run's. Move that "
        "away, or name another folder with --out."
    )
