"""What goes into metrics.json."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from absa_fl._version import __version__
from absa_fl.config.settings import Settings
from absa_fl.data.example import POLARITIES
from absa_fl.data.opposed import pooling_warnings
from absa_fl.data.pinned import DOWNLOAD_COMMAND
from absa_fl.features.encoding import unreadable
from absa_fl.model.bundle import ModelBundle
from absa_fl.protocol.messages import NodeInfo, ShardSummary
from absa_fl.runs import papers
from server_app.evaluation import Evaluation
from server_app.federation import Federation
from server_app.reporting.disclosure import server_sees
from server_app.state import RunState, Scores, TrainingHistory

SAMPLE_NOTICE = (
    "This run uses the bundled sample, which is model-written and model-labelled, so its scores "
    f"say nothing about the method. For the real benchmarks: {DOWNLOAD_COMMAND}"
)

NOT_CALIBRATED = (
    "The probabilities are not calibrated. The calibration was interrupted, and to repeat it with "
    "other nodes would have shown the server one node's dev losses."
)

_REPORTED_SETTINGS = {
    *("preset", "mode", "engine", "encoder", "pooling", "memory", "memory_class", "start_from"),
    *("batch_size", "learning_rate", "seed", "rank", "round_steps", "server_rate"),
    *("benchmark", "dev_share", "layer_decay"),
}


def describe_topics(
    bundle: ModelBundle, federation: Federation, shards: list[ShardSummary]
) -> dict[str, Any] | None:
    if bundle.topics is None:
        return None
    told = [shard.coverage for shard in shards if shard.coverage]
    if len(told) < len(shards):
        return bundle.topics.describe() | {"word_coverage": None, "example_coverage": None}
    words, examples = sum(one.words for one in told), sum(one.known_examples for one in told)
    return bundle.topics.describe() | {
        "word_coverage": sum(one.known_words for one in told) / max(words, 1),
        "example_coverage": examples / federation.count("train"),
    }


def tokenizer_warnings(federation: Federation, shards: list[ShardSummary]) -> list[str]:
    shares = {
        " + ".join(node.datasets): shard.coverage.unknown_share
        for node, shard in zip(federation.nodes.values(), shards, strict=True)
        if shard.coverage
    }
    return [warning for name, share in shares.items() for warning in unreadable(share, name)]


def collect(
    settings: Settings, federation: Federation, state: RunState, device: str, evaluation: Evaluation
) -> dict[str, Any]:
    tally, test, node_test = state.tally, evaluation.by_dataset(), evaluation.by_node()
    sizes: dict[str, Counter[str]] = {name: Counter() for name in federation.datasets}
    for node in federation.nodes.values():
        for name, counts in node.datasets.items():
            sizes[name].update(counts)
    skipped, opposed = federation.skipped, sum(node.opposed for node in federation.nodes.values())
    missed = {name: _missed(node, tally, test) for name, node in federation.nodes.items()}
    metrics: dict[str, Any] = {
        "absa_fl": __version__,
        "settings": settings.model_dump(mode="json", include=_REPORTED_SETTINGS),
        "data": {"source": federation.source},
        "server_sees": server_sees(settings.mode, federation.nodes),
        "polarities": POLARITIES,
        "datasets": {
            name: {
                "examples": sizes[name],
                "skipped": skipped[name],
                "dev": tally.best.dev.get(name),
                "test": test.get(name),
            }
            for name in sizes
        },
        "best_epoch": tally.best.epoch,
        "history": [epoch.model_dump() for epoch in tally.history],
        "losses": [{"step": step, "loss": loss / n} for step, loss, n in tally.curve if n],
        "nodes": {
            node.name: {
                "examples": node.datasets,
                "test": node_test.get(node.name),
                "topic_attention": evaluation.mean_attention(node.name),
                "redacts": node.redacts,
                "label_epsilon": node.label_epsilon,
                "missed": missed[node.name],
                "bytes_sent": federation.traffic.from_node[node.name],
                "bytes_received": federation.traffic.to_node[node.name],
            }
            for node in federation.nodes.values()
        },
        "fingerprints": tally.fingerprints,
        "training": {
            "steps": state.learner.step,
            "seconds": tally.train_seconds,
            "examples_per_second": tally.examples / tally.train_seconds,
            "device": device,
            "precision": settings.precision,
            "threads": torch.get_num_threads(),
            "repeated_sums": tally.repeated_sums,
        },
        "warnings": [
            *_absence_warnings(missed, tally.examples),
            *_repeat_warnings(tally.repeated_sums),
            *pooling_warnings(opposed, settings.pooling),
            *_one_class_warnings(test),
        ],
    }
    for name, scores in evaluation.true_by_dataset().items():
        metrics["datasets"][name]["true_test"] = scores
    if federation.source == "sample":
        metrics["data"]["notice"] = SAMPLE_NOTICE
    if federation.source == "benchmarks":
        row = papers.nearest(settings, len(sizes))
        figures = {name: round(f1 / 100, 4) for name, f1 in row.headline.items() if name in sizes}
        metrics["paper"] = {"setting": row.title, "macro_f1": figures}
    return metrics


def _missed(node: NodeInfo, tally: TrainingHistory, test: Scores) -> dict[str, Any]:
    scored = [one for one in tally.history if one.dev]
    return {
        "train_examples": tally.missed[node.name],
        "dev_epochs": [one.epoch for one in scored if node.datasets.keys() - one.dev.keys()],
        "test": bool(node.datasets.keys() - test.keys()),
    }


def _absence_warnings(missed: dict[str, dict[str, Any]], trained: int) -> list[str]:
    planned, warnings = trained + sum(one["train_examples"] for one in missed.values()), []
    for name, one in missed.items():
        parts = []
        if count := one["train_examples"]:
            parts.append(f"{count:,} training examples ({count / planned:.1%} of the run's)")
        if epochs := one["dev_epochs"]:
            listed = ", ".join(map(str, epochs[:10])) + "..." * (len(epochs) > 10)
            parts.append(f"the dev score of epoch{'s' * (len(epochs) > 1)} {listed}")
        if one["test"]:
            parts.append("the test score")
        if parts:
            warnings.append(f"{name} was away, and missed {'; '.join(parts)}.")
    return warnings


def _repeat_warnings(count: int) -> list[str]:
    return [f"A secure sum failed and was repeated {count} time{'s' * (count > 1)}."] * bool(count)


def _one_class_warnings(test: Scores) -> list[str]:
    warnings = []
    for name, scores in test.items():
        predicted = np.sum(scores["confusion"], axis=0)
        if np.count_nonzero(predicted) == 1 and predicted.sum() > 1:
            warnings.append(
                f"The model predicts only one class, {POLARITIES[predicted.argmax()]}, on the test "
                f"data of {name}. Train for longer, try another --learning-rate, or add examples."
            )
    return warnings
