"""The wording of what a run's server could see, and of the run's warnings."""

from collections.abc import Collection, Mapping

import numpy as np

from absa_fl.config.manifest import spent_before, training_runs
from absa_fl.config.settings import Settings
from absa_fl.data.document import pooling_warnings
from absa_fl.data.pinned import DOWNLOAD_COMMAND
from absa_fl.federation.messages import NodeInfo
from absa_fl.model.bundle import ModelBundle
from absa_fl.privacy.label_noise import true_share
from absa_fl.privacy.options import SHARED_NOISE_TRUST
from absa_fl.runs.metrics import DataSetResult, NodeResult
from absa_fl.tasks.base import Task
from absa_fl.tasks.readability import unreadable
from server_app.federation import Federation, pools_scores
from server_app.loop import DATA_DIFFERS, Mode, Training
from server_app.nodes.transport import listed

_NO_TRUST = (
    "That holds against the server and all other nodes together, and for the finished model."
)
_WITH_EPSILON = "Such a node sends only noisy sums of gradients, and no loss, score or exact count."
_LISTED_CATEGORIES = "The guarantee does not cover the words of a node's list of categories."
_SIMULATED = (
    "Only because this is a simulation, it also scores its dev and test data. The guarantee does "
    "not cover those scores, and they have no effect on the model's weights."
)

_BY_COUNT = (
    "These settings divide files by count, so adding rows moves trained-on examples into dev and "
    'test. hold-out = "by-text" in the config keeps each text in its split.'
)
_OTHER_RULE = (
    "The earlier model divided its files by another rule. If it learnt from these files, a few of "
    "its training examples are now in dev or test. "
    'In a simulation, hold-out = "by-count" in a config keeps its rule.'
)

NOT_CALIBRATED = (
    "The probabilities are not calibrated. The calibration was interrupted, and to repeat it with "
    "other nodes would have shown the server one node's dev losses."
)


def server_sees(mode: Mode, nodes: Mapping[str, NodeInfo]) -> str:
    """Return the mode's own statement, and a sentence for each protection that nodes apply."""

    def who(names: Collection[str]) -> str:
        return "every node" if len(names) == len(nodes) else listed(names)

    limits = {name: node.privacy for name, node in nodes.items() if node.privacy}
    sentences = [
        f"The data of {who([name for name in limits if limits[name] == limit])} has differential "
        f"privacy for each {limit.unit}, at epsilon {limit.epsilon:g} and delta {limit.delta:g}."
        for limit in dict.fromkeys(limits.values())
    ]
    if limits:
        shared = any(limit.shared_noise for limit in limits.values())
        sentences.append(SHARED_NOISE_TRUST if shared else _NO_TRUST)
        sentences += [_WITH_EPSILON] + [_LISTED_CATEGORIES] * mode.task.finds_aspects
        sentences += _about_the_start(mode.settings, nodes)
        if not mode.settings.federation.deployed:
            sentences.append(_SIMULATED)
    if len(limits) < len(nodes):
        sentences += ["The other nodes have no such guarantee."] * bool(limits)
        sentences.append(mode.server_sees)
        if mode.task.finds_aspects:
            sentences.append(mode.also_when_finding)
        sharing = [name for name, node in nodes.items() if node.shares_scores and not node.privacy]
        if sharing and mode.also_when_sharing and not pools_scores(nodes):
            sentences.append(mode.also_when_sharing.format(who=who(sharing)))
    if redacting := [name for name, node in nodes.items() if node.redacts]:
        sentences.append(f"The text of {who(redacting)} is redacted first.")
    for epsilon in sorted({node.label_epsilon for node in nodes.values() if node.label_epsilon}):
        noisy = [name for name, node in nodes.items() if node.label_epsilon == epsilon]
        sentences.append(
            f"The labels of {who(noisy)} are randomised first, at epsilon {epsilon:g}, so that "
            f"{true_share(epsilon):.0%} are true; the scores on them are estimates."
        )
    return " ".join(sentences)


def hold_out_warnings(bundle: ModelBundle, settings: Settings, federation: Federation) -> list[str]:
    """Warn a new run on users' files if its dev and test data may have been trained on."""
    if federation.source != "own" or settings.output.resume:
        return []
    earlier_by_count = bool(settings.model.start_from) and bundle.hold_out == "by-count"
    last_run = next(reversed(training_runs(bundle.lineage or [])), None)
    if last_run and (last_run.sample or last_run.benchmarks):
        earlier_by_count = False  # It has divided public data, and no user's file.
    if settings.datasets.hold_out == "by-count":
        return [] if earlier_by_count else [_BY_COUNT]
    return [_OTHER_RULE] if earlier_by_count else []


def sample_notice(settings: Settings) -> str:
    command = DOWNLOAD_COMMAND + " --find-aspects" * settings.model.find_aspects
    return (
        "This run uses the bundled sample, which is model-written and model-labelled, so its "
        f"scores say nothing about the method. For the real benchmarks: {command}"
    )


def tokenizer_warnings(federation: Federation) -> list[str]:
    """Warn of each node whose texts the tokenizer cannot read well."""
    shares = {
        " + ".join(federation.nodes[name].datasets): shard.coverage.unknown_share
        for name, shard in federation.shards.items()
        if shard.coverage
    }
    return [warning for name, share in shares.items() for warning in unreadable(share, name)]


def final_warnings(
    settings: Settings,
    training: Training,
    datasets: Mapping[str, DataSetResult],
    nodes: Mapping[str, NodeResult],
) -> list[str]:
    """Return the warnings that follow from a finished training, and from its results."""
    federation, history = training.federation, training.state.history
    warnings = [DATA_DIFFERS] if history.has_differed else []
    warnings += _absence_warnings(nodes, history.examples)
    if any(node.privacy for node in federation.nodes.values()):
        warnings += _private_warnings(training)
    if count := history.repeated_sums:
        warnings.append(f"A secure sum failed and was repeated {count} time{'s' * (count > 1)}.")
    opposed = sum(node.opposed for node in federation.nodes.values())
    warnings += pooling_warnings(opposed, settings.model.pooling)
    return warnings + _one_class_warnings(datasets, federation.task)


def _about_the_start(settings: Settings, nodes: Mapping[str, NodeInfo]) -> list[str]:
    """Say what a claim for the finished model rests on, if the run does not begin from nothing."""
    sentences = []
    if spent := spent_before(settings):
        sentences.append(
            f"The earlier model has spent epsilon {sum(run.epsilon for run in spent):g} and delta "
            f"{sum(run.delta for run in spent):g}. For the finished model, add those."
        )
    if any(node.unrelated_start for node in nodes.values()):
        sentences.append(
            "It rests on the owner's word that the start has never learnt these texts."
        )
    return sentences


def _private_warnings(training: Training) -> list[str]:
    model, history = training.state.model, training.state.history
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
