"""What a run says at its start and end, and what goes into metrics.json."""

import shlex
from collections import Counter
from statistics import fmean
from typing import Any

import numpy as np
import torch

from absa_fl import __version__, terminal
from absa_fl.data.example import POLARITIES, SPLITS
from absa_fl.data.pinned import DOWNLOAD_COMMAND
from absa_fl.environment import data_folder
from absa_fl.model.folder import ModelBundle
from absa_fl.protocol import ShardSummary
from absa_fl.run_folder import RunFolder
from absa_fl.settings import Settings
from absa_fl.topic_source import SAMPLE_TEXT
from server_app.federation import Federation
from server_app.state import RunState, Scores

SERVER_SEES = (
    "In split mode the files stay on the nodes, but the server can read every sentence and aspect "
    "(dev and test too) and work out the labels. Nothing is encrypted."
)
SAMPLE_NOTICE = (
    "This run uses the bundled sample, which is model-written and model-labelled, so its scores "
    f"say nothing about the method. For the real benchmarks: {DOWNLOAD_COMMAND}"
)

_MAX_LISTED_NODES = 12
# Test macro-F1 of the headline runs in Qin et al. 2021, by the encoder's size and the memory.
_PAPER_F1 = {
    ("base", "pretrained"): ("TM-FL", 76.78, 77.58, 73.54),
    ("base", "random"): ("TM-FL with a random matrix", 75.57, 77.01, 73.39),
    ("base", "off"): ("FL", 75.11, 76.95, 73.32),
    ("large", "pretrained"): ("TM-FL", 79.25, 79.00, 73.63),
    ("large", "random"): ("TM-FL with a random matrix", 78.52, 78.75, 73.49),
    ("large", "off"): ("FL", 78.21, 78.28, 73.46),
}


def announce_nodes(settings: Settings, federation: Federation) -> None:
    nodes = list(federation.nodes.values())
    terminal.say(f"Run      preset {settings.preset}, {settings.engine} engine, in {settings.out}")
    for node in nodes[:_MAX_LISTED_NODES]:
        counts = ", ".join(f"{node.count(split):,} {split}" for split in SPLITS)
        terminal.say(f"{node.name:8} {' + '.join(node.datasets)}: {counts}")
    if len(nodes) > _MAX_LISTED_NODES:
        terminal.say(f"         and {len(nodes) - _MAX_LISTED_NODES} more nodes")
    terminal.say(f"Privacy  {SERVER_SEES}")
    if federation.source == "sample":
        terminal.warn(f"There are no benchmarks in {data_folder()}. {SAMPLE_NOTICE}")


def describe_topics(
    bundle: ModelBundle, federation: Federation, shards: list[ShardSummary]
) -> dict[str, Any] | None:
    if bundle.topics is None:
        return None
    words = sum(shard.words for shard in shards)
    examples = sum(shard.known_examples for shard in shards)
    return bundle.topics.describe() | {
        "word_coverage": sum(shard.known_words for shard in shards) / max(words, 1),
        "example_coverage": examples / federation.count("train"),
    }


def announce_model(
    settings: Settings, bundle: ModelBundle, topics: dict[str, Any] | None, source: str
) -> None:
    model = bundle.classifier
    terminal.say(
        f"Model    {settings.encoder}, memory {settings.memory}, "
        f"{sum(p.numel() for p in model.parameters()) / 1e6:.1f}M parameters; "
        f"{model.head.weight.device.type}, {settings.precision}, "
        f"{'packed' if model.packed else 'padded'} tokens"
    )
    if topics is None:
        return
    quality = "a random matrix" if topics["npmi"] is None else f"NPMI {topics['npmi']:.2f}"
    terminal.say(
        f"Topics   {topics['topics']} over {topics['words']:,} words ({quality}), from "
        f"{settings.topics or topics['origin']}\n"
        f"         They cover {topics['word_coverage']:.1%} of the nodes' content words, and "
        f"{topics['example_coverage']:.1%} of their examples."
    )
    if topics["origin"] == SAMPLE_TEXT and source != "sample":
        terminal.warn(
            "These topics come from a few invented sentences. Add --download for the topic "
            "corpus, or make your own with `absa-fl topics train` and pass them with --topics."
        )
    elif topics["example_coverage"] < 0.5:
        terminal.warn(
            "Most examples have no topic word, so the memory can add little. "
            "Run `absa-fl topics train` on text like the nodes', and pass it with --topics."
        )


def collect_metrics(
    settings: Settings,
    federation: Federation,
    state: RunState,
    topics: dict[str, Any] | None,
    test: Scores,
) -> dict[str, Any]:
    tally = state.tally
    sizes: dict[str, Counter[str]] = {name: Counter() for name in test}
    for node in federation.nodes.values():
        for name, counts in node.datasets.items():
            sizes[name].update(counts)
    metrics: dict[str, Any] = {
        "absa_fl": __version__,
        "data": {"source": federation.source},
        "server_sees": SERVER_SEES,
        "polarities": POLARITIES,
        "datasets": {
            name: {"examples": sizes[name], "dev": tally.best.dev[name], "test": test[name]}
            for name in test
        },
        "best_epoch": tally.best.epoch,
        "history": [epoch.model_dump() for epoch in tally.history],
        "nodes": {node.name: node.datasets for node in federation.nodes.values()},
        "topics": topics,
        "training": {
            "steps": state.trainer.step,
            "seconds": tally.train_seconds,
            "examples_per_second": tally.examples / tally.train_seconds,
            "device": state.trainer.model.head.weight.device.type,
            "precision": settings.precision,
            "threads": torch.get_num_threads(),
        },
        "warnings": _one_class_warnings(test),
    }
    if federation.source == "sample":
        metrics["data"]["notice"] = SAMPLE_NOTICE
    if federation.source == "benchmarks":
        size = "large" if "large" in settings.preset else "base"
        row, *figures = _PAPER_F1[size, settings.memory]
        metrics["paper"] = {
            "setting": f"{row} on BERT-{size}",
            "macro_f1": {name: round(f1 / 100, 4) for name, f1 in zip(test, figures, strict=True)},
        }
    return metrics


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


def show_results(metrics: dict[str, Any], folder: RunFolder) -> None:
    datasets, paper, training = metrics["datasets"], metrics.get("paper"), metrics["training"]
    columns = {
        "dev macro-F1": [scores["dev"]["macro_f1"] for scores in datasets.values()],
        "test accuracy": [scores["test"]["accuracy"] for scores in datasets.values()],
        "test macro-F1": [scores["test"]["macro_f1"] for scores in datasets.values()],
    }
    if paper:
        columns["paper macro-F1"] = [paper["macro_f1"][name] for name in datasets]
    rows = [
        [name, *(f"{100 * column[row]:.2f}" for column in columns.values())]
        for row, name in enumerate(datasets)
    ]
    if len(rows) > 1:
        rows.append(["mean", *(f"{100 * fmean(column):.2f}" for column in columns.values())])
    terminal.say()
    terminal.show_table(["data set", *columns], rows)
    terminal.say()
    if paper:
        terminal.say(f"The paper's column is its headline run of {paper['setting']}.")
    terminal.say(
        f"Epoch {metrics['best_epoch']} had the best mean dev F1. Training took "
        f"{terminal.duration(training['seconds'])}, at {training['examples_per_second']:.1f} "
        "examples a second."
    )
    for warning in [*metrics["warnings"], metrics["data"].get("notice")]:
        if warning:
            terminal.warn(warning)
    terminal.say(f"The scores are in {folder.metrics}. To use the model:")
    terminal.say(
        f"  absa-fl predict {shlex.quote(str(folder.model))} "
        '--text "The soup was hot." --aspect soup'
    )
