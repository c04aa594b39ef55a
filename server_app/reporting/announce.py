"""What a run says at its start and at its end."""

import shlex
from typing import Any

from absa_fl.config.settings import Settings
from absa_fl.data.example import SPLITS
from absa_fl.model.bundle import ModelBundle
from absa_fl.report import tables
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.topics import SAMPLE_TEXT
from absa_fl.runtime.environment import data_folder
from absa_fl.terminal import console
from server_app.federation import Federation
from server_app.reporting.disclosure import server_sees
from server_app.reporting.results import SAMPLE_NOTICE
from server_app.state import Epoch

_MAX_LISTED_NODES = 12


def nodes(settings: Settings, federation: Federation) -> None:
    members = list(federation.nodes.values())
    console.say(f"Run      preset {settings.preset}, {settings.engine} engine, in {settings.out}")
    for node in members[:_MAX_LISTED_NODES]:
        counts = ", ".join(f"{node.count(split):,} {split}" for split in SPLITS)
        held = "" if settings.deployed else f"{' + '.join(node.datasets)}: "
        console.say(f"{node.name:8} {held}{counts}")
    if len(members) > _MAX_LISTED_NODES:
        console.say(f"         and {len(members) - _MAX_LISTED_NODES} more nodes")
    for name, reasons in federation.skipped.items():
        if reasons:
            console.say(f"Skipped  {name}: {tables.reasons(reasons)}. See `absa-fl data check`.")
    if settings.deployed:
        fewest = max(settings.minimum_of(len(members)), federation.attendance.least)
        console.say(
            f"Faults   A silent node is left out after {settings.node_timeout:g} s, down to "
            f"{fewest} of {len(members)}. With fewer, the run waits "
            f"{settings.wait:g} s and then stops."
        )
    console.say(f"Privacy  {server_sees(settings.mode, federation.nodes)}")
    if federation.source == "sample":
        console.warn(f"There are no benchmarks in {data_folder()}. {SAMPLE_NOTICE}")


def model(
    settings: Settings, bundle: ModelBundle, device: str, topics: dict[str, Any] | None, source: str
) -> None:
    classifier = bundle.classifier
    console.say(
        f"Model    {settings.start_from or settings.encoder}, "
        f"memory {bundle.memory_class or settings.memory}, "
        f"{sum(p.numel() for p in classifier.parameters()) / 1e6:.1f}M parameters; "
        f"{device}, {settings.precision}, "
        f"{'packed' if classifier.packed else 'padded'} tokens"
    )
    if topics is None:
        return
    quality = "a random matrix" if topics["npmi"] is None else f"NPMI {topics['npmi']:.2f}"
    console.say(
        f"Topics   {topics['topics']} over {topics['words']:,} words ({quality}), from "
        f"{settings.topics or topics['origin']}"
    )
    if (covered := topics["example_coverage"]) is not None:
        console.say(
            f"         They cover {topics['word_coverage']:.1%} of the nodes' content words, and "
            f"{covered:.1%} of their examples."
        )
    if topics["origin"] == SAMPLE_TEXT and source != "sample":
        console.warn(
            "These topics come from a few invented sentences. Add --download for the topic "
            "corpus, or make your own with `absa-fl topics train` and pass them with --topics."
        )
    elif covered is not None and covered < 0.5:
        console.warn(
            "Most examples have no topic word, so the memory can add little. "
            "Run `absa-fl topics train` on text like the nodes', and pass it with --topics."
        )


def epoch(closed: Epoch, epochs: int) -> None:
    line = f"Epoch {closed.epoch}/{epochs}: loss {closed.loss:.3f}"
    if closed.mean_dev_f1 is not None:
        each = ", ".join(f"{name} {100 * one['macro_f1']:.1f}" for name, one in closed.dev.items())
        line += f", dev macro-F1 {100 * closed.mean_dev_f1:.1f} ({each})"
    console.say(line)


def results(metrics: dict[str, Any], folder: RunFolder) -> None:
    console.say()
    console.show_table(*tables.scores(metrics))
    console.say()
    if note := tables.noise_note(metrics):
        console.say(f"{note}\n")
    if paper := metrics.get("paper"):
        console.say(f"The paper's column is its headline run: {paper['setting']}.\n")
    if comparison := tables.comparison(metrics):
        console.show_table(*comparison)
        console.say(f"\n{tables.COMPARISON_NOTE}\n")
    training = metrics["training"]
    console.say(
        f"{tables.kept_epoch(metrics)} Training took "
        f"{console.duration(training['seconds'])}, at {training['examples_per_second']:.1f} "
        "examples a second."
    )
    for warning in [*metrics["warnings"], metrics["data"].get("notice")]:
        if warning:
            console.warn(warning)
    console.say(f"The report is {folder.report}. To use the model:")
    console.say(
        f"  absa-fl predict {shlex.quote(str(folder.model))} "
        '--text "The soup was hot." --aspect soup'
    )
