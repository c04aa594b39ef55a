"""What a finished run stores: its `Metrics`, and the model's record of what it learnt from."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import torch

from absa_fl._version import __version__
from absa_fl.config.flat import FlatSettings
from absa_fl.config.manifest import BaseEncoder, Extraction
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.data.categories import joined_lists
from absa_fl.data.document import Split
from absa_fl.data.provenance import ASPECTS_IN_SENTENCES, TrainingTexts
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
    summed_by_split,
)
from absa_fl.tasks.calibration import Calibration
from absa_fl.tasks.comparison import compare, scores_of, unlearnt_matches
from absa_fl.tasks.metrics import USUAL_THRESHOLD
from server_app.evaluation import Evaluation
from server_app.federation import Federation, pools_scores
from server_app.loop import Mode, Training
from server_app.nodes.transport import listed
from server_app.notices import NOT_CALIBRATED, final_warnings, sample_notice, server_sees
from server_app.state import TrainingHistory

_OTHER_TASK = (
    "The earlier model does not find aspects, so the new one is not compared with it. `absa-fl "
    "evaluate MODEL FILE --split test` scores each on the same rows."
)


class Earlier(NamedTuple):
    """How the model that a run started from scores on the same test rows."""

    by_dataset: dict[str, EarlierModel]
    warnings: list[str]


def collect(
    mode: Mode,
    bundle: ModelBundle,
    training: Training,
    test: Evaluation,
    calibration: Calibration | None,
    earlier: Earlier,
    warnings: list[str],
) -> Metrics:
    """Gather what the run has measured. `warnings` are those that it began with."""
    settings, federation, history = mode.settings, training.federation, training.state.history
    privacy = training.privacy()  # It asks the nodes, which counts in their traffic.
    datasets, nodes = _datasets(federation, history, test), _nodes(federation, history, test)
    for name, result in earlier.by_dataset.items():
        datasets[name].earlier = result
    warnings = [*final_warnings(settings, training, datasets, nodes), *warnings, *earlier.warnings]
    if federation.count("dev") and not (calibration or privacy):
        warnings.append(NOT_CALIBRATED)
    reported = FlatSettings.of(settings).model_dump(
        mode="json", include={*ReportedSettings.model_fields}
    )
    reported["public_start"] = settings.public_start
    reported["train_word_tables"] = settings.trains_word_tables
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
        losses=[
            LossPoint(step=step, loss=loss / count) for step, loss, count in history.curve if count
        ],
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
        calibration=calibration,
    )
    if privacy:
        metrics.privacy = privacy
    if federation.source == "sample":
        metrics.data.notice = sample_notice(settings)
    if federation.source == "benchmarks" and not settings.model.find_aspects:
        row = papers.nearest(settings, len(datasets))
        figures = {
            name: round(f1 / 100, 4) for name, f1 in row.headline.items() if name in datasets
        }
        metrics.paper = PaperScores(setting=row.title, macro_f1=figures)
    return metrics


def compare_with_earlier(bundle: ModelBundle, settings: Settings, training: Training) -> Earlier:
    """Compare the trained weights with an earlier model, or a private run's with its start.

    Other runs from the base get no verdict: it has never seen their data, and is easy to beat.
    """
    federation = training.federation
    threshold = bundle.extraction.threshold if bundle.extraction else None
    if training.has_public_start:
        threshold = (threshold or USUAL_THRESHOLD) if federation.task.finds_aspects else None
    elif not settings.model.start_from:
        return Earlier({}, [])
    elif federation.task.finds_aspects and not bundle.extraction:
        return Earlier({}, [_OTHER_TASK])
    unlearnt = unlearnt_matches(bundle.extraction)
    by_dataset = training.against_start(threshold or USUAL_THRESHOLD)
    results = {
        name: EarlierModel(
            test=scores_of(paired.without(unlearnt).totals[0], threshold),
            comparison=compare(paired.without(unlearnt), federation.task.classes),
        )
        for name, paired in by_dataset.items()
    }
    if pools_scores(federation.nodes):
        events.info("Each node shows its owner how the new model compares with the earlier.")
        return Earlier({}, [])
    sharing = (node for node in federation.nodes.values() if node.tells_scores("test"))
    away = sorted({name for node in sharing for name in node.datasets} - results.keys())
    warnings = [f"{listed(away)} missed the comparison with the earlier model."] if away else []
    return Earlier(results, warnings)


def describe_topics(bundle: ModelBundle, federation: Federation) -> RunTopics | None:
    """Describe the model's topics, with their coverage if every node has reported its own."""
    if bundle.topics is None:
        return None
    coverages = [shard.coverage for shard in federation.shards.values() if shard.coverage]
    words = examples = None
    if len(coverages) == len(federation.nodes):
        words = sum(c.known_words for c in coverages) / max(sum(c.words for c in coverages), 1)
        examples = sum(c.known_examples for c in coverages) / federation.count("train")
    summary = bundle.topics.describe()
    return RunTopics(**vars(summary), word_coverage=words, example_coverage=examples)


def with_extraction(bundle: ModelBundle, settings: Settings, training: Training) -> ModelBundle:
    """Record what a model that finds aspects has learnt, which is always from single sentences."""
    nodes, threshold = training.federation.nodes.values(), training.state.history.threshold
    marks = [node.marks for node in nodes if node.marks]
    earlier = bundle.extraction or Extraction(threshold=threshold, opinions=False)
    has_start = training.has_public_start or settings.public_start
    # A base is for any trade, so no list of its own data is its default.
    lists = [] if settings.datasets.base_data else [node.categories for node in nodes]
    extraction = Extraction(
        threshold=threshold,
        opinions=earlier.opinions or has_start or any(node.opinions for node in marks),
        implicit=earlier.implicit or any(node.implicit for node in marks),
        reads_categories=earlier.reads_categories or any(node.categories for node in marks),
        categories=joined_lists(lists) or earlier.categories,
    )
    return replace(bundle, extraction=extraction, learnt_from=ASPECTS_IN_SENTENCES)


def with_provenance(bundle: ModelBundle, settings: Settings, federation: Federation) -> ModelBundle:
    """Return the trained `bundle` with this run's record in the place of an earlier model's."""
    nodes = federation.nodes.values()
    described = [(node.texts, node.count("train")) for node in nodes if node.texts]
    described += [(ASPECTS_IN_SENTENCES, 1) for node in nodes if node.privacy]  # As in its start.
    by_setting = federation.source in ("own", "base")
    files = [*bundle.training_files, *(file for node in nodes for file in node.files)]
    return replace(
        bundle,
        learnt_from=TrainingTexts.pooled(described, bundle.learnt_from),
        hold_out=settings.datasets.hold_out if by_setting else "by-count",
        base_encoder=_base_encoder(bundle, settings),
        training_files=[*dict.fromkeys(files)],
    )


def _datasets(
    federation: Federation, history: TrainingHistory, test: Evaluation
) -> dict[str, DataSetResult]:
    by_node = [_examples(node) for node in federation.nodes.values()]
    sizes = {
        name: summed_by_split([counts[name] for counts in by_node if name in counts])
        for name in federation.datasets
    }
    skipped, dev, scores = federation.skipped, history.best.dev, test.by_dataset()
    if pools_scores(federation.nodes):
        sizes, skipped = {POOL: summed_by_split(sizes.values())}, {POOL: {}}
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
                    epoch.epoch
                    for epoch in history.epochs
                    if epoch.dev and missed(name, "dev", epoch.dev)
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


def _base_encoder(bundle: ModelBundle, settings: Settings) -> BaseEncoder | None:
    """Return the encoder that training first began from, if that is on the model hub."""
    if settings.model.start_from:
        return bundle.base_encoder
    base = BaseEncoder(name=settings.model.encoder, revision=settings.model.encoder_revision)
    return None if base.is_folder else base
