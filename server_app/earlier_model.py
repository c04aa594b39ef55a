"""Is the new model better? A run that starts from a model scores that one on the same rows."""

from typing import NamedTuple

from absa_fl.config.settings import Settings
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs.schema import EarlierModel
from absa_fl.runtime import events
from absa_fl.tasks.outcomes import scores_of
from absa_fl.tasks.span_metrics import USUAL_THRESHOLD
from absa_fl.tasks.verdict import compare
from server_app.federation import pools_scores
from server_app.loop import Training
from server_app.nodes.deadline import listed

_OTHER_TASK = (
    "The earlier model does not find aspects, so the new one is not compared with it. `absa-fl "
    "evaluate MODEL FILE --split test` scores each on the same rows."
)


class Earlier(NamedTuple):
    by_dataset: dict[str, EarlierModel]
    warnings: list[str]


def compare_with_earlier(bundle: ModelBundle, settings: Settings, training: Training) -> Earlier:
    """Compare the trained weights with an earlier model or a public start, if the run has one."""
    federation = training.federation
    threshold = bundle.extraction.threshold if bundle.extraction else None
    if training.has_public_start:
        threshold = USUAL_THRESHOLD if federation.task.finds_aspects else None
    elif not settings.model.start_from:
        return Earlier({}, [])
    elif federation.task.finds_aspects and not bundle.extraction:
        return Earlier({}, [_OTHER_TASK])
    results = {
        name: EarlierModel(
            test=scores_of(paired.totals[0], threshold),
            comparison=compare(paired, federation.task.classes),
        )
        for name, paired in training.against_start(threshold or USUAL_THRESHOLD).items()
    }
    if pools_scores(federation.nodes):
        events.info("Each node has shown its owner how the new model compares with the earlier.")
        return Earlier({}, [])
    told = (node for node in federation.nodes.values() if node.tells_scores("test"))
    away = sorted({name for node in told for name in node.datasets} - results.keys())
    return Earlier(
        results, [f"{listed(away)} missed the comparison with the earlier model."] * bool(away)
    )
