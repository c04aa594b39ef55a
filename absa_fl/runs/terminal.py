"""Prints events, among them a run's start, its epochs and its results."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack

from absa_fl.core import console
from absa_fl.core.console import duration
from absa_fl.core.events import Activity, Event, Info, Progress, StageEnded, StageStarted, Warned
from absa_fl.data.document import SPLITS
from absa_fl.runs import tables
from absa_fl.runs.events import (
    EpochFinished,
    FoldsFinished,
    ModelReady,
    NodeJoined,
    RunFinished,
    RunStarted,
    StepFinished,
)
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Epoch, Metrics
from absa_fl.tasks.metrics import ExtractionScores

_MAX_LISTED_NODES = 12

# One bar for each stage that is under way, with the function that updates it.
_bars: list[tuple[ExitStack, Callable[[int, int, str], None]]] = []


def show(event: Event) -> None:
    """Print one event."""
    match event:
        case Info(text):
            console.say(text)
        case Activity(text):
            console.log(text)
        case Warned(text):
            console.warn(text)
        case StageStarted(title):
            _bars.append((bar := ExitStack(), bar.enter_context(console.progress(title))))
        case Progress(done, total, note) if _bars:
            _bars[-1][1](done, total, note)
        case StepFinished(step, total_steps, loss) if _bars:
            _bars[-1][1](step, total_steps, "" if loss is None else f"loss {loss:.3f}")
        case StageEnded() if _bars:
            _bars.pop()[0].close()
        case NodeJoined(name, joined, invited) if invited:
            console.log(f"{name} has joined ({joined} of {invited}).")
        case RunStarted():
            _show_start(event)
        case ModelReady():
            _show_model(event)
        case EpochFinished(epoch, epochs):
            _show_epoch(epoch, epochs)
        case RunFinished(metrics, folder):
            _show_results(metrics, folder)
        case FoldsFinished(metrics):
            console.say()
            _show_comparisons(metrics)


def _show_start(start: RunStarted) -> None:
    settings, federation, nodes = start.settings, start.settings.federation, [*start.nodes.values()]
    console.say(
        f"Run      preset {settings.preset}, {federation.engine} engine, in {settings.output.out}"
    )
    for node in nodes[:_MAX_LISTED_NODES]:
        sizes = [f"{node.count(split):,} {split}" for split in SPLITS if not node.withholds(split)]
        if node.privacy:
            sizes.append("other sizes withheld" if sizes else "sizes withheld")
        # Only a simulated node's data sets have other names than the node.
        datasets = f"{' + '.join(node.datasets)}: " if node.federation_size else ""
        console.say(f"{node.name:8} {datasets}{', '.join(sizes)}")
    if len(nodes) > _MAX_LISTED_NODES:
        console.say(f"         and {len(nodes) - _MAX_LISTED_NODES} more nodes")
    for name, reasons in start.skipped.items():
        if reasons and not settings.datasets.base_data:  # A user cannot mend the base's files.
            console.say(f"Skipped  {name}: {tables.reasons(reasons)}. See `absa-fl data check`.")
    if start.min_nodes:
        console.say(
            f"Faults   A silent node is left out after {federation.node_timeout:g} s, down to "
            f"{start.min_nodes} of {len(nodes)}. With fewer, the run waits "
            f"{federation.wait:g} s and then stops."
        )
    console.say(f"Privacy  {start.server_sees}")


def _show_model(ready: ModelReady) -> None:
    model, topics = ready.settings.model, ready.topics
    console.say(
        f"Model    {model.start_from or model.encoder}, "
        f"memory {ready.memory_class or model.memory}, {ready.parameters / 1e6:.1f}M parameters; "
        f"{ready.device}, {ready.settings.hardware.precision}, "
        f"{'packed' if ready.packed else 'padded'} tokens"
    )
    if topics is None:
        return
    quality = "a random matrix" if topics.npmi is None else f"NPMI {topics.npmi:.2f}"
    console.say(
        f"Topics   {topics.topics} over {topics.words:,} words ({quality}), from "
        f"{model.topics or topics.origin}"
    )
    if topics.example_coverage is not None:
        console.say(
            f"         They cover {topics.word_coverage:.1%} of the nodes' content words, and "
            f"{topics.example_coverage:.1%} of their examples."
        )


def _show_epoch(epoch: Epoch, epochs: int) -> None:
    line = f"Step {epoch.step:,}: the loss is withheld"
    if epoch.loss is not None:
        line = f"Epoch {epoch.epoch}/{epochs}: loss {epoch.loss:.3f}"
    if epoch.mean_dev_f1 is not None:
        each = ", ".join(
            f"{name} {100 * dev.overall_f1:.1f}" + f" on {dev.rows:,} rows" * bool(dev.rows)
            for name, dev in epoch.dev.items()
        )
        finds = any(isinstance(dev, ExtractionScores) for dev in epoch.dev.values())
        line += f", dev {'F1' if finds else 'macro-F1'} {100 * epoch.mean_dev_f1:.1f} ({each})"
    console.say(line)


def _show_results(metrics: Metrics, folder: RunFolder) -> None:
    console.say()
    console.show_table(*tables.scores_table(metrics))
    console.say()
    for note in tables.score_notes(metrics):
        console.say(f"{note}\n")
    if section := tables.whole_opinions_section(metrics):
        _show_section(section, text_columns=(0, 1))
    _show_comparisons(metrics)
    if metrics.privacy:
        console.show_table(*tables.privacy_table(metrics.privacy))
        console.say()
    took, rate = duration(metrics.training.seconds), metrics.training.examples_per_second
    speed = "" if rate is None else f", at {rate:.1f} examples a second"
    console.say(f"{tables.kept_epoch(metrics)} Training took {took}{speed}.")
    for warning in metrics.all_warnings:
        console.warn(warning)
    if metrics.data.source == "base":  # Its command has an example of its own.
        console.say(f"The report is {folder.report}.")
        return
    console.say(f"The report is {folder.report}. To use the model:")
    command, aspect = ("extract", "") if metrics.finds_aspects else ("predict", " --aspect soup")
    model = shlex.quote(str(folder.model))
    console.say(f'  absa-fl {command} {model} --text "The soup was hot."{aspect}')


def _show_comparisons(metrics: Metrics) -> None:
    if table := tables.folds_table(metrics):
        console.show_table(*table)
        console.say()
    for section in tables.comparison_sections(metrics):
        _show_section(section, text_columns=(0, len(section.table.header) - 1))


def _show_section(section: tables.Section, text_columns: tuple[int, ...]) -> None:
    console.say(f"{section.title}\n")
    console.show_table(*section.table, text_columns=text_columns)
    console.say("\n".join(["", *section.notes, ""]))
