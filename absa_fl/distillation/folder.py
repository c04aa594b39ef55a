"""The folder that `distill` writes.

model/          the student. It is written last
distillation/   the teacher's answers, and while the student trains, its checkpoint
"""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from absa_fl.config.manifest import MANIFEST, Manifest
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_apart, check_nameable, remove_leftovers
from absa_fl.runs import ownership
from absa_fl.runs.folder import RunFolder, check_place


class DistillFolder:
    """The paths in that folder, and the check that it may be written.

    A working file's name is a digest of the `facts` that it depends on, so no stale one is read.
    """

    def __init__(self, path: Path) -> None:
        self.path, run_folder = check_nameable(path), RunFolder(path)
        self.model, self.locked = run_folder.model, run_folder.locked
        self._work = path / "distillation"

    def check_free(self, inputs: Iterable[Path | None], overwrite: bool) -> None:
        """Refuse to replace an input, or anything that is not an earlier student."""
        check_place(self.path)
        check_apart([self.model, self._work], inputs)
        if foreign := self._first_foreign():
            raise AbsaError(f"`distill` did not write {foreign}. Give another --out.")
        if os.path.lexists(self.model) and not overwrite:
            raise AbsaError(
                f"{self.path} already holds a student. Add --overwrite, or give another --out."
            )

    def answers(self, facts: object) -> Path:
        return self._named("answers", facts)

    def checkpoint(self, facts: object) -> Path:
        return self._named("checkpoint", facts)

    def remove_checkpoints(self) -> None:
        for file in self._work.glob(f"checkpoint-{'[0-9a-f]' * 16}.safetensors"):
            file.unlink()
        remove_leftovers(self._work)

    def _first_foreign(self) -> Path | None:
        """Return a path in the way that `distill` did not write, if there is one."""
        if (settings := RunFolder(self.path).settings).exists():
            return settings
        if os.path.lexists(self._work) and not self._work.is_dir():
            return self._work
        if not os.path.lexists(self.model):
            return None
        if files := ownership.foreign_files_in_model(self.model):
            return files[0]
        return None if _is_student(self.model) else self.model

    def _named(self, kind: str, facts: object) -> Path:
        digest = hashlib.sha256(json.dumps(facts).encode()).hexdigest()
        return self._work / f"{kind}-{digest[:16]}.safetensors"


def _is_student(model: Path) -> bool:
    lineage = Manifest.read(model).lineage if (model / MANIFEST).is_file() else None
    return bool(lineage and lineage[-1] == "distilled")
