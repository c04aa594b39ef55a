import json

import numpy as np
import pytest

from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.runs.events import RunFinished
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import FORMAT_VERSION, Epoch, Metrics
from absa_fl.runs.printing import printing_events
from absa_fl.runs.report import render
from absa_fl.tasks.metrics import CATEGORIES, MATCHES, PAIRS, ExtractionScores
from tests.support.runs import ROOT, metrics

RELEASES = ROOT / "tests/release"


def key_paths(value, above=()):
    """Of a list, only the first item is looked into."""
    items = value.items() if isinstance(value, dict) else [(0, value[0])] if value else []
    for key, item in items:
        yield from [(*above, key)] * isinstance(key, str)
        yield from key_paths(item, (*above, key)) if isinstance(item, dict | list) else ()


def test_a_metrics_file_without_any_one_key_is_read_or_named(reference, tmp_path):
    folder, whole, refused = RunFolder(tmp_path), (reference / "metrics.json").read_text(), 0
    for *above, key in key_paths(json.loads(whole)):
        if {"laptops", "restaurants", "node-2", "node-3"} & {*above}:
            continue
        damaged = inner = json.loads(whole)
        for step in above:
            inner = inner[step]
        del inner[key]
        folder.metrics.write_text(json.dumps(damaged))
        try:
            read = Metrics.read(folder.metrics)
        except AbsaError as error:
            refused += "metrics.json is damaged" in str(error)
        else:
            render(read, "run")
            with printing_events():
                events.emit(RunFinished(read, folder))
    assert refused > 50


@pytest.mark.parametrize("run", ["v1/finished", "v2/finder", "v2/alone", "v2/private", "v2/public"])
def test_an_earlier_version_is_written_as_the_newest_and_loses_nothing(run, tmp_path):
    Metrics.read(RELEASES / run / "metrics.json").write(tmp_path / "metrics.json")
    expected = metrics(RELEASES / run) | {"version": FORMAT_VERSION}
    expected["settings"]["public_start"] = run == "v2/public"
    expected["settings"]["train_word_tables"] = run != "v2/private"
    assert metrics(tmp_path) == expected


def test_the_first_releases_margin_against_training_alone_gives_a_verdict(tmp_path):
    stored = metrics(RELEASES / "v1/finished")
    north = stored["datasets"]["north"]
    north["alone"] = {"dev": None, "test": north["dev"], "best_epoch": 1, "margin": 0.9}
    (tmp_path / "metrics.json").write_text(json.dumps(stored))
    read = Metrics.read(tmp_path / "metrics.json")
    comparison = read.datasets["north"].alone.comparison
    assert comparison.gain == north["test"]["macro_f1"] - north["dev"]["macro_f1"]
    assert (comparison.margin, comparison.measure) == (0.9, "macro-F1")
    assert comparison.verdict in render(read, "run")


def test_an_epoch_is_judged_by_its_pairs_and_its_categories():
    def epoch(pairs, categories):
        counts = np.zeros((len(MATCHES), 3), int)
        counts[PAIRS], counts[CATEGORIES] = (pairs, 100, 100), (categories, 100, 100)
        dev = {"shop": ExtractionScores.of_counts(np.eye(3, dtype=int), counts, 0.5)}
        return Epoch(epoch=1, step=1, loss=0, mean_dev_f1=None, dev=dev)

    assert epoch(pairs=79, categories=70).beats(epoch(pairs=80, categories=60))
    assert epoch(pairs=80, categories=69).beats(epoch(pairs=70, categories=70))
