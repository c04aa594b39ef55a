"""That the benchmark runs and counts rightly. Nothing here depends on a time."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModel

from benchmarks.speed.limit import operations
from benchmarks.speed.workload import workload
from tests.support.runs import ROOT


def test_the_limit_counts_what_torch_counts(encoder):
    model = AutoModel.from_pretrained(encoder, attn_implementation="eager", add_pooling_layer=False)
    with FlopCounterMode(display=False) as counter:
        for length in (5, 23):
            model(torch.ones(1, length, dtype=torch.long))
    assert operations(model.config, np.array([5, 23])) == counter.get_total_flops()


def test_grouping_by_length_spares_padding_and_no_tokens(encoder):
    with workload({"encoder": str(encoder), "batch_size": 8}) as work:
        plain, grouped = (
            work.lengths[work.training_job(3, 10, on).batches] for on in (False, True)
        )
    assert plain.shape == grouped.shape == (30, 8)
    assert grouped.mean() == pytest.approx(plain.mean(), rel=0.05)
    assert grouped.max(axis=1).mean() < 0.9 * plain.max(axis=1).mean()


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ("training --steps 2 --only grouped", ["absa-fl", "Trainer, grouped", "One of FedAvg"]),
        ("base --steps 2 --corpus-only", ["absa-fl", "Trainer, grouped"]),
        ("prediction --examples 9 --only pipeline", ["absa-fl int8", "pipeline, batch"]),
    ],
)
@pytest.mark.slow
def test_contenders_take_their_turns(arguments, rows, encoder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    command = [sys.executable, "-m", "benchmarks.speed", *arguments.split(), "--rounds=2"]
    said = subprocess.check_output([*command, "--encoder", encoder], cwd=ROOT, text=True)
    for row in [*rows, "The limit"]:
        assert re.search(rf"^{row}.* \([\d,.]+-[\d,.]+\)", said, re.MULTILINE)


@pytest.mark.slow
def test_secure_rounds_are_timed_beside_the_same_adapters(encoder, real_data, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("ABSA_FL_DATA", str(real_data))
    command = [sys.executable, "-m", "benchmarks.speed", "secure-round", "--rounds=1"]
    said = subprocess.check_output([*command, "--encoder", encoder], cwd=ROOT, text=True)
    assert re.search(r"^absa-fl.*\)\s+[\d.]+\s+Trainer, grouped.*\)", said, re.MULTILINE)


@pytest.mark.slow
def test_the_pipelines_find_the_aspects_that_we_do(lexicon_run, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    (file := tmp_path / "reviews.txt").write_text("The soup was lovely. The wine list was long.\n")
    command = [sys.executable, "-m", "benchmarks.speed", "extraction", lexicon_run, file]
    said = subprocess.check_output([*command, "--rounds=1", "--reviews=3"], cwd=ROOT, text=True)
    assert said.count(" 6 aspects") == 4
