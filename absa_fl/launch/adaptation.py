"""`absa-fl adapt`: trains and scores an owner's candidates on their own machine."""

from pathlib import Path

from scipy.stats import mannwhitneyu

from absa_fl.adaptation.folder import AdaptFolder
from absa_fl.adaptation.plan import Plan
from absa_fl.adaptation.result import Adaptation, Candidate, decide
from absa_fl.config.settings import Settings
from absa_fl.launch.simulation import check_files, check_folds
from absa_fl.launch.trials import Trials, load_to_score, score
from absa_fl.prediction.predictor import Predictor
from absa_fl.runs.folder import input_files
from absa_fl.runtime import events
from absa_fl.tasks.outcomes import Scored, shares_right

_TITLES: dict[Candidate, str] = {"alone": "Training alone", "adapted": "Fine-tuning the model"}
_FALSE_ALARMS = 0.01
_SEEN = (
    "The model scores far better on the rows that a run would train on than on the others, so it "
    "has probably learnt from this file. Its scores here are then too high: drop --folds."
)


def adapt(planned: Plan, folds: int | None, out: Path, overwrite: bool = False) -> Adaptation:
    """Score on the rows that a run holds out, or with `folds`, on all rows by cross-validation."""
    folder, shared = AdaptFolder(out), planned.adapted.model.start_from
    assert shared
    plans: dict[Candidate, Settings] = {"alone": planned.alone} if planned.alone else {}
    plans["adapted"] = planned.adapted
    folder.check_free([file for one in plans.values() for file in input_files(one)], overwrite)
    check_files(planned.adapted)
    if folds:
        check_folds(planned.adapted, folds)
    warnings = [] if planned.alone else [_without_alone(planned)]
    model = load_to_score(shared, planned.adapted)
    if folds and _has_seen(model, planned.adapted):
        warnings.append(_SEEN)
    for warning in warnings:
        events.warn(warning)

    with folder.locked():
        trials, parts = Trials(folder.trials), planned.adapted.in_folds(folds)
        scored: dict[Candidate, Scored] = {"shared": Scored.join([score(model, p) for p in parts])}
        del model  # Training needs its memory.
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


def _has_seen(model: Predictor, settings: Settings) -> bool:
    """Return whether the model does better, beyond chance, on rows that a run would train on."""
    train, *held_out = (score(model, settings, split) for split in ("train", "dev", "test"))
    sides = shares_right(train.only()), shares_right(Scored.join(held_out).only())
    return bool(mannwhitneyu(*sides, alternative="greater").pvalue < _FALSE_ALARMS)


def _without_alone(planned: Plan) -> str:
    remedy = "Get a copy of its folder from the coordinator, and give it with --encoder."
    base = planned.base_encoder
    if base and not base.is_folder:
        remedy = f"`absa-fl adapt --download` fetches {base.name}, and --encoder names a copy."
    return f"No model is trained alone, since this machine lacks the pretrained encoder. {remedy}"
