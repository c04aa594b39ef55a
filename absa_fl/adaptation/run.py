"""Trains and scores the candidates of `absa-fl adapt` on the owner's machine, and keeps the best.

It writes into its folder:

    model/          the model that was kept
    adapt.json      the scores and the verdict, which are written last
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from absa_fl.adaptation.plan import Plan
from absa_fl.adaptation.result import FORMAT_VERSION, Adaptation, Candidate, decide
from absa_fl.config.datasets import datasets_of
from absa_fl.config.manifest import (
    HEAD,
    BaseEncoder,
    Manifest,
    card_files,
    model_files,
    model_folder,
)
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_apart, check_nameable, private_as, restrict
from absa_fl.core.versioned import write_json
from absa_fl.data.categories import Categories
from absa_fl.data.datasets import DataSet, read_examples, read_files
from absa_fl.data.provenance import matching_files
from absa_fl.inference.evaluation import unseen_split
from absa_fl.inference.predictor import Predictor
from absa_fl.runs import ownership
from absa_fl.runs.card import write_card
from absa_fl.runs.folder import RunFolder, check_place, input_files
from absa_fl.runs.metrics import Metrics
from absa_fl.simulation.run import check_files, check_folds
from absa_fl.simulation.trials import Trials, load_to_score, read_to_score, score
from absa_fl.tasks.comparison import Scored

_SIGNATURE = re.compile(rb'\A{\s*"version": \d+,\s*"measure": ')  # How adapt.json begins.
_TITLES: dict[Candidate, str] = {"alone": "Training alone", "adapted": "Fine-tuning the model"}
_WITHOUT_ASPECTS = "no text has all its aspects marked, and a new model cannot learn without that."
_ABILITIES = {  # By the fields of `Extraction`.
    "opinions": "find opinion words",
    "implicit": "find opinions that name no aspect",
    "reads_categories": "read categories",
}


def adapt(plan: Plan, folds: int | None, out: Path, overwrite: bool = False) -> Adaptation:
    """Score on the rows that a run holds out, or with `folds`, on all rows by cross-validation."""
    folder, shared = AdaptFolder(out), plan.adapted.model.start_from
    assert shared
    check_files(plan.adapted)
    (dataset,) = datasets_of(plan.adapted).datasets
    if plan.alone and not (plan.has_trained_start or _can_teach(dataset)):
        plan = replace(plan, alone=None, why_not_alone=_WITHOUT_ASPECTS)
    candidates: dict[Candidate, Settings] = {"alone": plan.alone} if plan.alone else {}
    candidates["adapted"] = plan.adapted
    inputs = [file for settings in candidates.values() for file in input_files(settings)]
    folder.check_free(inputs, overwrite)
    if folds:
        check_folds(plan.adapted, folds)
    predictor = load_to_score(shared, plan.adapted)
    _check_unseen(predictor, plan.adapted, folds)
    warnings = [] if plan.alone else [f"No model is trained alone, since {plan.why_not_alone}"]
    categories = read_to_score(dataset, plan.adapted)[1].categories
    lacking: list[Candidate] = []
    if categories and "reads_categories" not in _abilities(shared):
        warnings.append("The shared model cannot read categories, so it is not scored on them.")
        lacking.append("shared")
    for warning in warnings:
        events.warn(warning)

    with folder.locked(), private_as([*inputs, folder.model / HEAD]):
        by_fold = [score(predictor, fold) for fold in plan.adapted.in_folds(folds)]
        scored: dict[Candidate, Scored] = {"shared": Scored.join(by_fold)}
        del predictor  # Training needs its memory.
        trials = Trials(folder.trials)
        if plan.on_the_sample:
            start = trials.model("Training on the bundled sample", plan.on_the_sample)
            candidates["alone"] = plan.alone_from(start)
        titled = {_TITLES[name]: settings for name, settings in candidates.items()}
        trained = trials.cross_validate(titled, folds, keep_models=not folds)
        scored |= {name: trained[_TITLES[name]] for name in candidates}

        def choose() -> tuple[Adaptation, Path]:
            result = decide(scored, folds, str(folder.model), warnings, lacking)
            if (name := result.kept) == "shared":
                return result, shared
            return result, trials.model(f"{_TITLES[name]}, to keep it", candidates[name])

        result, kept = choose()
        # Fine-tuning keeps the shared model's abilities. Alone, a model has only what a site marks.
        if lost := [_ABILITIES[name] for name in sorted(_abilities(shared) - _abilities(kept))]:
            warnings.append(
                f"The model that was trained alone scores best, but cannot {' or '.join(lost)}."
            )
            lacking.append("alone")
            result, kept = choose()
        folder.write(kept, plan.base_encoder, categories, result)
        trials.remove()
    return result


class AdaptFolder:
    """The folder that `adapt` writes. Its model, trials and lock are where a run has them."""

    def __init__(self, path: Path) -> None:
        self.path, as_run = check_nameable(path), RunFolder(path)
        self.model, self.trials, self.locked = as_run.model, as_run.trials, as_run.locked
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

    def write(
        self,
        kept: Path,
        base_encoder: BaseEncoder | None,
        categories: Categories,
        result: Adaptation,
    ) -> None:
        """Copy the `kept` model here, as one that began from `base_encoder`.

        If it reads categories, it remembers the site's `categories` as its own list. The shared
        model keeps its card, with any edits. Another gets that of its own run.
        """
        source = model_folder(kept)
        self.trials.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.trials) as scratch:
            copy = Path(scratch, "model")
            for file in (*model_files(source), *card_files(source)):
                target = copy / file.relative_to(source)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
                restrict(target, target.stat().st_mode)
            manifest = Manifest.read(copy)
            # The run that trained alone knew the hub's encoder only as a folder of the cache.
            if result.kept == "alone" and base_encoder and not base_encoder.is_folder:
                manifest.base_encoder = base_encoder
            if categories and manifest.extraction and manifest.extraction.reads_categories:
                manifest.extraction.categories = categories
            manifest.write(copy)
            if result.kept != "shared":
                write_card(copy, Metrics.read(RunFolder(source.parent).metrics))
            elif not card_files(source):
                write_card(copy, None)
            self.result.unlink(missing_ok=True)
            if self.model.exists():
                self.model.rename(Path(scratch, "replaced"))
            copy.rename(self.model)
        write_json(self.result, FORMAT_VERSION, result)


def _can_teach(dataset: DataSet) -> bool:
    """Return whether it can teach a new model. One that finds aspects must see what is none."""
    texts = (text for file in read_files(dataset).values() for text in file.documents)
    return not dataset.whole_texts or any(text.complete for text in texts)


def _abilities(model: Path) -> set[str]:
    extraction = Manifest.read(model_folder(model)).extraction
    return {name for name in _ABILITIES if extraction and getattr(extraction, name)}


def _check_unseen(predictor: Predictor, settings: Settings, folds: int | None) -> None:
    """Refuse to score the model on rows that it has learnt from."""
    (dataset,) = datasets_of(settings).datasets
    examples = read_examples(dataset)["train"]
    texts = examples or read_files(dataset)["train"].documents  # It may mark no aspect.
    known = matching_files(texts, predictor.model.known_files())
    seen = (
        "The model has learnt from this file, so only the rows that its run held out can judge it."
    )
    if folds and (known or unseen_split(predictor, dataset, examples, predictor.probabilities)):
        raise AbsaError(f"{seen} Drop --folds.")
    # Redaction moves texts between the splits, so a record of a redacted file names no split.
    redacts = bool(settings.protection.redact or settings.protection.redact_terms)
    if (
        known
        and "test" not in dataset.files
        and all(bool(file.held_out) == redacts for file in known)
    ):
        raise AbsaError(f"{seen} Give that run's file, with its --redact and --redact-terms.")
