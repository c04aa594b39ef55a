"""`absa-fl reproduce`, on a tiny encoder and small files in the benchmarks' places."""

import json
import re
import shutil
from statistics import fmean, stdev

import pytest
from sklearn.metrics import confusion_matrix

from absa_fl.core import events, interrupt
from absa_fl.reproduction.grid import plan
from absa_fl.reproduction.summary import benchmark_tests
from absa_fl.runs.events import StepFinished
from tests.support.runs import command, json_of, metrics, simulate, write_config

MEMORY = ["--setting", "fl", "--setting", "TM-FL", "--seed", 0, "--seed", 1]


@pytest.fixture(scope="module")
def config(exact, tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("config"), exact, max_steps=3)


@pytest.fixture(scope="module")
def grid(small_benchmarks, config, tmp_path_factory):
    """Every setting with seed 0, and then the memory's with two seeds."""
    out = tmp_path_factory.mktemp("grid")
    with pytest.MonkeyPatch.context() as patch:
        small_benchmarks(patch)
        whole = json_of("reproduce", "--config", config, "--out", out, "--seed", 0)
        return out, whole, json_of("reproduce", "--config", config, "--out", out, *MEMORY)


@pytest.fixture
def reproduce(small_benchmarks, config, monkeypatch):
    small_benchmarks(monkeypatch)
    return lambda out, *flags: command("reproduce", "--config", config, "--out", out, *flags)


def test_each_setting_has_its_nodes_data_and_memory(grid):
    out, whole, _ = grid

    def shape(run):
        found = metrics(out / f"{run}-seed0")
        return [[*node["examples"]] for node in found["nodes"].values()], found["settings"][
            "memory"
        ]

    apart = [["LAP14"], ["REST14"], ["TWITTER"]]
    assert shape("single-rest14") == ([["REST14"]], "off")
    assert shape("union") == ([["LAP14", "REST14", "TWITTER"]], "off")
    assert shape("fl") == (apart, "off")
    assert shape("tm-fl-random") == (apart, "random")
    assert shape("tm-fl") == (apart, "pretrained")
    assert shape("spread-twitter") == ([["TWITTER"]] * 3, "pretrained")
    assert shape("absa-deberta-lap14") == ([["LAP14"]], "off")
    sizes = metrics(out / "absa-deberta-lap14-seed0")["datasets"]["LAP14"]["examples"]
    assert sizes["dev"] / (sizes["dev"] + sizes["train"]) == pytest.approx(0.2, abs=0.02)
    assert [len(row["runs"]) for row in whole["settings"].values()] == [3, 1, 1, 1, 1, 3, 2]
    assert whole["settings"]["fl"]["macro_f1"] == whole["settings"]["union"]["macro_f1"]
    assert not list(out.glob("*/checkpoint.safetensors"))


def test_the_summary_is_of_the_runs_and_has_the_papers_figures(grid):
    out, whole, two = grid
    scores = {
        name: [
            metrics(out / f"{name}-seed{seed}")["datasets"]["REST14"]["test"]["macro_f1"]
            for seed in (0, 1)
        ]
        for name in ("fl", "tm-fl")
    }
    own = scores["tm-fl"]
    assert own[0] != own[1]
    row = two["settings"]["tm-fl"]
    assert row["macro_f1"]["REST14"] == {"mean": fmean(own), "deviation": stdev(own), "seeds": own}
    assert row["paper"]["five_seeds"]["LAP14"] == 0.7645
    assert whole["settings"]["absa-deberta"]["paper"]["headline"]["REST14"] == 0.8342
    assert "paper" not in whole["settings"]["spread"]
    effect = two["memory_effect"]["tm-fl"]["REST14"]
    assert effect["gain"] == pytest.approx(fmean(own) - fmean(scores["fl"]))
    assert effect["interval"][0] < effect["gain"] < effect["interval"][1]


def test_the_paired_predictions_add_up_to_the_runs_scores(grid, reproduce):
    run = grid[0] / "tm-fl-seed1"
    stored = json.loads((run / "predictions.json").read_text())["polarities"]
    for name, examples in benchmark_tests().items():
        counts = confusion_matrix([one.label for one in examples], stored[name])
        assert counts.tolist() == metrics(run)["datasets"][name]["test"]["confusion"]


def test_a_finished_grid_is_printed_again_without_its_models(grid, reproduce, tmp_path):
    shutil.copytree(grid[0], out := tmp_path / "moved", ignore=shutil.ignore_patterns("model"))
    done = reproduce(out, *MEMORY)
    assert "4 of 4 runs are finished" in done.stdout
    assert "Starting" not in done.stdout
    figure = grid[2]["settings"]["fl"]["macro_f1"]["LAP14"]
    assert f"{100 * figure['mean']:.2f} ± {100 * figure['deviation']:.2f}" in done.stdout
    assert re.search(r"paper, mean +76.45 +76.99 +72.69 +75.38", done.stdout)
    assert "95% interval" in done.stdout

    (out / "fl-seed1/predictions.json").write_text('{"version": 1, "polarities": {"LAP14": [0]}}')
    assert "fl-seed1/predictions.json does not fit" in reproduce(out, *MEMORY).stderr


def test_a_stopped_grid_goes_on_to_the_same_scores(grid, reproduce, tmp_path):
    flags = ["--setting", "tm-fl", "--seed", 0]
    with events.listening(lambda event: isinstance(event, StepFinished) and interrupt.request()):
        stopped = reproduce(tmp_path, *flags)
    assert stopped.returncode == 130
    assert "The same command again" in stopped.stderr
    assert "Resuming after step 1" in reproduce(tmp_path, *flags).stdout
    ours, theirs = (metrics(out / "tm-fl-seed0") for out in (tmp_path, grid[0]))
    assert (ours["datasets"], ours["history"]) == (theirs["datasets"], theirs["history"])


def test_a_final_fit_trains_on_the_dev_data_too(grid, reproduce, tmp_path):
    flags = ["--setting", "fl", "--seed", 0, "--final-fit"]
    assert "Trained on train and dev" in reproduce(tmp_path, *flags).stdout
    found = metrics(tmp_path / "fl-seed0")
    usual = metrics(grid[0] / "fl-seed0")["datasets"]["LAP14"]["examples"]
    expected = usual | {"train": usual["train"] + usual["dev"], "dev": 0}
    assert found["datasets"]["LAP14"]["examples"] == expected
    assert found["calibration"] is None
    assert "dev-share was 0.1" in reproduce(grid[0], *flags).stderr


def test_runs_with_other_settings_are_never_mixed(grid, exact, reproduce, tmp_path):
    longer = write_config(tmp_path, exact)
    done = command("reproduce", "--config", longer, "--out", grid[0], "--setting", "fl")
    assert done.returncode == 1
    assert "fl-seed0 has other settings: max-steps was 3" in done.stderr
    assert not (grid[0] / "fl-seed2").exists()


def test_the_sample_stands_in_for_nothing(small_benchmarks, exact, config, tmp_path, monkeypatch):
    def refusal(*flags):
        done = command("reproduce", "--out", tmp_path / "grid", "--seed", 0, *flags)
        assert done.returncode == 1
        return done.stderr

    assert "no benchmarks in" in refusal()
    assert not (tmp_path / "grid").exists()
    simulate(exact, max_steps=3, seed=0, out=tmp_path / "grid/tm-fl-seed0")
    small_benchmarks(monkeypatch)
    assert "is not on the benchmarks" in refusal("--config", config, "--setting", "tm-fl")
    assert "no topic corpus in" in refusal("--setting", "spread")


@pytest.mark.parametrize(
    ("flags", "settings", "message"),
    [
        (["--setting", "tmfl"], {}, "no setting 'tmfl'. Choose from single,"),
        (["--seed", -1], {}, "seed: Input should be greater than or equal to 0"),
        (["--preset", "huge"], {}, "preset: 'huge' is unknown"),
        (["--out", __file__], {}, "is a file"),
        ([], {"data": ["mine.csv"], "label-epsilon": 2}, "have no data, label-epsilon"),
        ([], {"mode": "secure"}, "secure mode takes 3 to 100 nodes, not 1"),
    ],
)
def test_a_fault_is_named_before_any_run(flags, settings, message, tmp_path):
    done = command("reproduce", "--config", write_config(tmp_path, settings), *flags)
    assert done.returncode == 1
    assert message in done.stderr


def test_by_default_it_is_the_papers_model_with_five_seeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = plan([], [], True, {}, None)
    assert len(cells) == 5 * 12
    assert (
        cells[-1].settings.output.out
        == tmp_path / "runs/reproduce/paper-final/absa-deberta-rest14-seed4"
    )
    assert {cell.settings.datasets.dev_share for cell in cells[:10]} == {0}
    assert cells[-1].settings.datasets.dev_share == 0.2
