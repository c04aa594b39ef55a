"""`simulate --folds`, from the command line and from Python."""

import subprocess
import sys

import numpy as np
import pytest

import absa_fl
from absa_fl.config.resolve import from_run_config
from absa_fl.core import events, interrupt
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.runs.events import StepFinished
from tests.support.runs import command, json_of, metrics, simulate, write_config

FILES = [SAMPLE / "films", SAMPLE / "laptops"]
STEPS = 2


@pytest.fixture(scope="module")
def added_later(exact, tmp_path_factory):
    """A finished run, whose folds are stopped in the third trial and then resumed."""
    out, steps = tmp_path_factory.mktemp("folds"), []
    config = write_config(tmp_path_factory.mktemp("config"), exact, data=[*map(str, FILES)])
    json_of("simulate", "--config", config, "--max-steps", STEPS, "--out", out)

    def stop(event):
        if isinstance(event, StepFinished):
            steps.append(event)
            if len(steps) == 2 * STEPS + 1:
                interrupt.request()

    with events.listening(stop):
        stopped = command("simulate", "--resume", "--folds", 2, "--out", out)
    return out, stopped, command("simulate", "--resume", "--out", out)


def test_stopped_folds_go_on_after_the_finished_trials(added_later):
    out, stopped, resumed = added_later
    assert stopped.returncode == 130
    assert f"simulate --resume --out {out}" in stopped.stderr
    assert "Training the federation" in stopped.stdout
    assert "Training the federation" not in resumed.stdout
    assert "Was it worth joining, on all rows?" in resumed.stdout
    assert "cross-validation in 2 folds" in (out / "report.html").read_text()
    assert not (out / ".absa-fl-trials").exists()
    assert json_of("simulate", "--resume", "--out", out) == metrics(out)


@pytest.mark.parametrize(("key", "data"), [("test", FILES), ("alone", FILES[:1])])
def test_folds_add_up_to_uninterrupted_runs_of_each_fold(key, data, added_later, exact, tmp_path):
    given = exact | {"data": data, "max_steps": STEPS, "folds": 2}
    runs = [metrics(simulate(given, fold=fold, out=tmp_path / str(fold))) for fold in (1, 2)]
    confusion = np.sum([run["datasets"]["films"]["test"]["confusion"] for run in runs], axis=0)
    films = metrics(added_later[0])["datasets"]["films"]
    assert films["folds"][key]["confusion"] == confusion.tolist()
    assert films["folds"]["comparison"]["rows"] == sum(films["examples"].values())


def test_folds_compare_a_secure_federation_too(exact, tmp_path):
    given = exact | {"mode": "secure", "rank": 2, "nodes": 3, "max_steps": 1}
    given |= {"label_epsilon": 2, "redact": True, "dev_share": 0}
    result = absa_fl.train(**given, data=FILES, folds=2, out=tmp_path)["datasets"]["films"]
    assert result["folds"]["comparison"]["rows"] == sum(result["examples"].values())


def test_folds_of_one_file_give_its_score(exact, tmp_path, capsys):
    result = absa_fl.train(**exact, data=FILES[0], folds=2, max_steps=1, dev_share=0, out=tmp_path)
    assert result["datasets"]["films"]["folds"]["comparison"] is None
    assert "cross-validated macro-F1" in capsys.readouterr().out


def test_folds_that_cannot_work_are_refused_before_training(exact, reference, tmp_path):
    (few := tmp_path / "few.csv").write_text(
        "text,aspect,label\n" + "".join(f"Soup {n} is hot,soup,positive\n" for n in range(8))
    )
    for given, message in [
        (exact | {"data": few}, "8 texts, which is too few for 5 folds"),
        (exact, "folds is for your own files"),
        ({"data": few, "start_from": reference}, "rows that it may have learnt"),
        (exact | {"data": few, "fold": 6}, "fold counts from 1 to folds"),
    ]:
        with pytest.raises(AbsaError, match=message):
            absa_fl.train(**given, folds=5, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["simulate", "--data", "missing.csv"], ["reproduce"]])
def test_missing_data_is_refused_before_torch_is_imported(arguments, tmp_path):
    code = "import sys, atexit, absa_fl.cli as m; "
    code += "atexit.register(lambda: print('torch' in sys.modules)); m.main(sys.argv[1:])"
    line = [sys.executable, "-c", code, *arguments, "--out", tmp_path]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "False\n", False)


def test_flwr_run_does_not_pass_over_folds(tmp_path):
    given = write_config(tmp_path, {"data": [str(FILES[0])], "folds": 2})
    with pytest.raises(AbsaError, match="folds needs many"):
        from_run_config({"config": str(given)})
