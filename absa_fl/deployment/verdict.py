"""Compares a run's model with its start on the owner's held-out rows, and keeps the better.

It runs once the node has left the run, so nothing that the server sees can depend on the result.
"""

import os
import shutil
from itertools import chain, count
from pathlib import Path
from typing import Literal

from absa_fl.adaptation.start import keep_if_base
from absa_fl.config.manifest import CARD, GRAPH, MANIFEST, Manifest, training_runs
from absa_fl.core import events
from absa_fl.core.errors import first_line, naming_what_to_install
from absa_fl.core.validation import JsonModel
from absa_fl.core.versioned import write_json
from absa_fl.data.conventions import Conventions
from absa_fl.data.datasets import Splits, read_splits
from absa_fl.inference.outcomes import outcomes_of
from absa_fl.inference.predictor import Predictor
from absa_fl.runs.card import write_card
from absa_fl.runs.tables import verdict_sentence
from absa_fl.tasks.comparison import Comparison, Paired, compare, unlearnt_matches
from client_app.consent import paragraph
from client_app.mode import ASSEMBLED, HAS_START_MODEL, as_private_as_the_data
from client_app.model_transfer import start_model_for, writing_model
from client_app.node import OwnedNode
from client_app.protection import protection
from client_app.readiness import judging_splits
from client_app.shard import original

FORMAT_VERSION = 1
VERDICT = "verdict.json"

Kept = Literal["result", "start"]


class Verdict(JsonModel):
    """The content of verdict.json."""

    kept: Kept
    sentence: str
    model: str  # The folder of the model that was kept,
    run_model: str  # and that of the run's, which is the same unless the start was kept.
    private: bool  # Whether any node of the run had an epsilon.
    splits: list[str]
    comparison: Comparison | None  # The run's model against the start, if they could be compared.


def choose(comparison: Comparison, is_private: bool) -> Kept:
    """Keep the model that scores higher, if the rows can tell.

    On a few rows, luck often puts the start ahead of a far better model. So without noise, the
    start then has to win by more than the margin. Noise can ruin a result, so a private one has to
    score higher.
    """
    if comparison.verdict != "too few rows to tell":
        return "result" if comparison.gain >= 0 else "start"
    return "result" if comparison.gain > (0 if is_private else -comparison.margin) else "start"


def keep_the_better(node: OwnedNode, record: Path | None = None) -> Verdict | None:
    """Leave the better model in the owner's --out, and return the verdict if there is a model.

    The verdict holds the owner's scores, so it goes into their `record`, if they keep one.
    """
    config = node.options
    if not (config.out and (config.out / MANIFEST).is_file()):
        return None
    out, start = config.out.resolve(), start_model_for(config.out)
    manifest = Manifest.read(out)
    last_run = next(reversed(training_runs(manifest.lineage)), None)
    is_private = bool(last_run and last_run.privacy)
    comparison, conventions = None, Conventions()
    sentence = "There is no trained start here to compare with, so the run's model is kept."
    try:
        with naming_what_to_install():
            splits, conventions = _labelled_rows(node, finds_aspects=bool(manifest.extraction))
            if HAS_START_MODEL in node.state:
                comparison = _compare(start, out, splits, conventions, is_private, config.device)
    except Exception as error:  # No fault in the scoring may cost the owner their model.
        sentence = f"The run's model is kept, but could not be compared: {first_line(error)}."

    kept, run_model = choose(comparison, is_private) if comparison else "result", out
    with as_private_as_the_data(config):
        if kept == "start":
            run_model = _swap(out, start)
        keep_if_base(start, Manifest.read(run_model))
        _finish(out, conventions, node)
        if comparison:
            sentence = _sentence(comparison, kept, out, run_model)
        verdict = Verdict(
            kept=kept,
            sentence=sentence,
            model=str(out),
            run_model=str(run_model),
            private=is_private,
            splits=[*judging_splits(is_private)],
            comparison=comparison,
        )
        write_json((record or out) / VERDICT, FORMAT_VERSION, verdict)
    events.info(paragraph("Verdict", sentence))
    return verdict


def _labelled_rows(node: OwnedNode, finds_aspects: bool) -> tuple[Splits, Conventions]:
    """Return the node's rows as the run has divided them, with their true labels."""
    node.take_task(finds_aspects)
    config, (dataset,) = node.options, node.read_shard().datasets
    splits = read_splits(dataset, protection(config, node.secret, finds_aspects))
    if config.label_epsilon:
        splits = {split: [*map(original, rows)] for split, rows in splits.items()}
    if not finds_aspects:
        return splits, Conventions()
    return splits, Conventions.of(chain(*splits.values()), dataset.categories)


def _compare(
    start: Path, out: Path, splits: Splits, conventions: Conventions, is_private: bool, device: str
) -> Comparison:
    rows = [row for split in judging_splits(is_private) for row in splits[split]]
    outcomes, unlearnt = [], []
    for folder in (start, out):
        predictor = Predictor.load(folder, device, "fp32", None)
        outcomes.append(outcomes_of(predictor, rows, conventions))
        unlearnt += unlearnt_matches(predictor.model.extraction)
    return compare(Paired.of(*outcomes).without(unlearnt), predictor.task.classes)


def _swap(out: Path, start: Path) -> Path:
    """Put the `start` into `out`, once the run's model is safe in the folder that is returned."""
    # Beside a mount point there may be no right to write.
    place = out.parent if os.access(out.parent, os.W_OK) else out
    names = (place / f"{out.name}-from-run{f'-{n}' * (n > 1)}" for n in count(1))
    beside = next(name for name in names if not os.path.lexists(name))
    for source, target in ((out, beside), (start, out)):
        files = [MANIFEST, *Manifest.read(source).sha256, *[CARD] * (source / CARD).is_file()]
        with writing_model(target, replacing=target == out) as folder:
            for file in files:
                (folder / file).parent.mkdir(exist_ok=True)
                shutil.copyfile(source / file, folder / file)
    if not (start / CARD).is_file():
        write_card(out, None)
    if not Manifest.read(out).graph:
        shutil.rmtree(out / GRAPH, ignore_errors=True)  # It was the other model's.
    return beside


def _finish(out: Path, conventions: Conventions, node: OwnedNode) -> None:
    """Give the kept model the owner's list of categories, and a graph if the server's has one."""
    manifest = Manifest.read(out)
    if conventions.categories and manifest.extraction and manifest.extraction.reads_categories:
        manifest.extraction.categories = conventions.categories
        manifest.write(out)
    if ASSEMBLED in node.state and node.state.config_records[ASSEMBLED]["graph"]:
        from absa_fl.model.bundle import add_graph  # A node in split mode may lack torch.

        try:
            add_graph(out)
        except Exception as error:  # No fault of an exporter may cost a trained model.
            events.warn(f"The model will run only on torch. {first_line(error)}.")


def _sentence(comparison: Comparison, kept: Kept, out: Path, run_model: Path) -> str:
    scores = verdict_sentence(comparison, "the run's start, on your held-out rows")
    choice = f"The run's model scores at least as well as its start, and is in {out}."
    if kept == "result" and comparison.gain < 0:
        choice = f"The start's lead on so few rows may be luck, so {out} holds the run's model."
    elif kept == "start":
        choice = (
            f"The run's model scores no better than its start, so {out} holds the start. The run's "
            f"model is in {run_model}."
        )
    return f"{choice} {scores} These figures stay here."
