"""What dev data decides, and a run without any."""

from dataclasses import replace

import pytest

import absa_fl
from absa_fl.data.datasets import dataset_at, read_splits
from absa_fl.data.options import ReadOptions
from absa_fl.data.pinned import SAMPLE
from tests.support.runs import (
    ROOT,
    command,
    distance,
    last_weights,
    metrics,
    simulate,
    write_config,
)


@pytest.mark.parametrize("mode", ["exact", "secure"])
def test_a_final_fit_keeps_its_last_epoch(mode, reference, request, tmp_path):
    config = write_config(tmp_path, request.getfixturevalue(mode), batch_size=200)
    done = command("simulate", "--config", config, "--dev-share", 0, "--out", tmp_path)
    assert "Without dev data, the last epoch is kept" in done.stdout
    found, usual = metrics(tmp_path), metrics(reference)["datasets"]["films"]["examples"]
    sizes = found["datasets"]["films"]["examples"]
    assert sizes == usual | {"train": usual["train"] + usual["dev"], "dev": 0}
    assert (found["best_epoch"], found["calibration"]) == (2, None)
    assert not [warning for warning in found["warnings"] if "was away" in warning]
    assert "last epoch is kept" in (tmp_path / "report.html").read_text()
    assert absa_fl.load(tmp_path).predict([("The soup was hot.", "soup")])[0]["polarity"]


def test_no_dev_share_moves_the_test_set():
    dataset = dataset_at(ROOT / "examples/films.csv", ReadOptions())
    usual = read_splits(dataset)
    for share in (0, 0.3):
        splits = read_splits(replace(dataset, dev_share=share))
        assert splits["test"] == usual["test"]
        assert {*splits["train"], *splits["dev"]} == {*usual["train"], *usual["dev"]}
        assert len(splits["dev"]) / sum(map(len, splits.values())) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("mode", ["exact", "secure"])
def test_patience_ends_a_run_that_does_not_improve_and_its_resumption(mode, request, tmp_path):
    given = request.getfixturevalue(mode) | {"epochs": 9, "patience": 2, "learning_rate": 1e-9}
    given |= {"data": [SAMPLE / "films"], "nodes": 3, "batch_size": 64}
    found = metrics(run := simulate(given, out=tmp_path))
    assert len(found["history"]) == found["best_epoch"] + 2 < 9
    weights = last_weights(run)
    (run / "metrics.json").unlink()
    simulate({"resume": True}, out=run)
    assert distance(last_weights(run), weights) == 0
