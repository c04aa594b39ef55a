"""Builds a finished run's `Metrics`."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import torch

from absa_fl._version import __version__
from absa_fl.config.flat import FlatSettings
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.data.document import Split, pooling_warnings
from absa_fl.data.pinned import DOWNLOAD_COMMAND
from absa_fl.federation.messages import NodeInfo
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs import papers
from absa_fl.runs.metrics import (
    FORMAT_VERSION,
    POOL,
    BySplit,
    DataOrigin,
    DataSetResult,
    EarlierModel,
    LossPoint,
    Metrics,
    Missed,
    NodeResult,
    PaperScores,
    ReportedSettings,
    RunTopics,
    TrainingCost,
    summed,
)
from absa_fl.tasks.base import Task
from absa_fl.tasks.calibration import Calibration
from absa_fl.tasks.comparison import compare, scores_of
from absa_fl.tasks.metrics import USUAL_THRESHOLD
from absa_fl.tasks.readability import unreadable
from server_app.disclosure import server_sees
from server_app.evaluation import Evaluation
from server_app.federation import Federation, pools_scores
from server_app.loop import Mode, Training
from server_app.nodes.transport import listed
from server_app.state import TrainingHistory

# MERGED server_app.earlier_model:
# Is the new model better? A run that starts from a model scores that one on the same rows.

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


# MERGED server_app.reporting.results:
# (the docstring above is this part's)

_NOT_CALIBRATED = (
    "The probabilities are not calibrated. The calibration was interrupted, and to repeat it with "
    "other nodes would have shown the server one node's dev losses."
)


def sample_notice(settings: Settings) -> str:
    command = DOWNLOAD_COMMAND + " --find-aspects" * settings.model.find_aspects
    return (
        "This run uses the bundled sample, which is model-written and model-labelled, so its "
        f"scores say nothing about the method. For the real benchmarks: {command}"
    )


def collect(
    mode: Mode,
    bundle: ModelBundle,
    training: Training,
    test: Evaluation,
    fitted: Calibration | None,
    earlier: Earlier,
    first_warnings: list[str],
) -> Metrics:
    """Gather what the run has measured. `first_warnings` are those that it began with."""
    settings, federation, history = mode.settings, training.federation, training.state.history
    privacy = training.privacy()  # It asks the nodes, which counts in their traffic.
    datasets, nodes = _datasets(federation, history, test), _nodes(federation, history, test)
    for name, result in earlier.by_dataset.items():
        datasets[name].earlier = result
    opposed = sum(node.opposed for node in federation.nodes.values())
    warnings = [
        *_absence_warnings(nodes, history.examples),
        *(_private_warnings(history, training) if privacy else []),
        *_repeat_warnings(history.repeated_sums),
        *pooling_warnings(opposed, settings.model.pooling),
        *_one_class_warnings(datasets, federation.task),
        *first_warnings,
        *earlier.warnings,
        *([_NOT_CALIBRATED] if federation.count("dev") and not (fitted or privacy) else []),
    ]
    reported = FlatSettings.of(settings).model_dump(
        mode="json", include={*ReportedSettings.model_fields}
    )
    reported["train_word_tables"] = settings.trains_word_tables
    if not settings.public_start:
        del reported["public_start"]
    metrics = Metrics(
        version=FORMAT_VERSION,
        absa_fl=__version__,
        settings=ReportedSettings(**reported),
        data=DataOrigin(source=federation.source),
        server_sees=server_sees(mode, federation.nodes),
        polarities=list(federation.task.classes),
        datasets=datasets,
        best_epoch=history.best.epoch,
        history=history.epochs,
        losses=[LossPoint(step=step, loss=loss / n) for step, loss, n in history.curve if n],
        nodes=nodes,
        fingerprints=history.fingerprints,
        training=TrainingCost(
            steps=training.state.model.step,
            seconds=history.train_seconds,
            examples_per_second=None if privacy else history.examples / history.train_seconds,
            device=training.device,
            precision=settings.hardware.precision,
            threads=torch.get_num_threads(),
            repeated_sums=history.repeated_sums,
        ),
        warnings=warnings,
        topics=describe_topics(bundle, federation),
        calibration=fitted,
    )
    if privacy:
        metrics.privacy = privacy
        if metrics.training.precision != "fp64":
            metrics.training.precision = "fp32"
    if federation.source == "sample":
        metrics.data.notice = sample_notice(settings)
    if federation.source == "benchmarks" and not settings.model.find_aspects:
        row = papers.nearest(settings, len(datasets))
        figures = {
            name: round(f1 / 100, 4) for name, f1 in row.headline.items() if name in datasets
        }
        metrics.paper = PaperScores(setting=row.title, macro_f1=figures)
    return metrics


def describe_topics(bundle: ModelBundle, federation: Federation) -> RunTopics | None:
    """Describe the model's topics, with their coverage if every node has told its own."""
    if bundle.topics is None:
        return None
    told = [shard.coverage for shard in federation.shards.values() if shard.coverage]
    words = examples = None
    if len(told) == len(federation.nodes):
        words = sum(one.known_words for one in told) / max(sum(one.words for one in told), 1)
        examples = sum(one.known_examples for one in told) / federation.count("train")
    summary = bundle.topics.describe()
    return RunTopics(**vars(summary), word_coverage=words, example_coverage=examples)


def tokenizer_warnings(federation: Federation) -> list[str]:
    shares = {
        " + ".join(federation.nodes[name].datasets): shard.coverage.unknown_share
        for name, shard in federation.shards.items()
        if shard.coverage
    }
    return [warning for name, share in shares.items() for warning in unreadable(share, name)]


def _datasets(
    federation: Federation, history: TrainingHistory, test: Evaluation
) -> dict[str, DataSetResult]:
    held = [_examples(node) for node in federation.nodes.values()]
    sizes = {
        name: summed([one[name] for one in held if name in one]) for name in federation.datasets
    }
    skipped, dev, scores = federation.skipped, history.best.dev, test.by_dataset()
    if pools_scores(federation.nodes):
        sizes, skipped = {POOL: summed(sizes.values())}, {POOL: {}}
    results = {
        name: DataSetResult(
            examples=size, skipped=skipped[name], dev=dev.get(name), test=scores.get(name)
        )
        for name, size in sizes.items()
    }
    for name, true in test.true_by_dataset().items():
        results[name].true_test = true
    return results


def _nodes(
    federation: Federation, history: TrainingHistory, test: Evaluation
) -> dict[str, NodeResult]:
    scores, tested, pooled = test.by_node(), test.by_dataset(), pools_scores(federation.nodes)

    def missed(name: str, split: Split, scored: Collection[str]) -> bool:
        node = federation.nodes[name]
        if pooled:
            return POOL in scored and name not in history.scoring_nodes[split]
        return node.tells_scores(split) and not node.datasets.keys() <= {*scored}

    return {
        name: NodeResult(
            examples=_examples(node),
            test=scores.get(name),
            topic_attention=test.mean_attention(name),
            redacts=node.redacts,
            label_epsilon=node.label_epsilon,
            missed=Missed(
                train_examples=history.missed[name],
                dev_epochs=[
                    one.epoch for one in history.epochs if one.dev and missed(name, "dev", one.dev)
                ],
                test=missed(name, "test", tested),
            ),
            bytes_sent=federation.traffic.from_node[name],
            bytes_received=federation.traffic.to_node[name],
        )
        for name, node in federation.nodes.items()
    }


def _examples(node: NodeInfo) -> dict[str, BySplit]:
    return {
        name: {split: None if node.withholds(split) else count for split, count in counts.items()}
        for name, counts in node.datasets.items()
    }


def _private_warnings(history: TrainingHistory, training: Training) -> list[str]:
    model = training.state.model
    warnings = [
        f"{name} was away, and missed {count:,} of {model.step:,} steps."
        for name, count in sorted(history.missed_steps.items())
    ]
    if model.step < model.total_steps:
        warnings.append(
            f"Training ended after {model.step:,} of {model.total_steps:,} steps, because a node "
            "had spent its epsilon. Repeated sums and earlier runs count too."
        )
    return warnings


def _absence_warnings(nodes: Mapping[str, NodeResult], trained: int) -> list[str]:
    planned, warnings = trained + sum(node.missed.train_examples for node in nodes.values()), []
    for name, node in nodes.items():
        parts = []
        if count := node.missed.train_examples:
            parts.append(f"{count:,} training examples ({count / planned:.1%} of the run's)")
        if epochs := node.missed.dev_epochs:
            numbers = ", ".join(map(str, epochs[:10])) + "..." * (len(epochs) > 10)
            parts.append(f"the dev score of epoch{'s' * (len(epochs) > 1)} {numbers}")
        if node.missed.test:
            parts.append("the test score")
        if parts:
            warnings.append(f"{name} was away, and missed {'; '.join(parts)}.")
    return warnings


def _repeat_warnings(count: int) -> list[str]:
    return [f"A secure sum failed and was repeated {count} time{'s' * (count > 1)}."] * bool(count)


def _one_class_warnings(datasets: Mapping[str, DataSetResult], task: Task) -> list[str]:
    warnings = []
    for name, result in datasets.items():
        predicted = np.sum(result.test.confusion if result.test else [[0]], axis=0)
        if np.count_nonzero(predicted) == 1 and predicted.sum() > 1:
            warnings.append(
                f"The model predicts only one class, {task.classes[predicted.argmax()]}, on the "
                f"test data of {name}. Train for longer, try another --learning-rate, or add "
                "examples."
            )
    return warnings
