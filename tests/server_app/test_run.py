import shutil
import time
from statistics import fmean

import numpy as np
import pytest
from safetensors.numpy import load_file

from absa_fl.config.resolve import read_settings, resolve_settings, to_run_config
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds
from absa_fl.runs.folder import RunFolder
from absa_fl.simulation.engines import EmbeddedGrid
from absa_fl.tasks.base import POLARITY
from client_app.app import app as client_app
from server_app.federation import Federation
from server_app.nodes.manager import SimulatedNodes
from server_app.nodes.transport import NodeFailure
from server_app.split.mode import SplitMode
from tests.support.nodes import altering, failing_at, recording
from tests.support.runs import distance, last_weights, metrics, simulate
from topic_model.topics import Topics


def test_dev_picks_the_model_and_test_is_scored_once(exact, tmp_path):
    # The dev labels contradict the training labels, so the last epoch cannot be the best.
    data, log = [tmp_path / "films", tmp_path / "laptops"], []
    for folder in data:
        text = (shutil.copytree(SAMPLE / folder.name, folder) / "train.txt").read_text()
        wrong = {"-1": "0", "0": "1", "1": "-1"}
        (folder / "dev.txt").write_text("\n".join(wrong.get(x, x) for x in text.split("\n")))
    given = {"data": data, "epochs": 3, "batch_size": 32, "train_word_tables": True}
    result = metrics(simulate(exact, recording(log), **given, out=tmp_path))
    splits = [fields["split"] for kind, fields, _ in log if kind == "evaluate"]
    assert splits == ["dev"] * 6 + ["test"] * 2

    history = result["history"]
    assert history[-1]["loss"] < history[0]["loss"]
    means = [fmean(scores["macro_f1"] for scores in epoch["dev"].values()) for epoch in history]
    assert result["best_epoch"] == np.argmax(means) + 1 < 3
    saved = load_file(tmp_path / "model/head.safetensors")["head.weight"]
    assert (saved == load_file(tmp_path / "checkpoint.safetensors")["best/head.weight"]).all()
    assert (saved != last_weights(tmp_path)["head.weight"]).any()


@pytest.mark.parametrize("nodes", [1, 7])
def test_every_example_is_scored_under_its_data_set(nodes, exact, reference, tmp_path, monkeypatch):
    monkeypatch.setattr("server_app.split.training._SCORED_AT_ONCE", 10)
    result = metrics(simulate(exact, nodes=nodes, max_steps=1, out=tmp_path))
    assert len(result["nodes"]) == nodes
    for name, expected in metrics(reference)["datasets"].items():
        assert result["datasets"][name]["examples"] == expected["examples"]
        for split in ("dev", "test"):
            counted = np.sum(result["datasets"][name][split]["confusion"])
            assert counted == expected["examples"][split]
    for node in result["nodes"].values():
        held = sum(counts["test"] for counts in node["examples"].values())
        assert np.sum(node["test"]["confusion"]) == held
        assert sum(node["topic_attention"]) == pytest.approx(1)


def test_a_window_cuts_the_exchanges(exact, tmp_path):
    log = []
    simulate(exact, recording(log), nodes=1, window=8, batch_size=2, max_steps=17, out=tmp_path)
    sizes = [len(arrays["loss_rows"]) for kind, _, arrays in log if kind == "train"]
    assert sizes == [16, 16, 2]


@pytest.mark.parametrize(("nodes", "most"), [(8, 4), (9, 1)])
def test_many_nodes_get_a_window_by_default(nodes, most, exact, tmp_path):
    log = []
    simulate(exact, recording(log), nodes=nodes, max_steps=4, out=tmp_path)
    assert nodes * most / 2 < sum(kind == "train" for kind, _, _ in log) <= nodes * most


def test_a_random_memory_keeps_the_words_and_not_the_matrix(exact, topic_file, tmp_path):
    simulate(exact, memory="random", max_steps=1, out=tmp_path)
    random, pretrained = Topics.load(tmp_path / "topics.safetensors"), Topics.load(topic_file)
    assert random.vocabulary == pretrained.vocabulary
    assert abs(np.corrcoef(random.w_phi.ravel(), pretrained.w_phi.ravel())[0, 1]) < 0.15
    assert np.abs(last_weights(tmp_path)["memory.w_phi"] - random.w_phi).max() < 0.01


@pytest.mark.parametrize(
    ("began", "hardware", "given", "precision"),
    [
        ("auto", "first", "auto", "bf16"),
        ("auto", "second", "auto", "fp32"),
        ("auto", "first", "fp32", "fp32"),
        ("bf16", "second", "auto", "bf16"),
    ],
)
def test_a_resumed_run_chooses_its_precision_again_only_on_other_hardware(
    began, hardware, given, precision, exact, tmp_path, monkeypatch, capsys
):
    def move_to(name, fastest):
        monkeypatch.setattr("server_app.initial_model.hardware_name", lambda _: name)
        monkeypatch.setattr("server_app.initial_model.choose_precision", lambda *_: fastest)

    move_to("first", "bf16")
    brief = {"nodes": 1, "max_steps": 2, "window": 1}
    with pytest.raises(NodeFailure):
        simulate(exact, failing_at("train", 2), precision=began, **brief, out=tmp_path)
    assert read_settings(tmp_path / "settings.toml")["precision"] == "bf16"
    move_to(hardware, "fp32")
    simulate(exact, precision=given, resume=True, out=tmp_path)
    assert metrics(tmp_path)["training"]["precision"] == precision
    assert ("can resume with --precision fp32" in capsys.readouterr().out) == (began == "bf16")


def test_the_benchmarks_stand_beside_the_papers_figures(
    exact, small_benchmarks, tmp_path, monkeypatch, capsys
):
    small_benchmarks(monkeypatch)
    result = metrics(simulate(exact, max_steps=1, out=tmp_path))
    assert result["data"] == {"source": "benchmarks"}
    assert result["paper"]["macro_f1"] == {"LAP14": 0.7678, "REST14": 0.7758, "TWITTER": 0.7354}
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("REST14"))
    assert row.split()[-2:] == [
        f"{100 * result['datasets']['REST14']['test']['macro_f1']:.2f}",
        "77.58",
    ]


def test_one_predicted_class_gets_a_warning(exact, tmp_path, capsys):
    file = tmp_path / "happy.txt"
    file.write_text("".join(f"The $T$ was good on day {day}.\nsoup\n1\n" for day in range(40)))
    result = metrics(simulate(exact, data=[file], epochs=5, out=tmp_path / "run"))
    assert "only one class, positive, on the test data of happy" in result["warnings"][0]
    assert result["warnings"][0] in capsys.readouterr().out


def test_a_start_that_divided_users_files_otherwise_gets_a_warning(
    exact, reference, tmp_path, capsys
):
    def printed(start, out):
        simulate(brief, start_from=start, out=tmp_path / out)
        return " ".join(capsys.readouterr().out.split())

    brief = {"data": [SAMPLE / "films"], "max_steps": 1, "device": "cpu", "precision": "fp32"}
    by_count = simulate(exact | brief, hold_out="by-count", out=tmp_path / "by-count")
    assert "by another rule" in printed(by_count, "first")
    assert "by another rule" not in printed(reference, "second")  # It has only seen the sample.


def test_a_loss_that_is_not_finite_ends_the_run(exact, tmp_path):
    with pytest.raises(AbsaError, match=r"not finite at step \d+.*--learning-rate"):
        simulate(exact, learning_rate=1e30, precision="fp32", out=tmp_path)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("name", "change", "fault"),
    [
        ("gradient", lambda g: g * np.nan, "not finite"),
        ("gradient", lambda g: g + np.inf, "not finite"),
        ("gradient", lambda g: g[:, :2], "wrong shape"),
        ("gradient", lambda g: g.astype(np.float32), "or type"),
        ("gradient", lambda g: g * 1e6, "out of range"),
        ("gradient", np.abs, "no label can give"),
        ("loss", lambda loss: loss * 1e9, "out of range"),
        ("tokens", lambda ids: ids + 100_000, "out of range"),
        ("tokens", lambda ids: ids[1:], "wrong shape"),
        ("segments", lambda ids: ids + 2, "out of range"),
        ("lengths", lambda lengths: lengths * 0, "out of range"),
        ("spans", lambda spans: spans + 500, "outside their examples"),
        ("words", lambda ids: -1 - ids, "out of range"),
        ("confusion", lambda counts: counts * 0, "counts other examples"),
        ("losses", lambda losses: -losses, "out of range"),
    ],
)
def test_a_wrong_answer_is_refused_and_names_its_node(name, change, fault, exact, tmp_path):
    with pytest.raises(NodeFailure, match=f"node-1 sent .*`{name}`.*{fault}"):
        simulate(exact, altering(name, change), nodes=1, max_steps=1, out=tmp_path)


def test_a_silent_node_is_not_waited_for_without_end():
    class Lossy(EmbeddedGrid):
        def pull_messages(self, message_ids):
            return []

    settings = resolve_settings({"wait": 0.05})
    grid = Lossy(client_app, 1, to_run_config(settings))
    with pytest.raises(NodeFailure, match=r"Too few nodes: waited 0\.05 s"):
        Federation(SimulatedNodes(grid, settings.federation, SplitMode.rules), POLARITY).register()


def test_a_run_is_replaced_only_on_request_and_once_the_new_one_can_start(
    exact, reference, tmp_path
):
    run = shutil.copytree(reference, tmp_path / "run")
    (run / "notes.txt").write_text("mine")
    with pytest.raises(AbsaError, match="already holds a run"):
        simulate(exact, out=run)
    with pytest.raises(AbsaError, match="Cannot load the encoder"):
        simulate(exact, encoder="./nowhere", overwrite=True, out=run)
    with pytest.raises(AbsaError, match="would remove the encoder"):
        simulate(exact, encoder=str(run / "model/encoder"), overwrite=True, out=run)
    assert distance(last_weights(run), last_weights(reference)) == 0

    simulate(exact, max_steps=1, overwrite=True, out=run)
    assert metrics(run)["training"]["steps"] == 1
    assert (run / "notes.txt").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(exact, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(AbsaError, match="Another run"):
        simulate(exact, out=tmp_path)


def test_resuming_notices_changed_data_and_a_damaged_checkpoint(exact, tmp_path):
    file, run = tmp_path / "site.txt", tmp_path / "run"
    text = (SAMPLE / "films/train.txt").read_text()
    file.write_text(text)
    with pytest.raises(NodeFailure):
        simulate(exact, failing_at("train", 3), data=[file], out=run)
    file.write_text(text.replace("\n-1\n", "\n1\n", 1))
    with pytest.raises(AbsaError, match=r"data.*has changed"):
        simulate({"resume": True, "out": run})

    file.write_text(text)
    content = bytearray((run / "checkpoint.safetensors").read_bytes())
    content[-100] ^= 1
    (run / "checkpoint.safetensors").write_bytes(content)
    with pytest.raises(AbsaError, match=r"checkpoint\.safetensors is damaged"):
        simulate({"resume": True, "out": run})


def test_embedded_nodes_may_encode_for_longer_than_the_wait(exact, tmp_path):
    def slow(message, context):
        time.sleep(0.1 * (message.metadata.message_type == kinds.ENCODE))
        return client_app(message, context)

    run = simulate(exact, slow, wait=0.05, node_timeout=0.05, nodes=1, max_steps=1, out=tmp_path)
    assert metrics(run)["training"]["steps"] == 1
