"""`absa-fl adapt`: trains and scores an owner's candidates on their own machine."""

from pathlib import Path

from absa_fl.adaptation.folder import AdaptFolder
from absa_fl.adaptation.plan import Plan
from absa_fl.adaptation.result import Adaptation, Candidate, decide
from absa_fl.config.manifest import HEAD
from absa_fl.config.settings import Settings
from absa_fl.data.datasets import read_examples
from absa_fl.data.training_files import recognised
from absa_fl.errors import AbsaError
from absa_fl.launch.simulation import check_files, check_folds
from absa_fl.launch.trials import Trials, load_to_score, score
from absa_fl.prediction.evaluation import unseen_split
from absa_fl.prediction.predictor import Predictor
from absa_fl.runs.datasets import datasets_of
from absa_fl.runs.folder import input_files
from absa_fl.runtime import events
from absa_fl.storage.files import private_as
from absa_fl.tasks.outcomes import Scored

_TITLES: dict[Candidate, str] = {"alone": "Training alone", "adapted": "Fine-tuning the model"}


def adapt(planned: Plan, folds: int | None, out: Path, overwrite: bool = False) -> Adaptation:
    """Score on the rows that a run holds out, or with `folds`, on all rows by cross-validation."""
    folder, shared = AdaptFolder(out), planned.adapted.model.start_from
    assert shared
    plans: dict[Candidate, Settings] = {"alone": planned.alone} if planned.alone else {}
    plans["adapted"] = planned.adapted
    inputs = [file for one in plans.values() for file in input_files(one)]
    folder.check_free(inputs, overwrite)
    check_files(planned.adapted)
    if folds:
        check_folds(planned.adapted, folds)
    warnings = (
        [] if planned.alone else [f"No model is trained alone, since {planned.why_not_alone}"]
    )
    model = load_to_score(shared, planned.adapted)
    _check_unseen(model, planned.adapted, folds)
    for warning in warnings:
        events.warn(warning)

    with folder.locked(), private_as([*inputs, folder.model / HEAD]):
        trials, parts = Trials(folder.trials), planned.adapted.in_folds(folds)
        scored: dict[Candidate, Scored] = {"shared": Scored.join([score(model, p) for p in parts])}
        del model  # Training needs its memory.
        if planned.on_the_sample:
            start = trials.model("Training on the bundled sample", planned.on_the_sample)
            plans["alone"] = planned.alone_from(start)
        for name, settings in plans.items():
            if folds:
                scored[name] = trials.cross_validated(_TITLES[name], settings, folds)
            else:
                scored[name] = trials.scored(_TITLES[name], settings, keep_model=True)
        result = decide(scored, folds, str(folder.model), warnings)
        kept = shared
        if result.kept != "shared":
            kept = trials.model(f"{_TITLES[result.kept]}, to keep it", plans[result.kept])
        folder.write(kept, planned.base_encoder, result)
        trials.remove()
    return result


def _check_unseen(model: Predictor, settings: Settings, folds: int | None) -> None:
    """Refuse to score the model on rows that it has learnt from."""
    (dataset,) = datasets_of(settings).datasets
    examples = read_examples(dataset)["train"]
    known = recognised(examples, model.bundle.known_files())
    seen = (
        "The model has learnt from this file, so only the rows that its run held out can judge it."
    )
    if folds and (known or unseen_split(model, dataset, examples, model.probabilities)):
        raise AbsaError(f"{seen} Drop --folds.")
    # Redaction moves texts between the splits, so a record of a redacted file names no split.
    redacts = bool(settings.protection.redact or settings.protection.redact_terms)
    if (
        known
        and "test" not in dataset.files
        and all(bool(one.held_out) == redacts for one in known)
    ):
        raise AbsaError(f"{seen} Give that run's file, with its --redact and --redact-terms.")
