"""The folder that `adapt` writes.

model/          the model that was kept
adapt.json      the scores and the verdict. It is written last
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from absa_fl.adaptation.result import FORMAT_VERSION, Adaptation
from absa_fl.card.page import write_card
from absa_fl.config.manifest import BaseEncoder, Manifest, card_files, model_files, model_folder
from absa_fl.errors import AbsaError
from absa_fl.runs import ownership
from absa_fl.runs.folder import RunFolder, check_place
from absa_fl.runs.schema import Metrics
from absa_fl.storage.files import restrict
from absa_fl.storage.outputs import check_apart, check_nameable
from absa_fl.storage.versioned import write_json

_SIGNATURE = re.compile(rb'\A{\s*"version": \d+,\s*"measure": ')


class AdaptFolder:
    def __init__(self, path: Path) -> None:
        self.path, like_a_run = check_nameable(path), RunFolder(path)
        self.model, self.trials = like_a_run.model, like_a_run.trials
        self.locked = like_a_run.locked
        self.result = path / "adapt.json"

    def check_free(self, inputs: Iterable[Path | None], overwrite: bool) -> None:
        """Refuse to replace an input, or anything that is not an earlier result of `adapt`."""
        check_place(self.path)
        check_apart([self.model, self.result, self.trials], inputs)
        finished = ownership.has_signature(self.result, _SIGNATURE)
        # A command that was killed before it wrote its result has left its trials.
        ours = (finished or self.trials.is_dir()) and not RunFolder(self.path).settings.exists()
        foreign = [self.result] if os.path.lexists(self.result) and not finished else []
        if os.path.lexists(self.model):
            foreign += ownership.foreign_files_in_model(self.model) if ours else [self.model]
        if foreign:
            raise AbsaError(
                f"This would replace {foreign[0]}, which `adapt` did not write. Give another --out."
            )
        if finished and not overwrite:
            raise AbsaError(
                f"{self.path} already holds a result. Add --overwrite, or give another --out."
            )

    def write(self, kept: Path, base_encoder: BaseEncoder | None, result: Adaptation) -> None:
        """Copy the `kept` model here, as one that began from `base_encoder`.

        The shared model keeps its card, with any edits. Another gets that of its own run.
        """
        source = model_folder(kept)
        self.trials.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.trials) as scratch:
            for file in (*model_files(source), *card_files(source)):
                (target := Path(scratch, "model") / file.relative_to(source)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(file, target)
                restrict(target, target.stat().st_mode)
            copy = Path(scratch, "model")
            # The run that trained alone knew the hub's encoder only as a folder of the cache.
            if result.kept == "alone" and base_encoder and not base_encoder.is_folder:
                Manifest.read(copy).model_copy(update={"base_encoder": base_encoder}).write(copy)
            if result.kept != "shared":
                write_card(copy, Metrics.read(RunFolder(source.parent).metrics))
            elif not card_files(source):
                write_card(copy, None)
            self.result.unlink(missing_ok=True)
            if self.model.exists():
                self.model.rename(Path(scratch, "replaced"))
            copy.rename(self.model)
        write_json(self.result, FORMAT_VERSION, result)
