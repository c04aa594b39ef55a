"""adapt.json: the three models' scores, and which is kept. docs/joining.md explains its keys."""

from collections.abc import Mapping
from typing import Literal

from absa_fl.data.document import POLARITIES
from absa_fl.storage.json_model import JsonModel
from absa_fl.tasks.metrics import AnyScores
from absa_fl.tasks.outcomes import Paired, Scored
from absa_fl.tasks.verdict import Comparison, Measure, Verdict, compare

FORMAT_VERSION = 1

Candidate = Literal["alone", "shared", "adapted"]


class Adaptation(JsonModel):
    version: int
    measure: Measure
    examples: int  # The labelled aspects that every model was scored on.
    folds: int | None
    scores: dict[Candidate, float | None]  # By the measure.
    verdict: Verdict | Literal["not compared"]  # On joining, against training alone.
    kept: Candidate
    comparisons: dict[str, Comparison]  # Under names such as "shared against alone".
    details: dict[Candidate, AnyScores]
    model: str  # The kept model's folder.
    warnings: list[str]

    @property
    def joining(self) -> Comparison | None:
        return self.comparisons.get(_against(_joined(self.folds), "alone"))


def decide(
    scored: Mapping[Candidate, Scored], folds: int | None, model: str, warnings: list[str]
) -> Adaptation:
    """Compare the candidates, and keep the shared model unless another is better beyond chance."""

    def versus(first: Candidate, baseline: Candidate) -> Comparison:
        return compare(Paired.of(scored[baseline].only(), scored[first].only()), POLARITIES)

    rivals = {name: versus(name, "shared") for name in scored if name != "shared"}
    better = [
        name
        for name, one in rivals.items()
        if one.verdict == "better" and _tells_apart(scored[name])
    ]
    joining = versus(_joined(folds), "alone") if "alone" in scored else None
    comparisons = {_against(_joined(folds), "alone"): joining} if joining else {}
    for name, comparison in rivals.items():
        if folds or name != "alone":  # Otherwise it repeats the first.
            comparisons[_against(name, "shared")] = comparison
    adapted = rivals["adapted"]
    alone = rivals["alone"].score if "alone" in rivals else None
    return Adaptation(
        version=FORMAT_VERSION,
        measure=adapted.measure,
        examples=adapted.rows,
        folds=folds,
        scores={"alone": alone, "shared": adapted.baseline, "adapted": adapted.score},
        verdict=joining.verdict if joining else "not compared",
        kept=max(better, key=lambda name: rivals[name].gain) if better else "shared",
        comparisons=comparisons,
        details={name: one.scores() for name, one in scored.items()},
        model=model,
        warnings=warnings,
    )


def _tells_apart(candidate: Scored) -> bool:
    """Return whether the rows show that a model can find both a complaint and praise."""
    confusion = candidate.scores().confusion
    return bool(confusion[0][0] and confusion[-1][-1])


def _joined(folds: int | None) -> Candidate:
    """Name the model that stands for joining. For an outsider, it has to learn their rows too."""
    return "adapted" if folds else "shared"


def _against(first: Candidate, baseline: Candidate) -> str:
    return f"{first} against {baseline}"
