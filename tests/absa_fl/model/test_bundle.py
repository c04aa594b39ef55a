import json
import shutil

import pytest
import safetensors.torch

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from tests.support.runs import ROOT, command, metrics


@pytest.fixture
def moved(reference, tmp_path):
    return shutil.copytree(reference / "model", tmp_path / "elsewhere")


def test_a_moved_model_gives_the_reported_scores(moved, reference, encoder):
    model = absa_fl.load(moved, precision="fp32")
    for name, expected in metrics(reference)["datasets"].items():
        for split in ("dev", "test"):
            scored = model.evaluate(SAMPLE / name, split=split)
            assert scored["confusion"] == expected[split]["confusion"]
    assert not any(str(encoder) in file.read_text() for file in moved.rglob("*.json"))


@pytest.mark.parametrize(
    "name", ["head.safetensors", "topics.safetensors", "encoder/tokenizer.json", "model.json"]
)
@pytest.mark.parametrize("fault", ["missing", "cut short"])
def test_a_damaged_folder_names_the_file(moved, name, fault):
    if fault == "missing":
        (moved / name).unlink()
    else:
        (moved / name).write_bytes((moved / name).read_bytes()[:-9])
    with pytest.raises(AbsaError, match=name):
        ModelBundle.load(moved)


def test_saving_replaces_a_model_and_removes_what_a_killed_save_left(moved):
    (moved.parent / f"{moved.name}.12345678.partial" / moved.name).mkdir(parents=True)
    ModelBundle.load(moved).save(moved, "quick", "pretrained", lambda manifest: b"A new card.")
    assert list(moved.parent.iterdir()) == [moved]
    assert (moved / "README.md").read_bytes() == b"A new card."


@pytest.fixture
def without_graph(tmp_path):
    return shutil.copytree(ROOT / "tests/release/v2/finder/model", tmp_path / "model")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "name", ["graph/mine.onnx", "graph/notes.json", "graph/encoder.onnx/notes.txt", "graph"]
)
def test_optimize_refuses_a_users_file_in_the_graphs_place(name, without_graph):
    (own := without_graph / name).parent.mkdir(parents=True, exist_ok=True)
    own.write_text("The user's own.")
    if name != "graph":
        (without_graph / "graph/encoder.json").write_text("[]")
    before, done = contents(without_graph), command("optimize", without_graph)
    assert (done.returncode, "Move it" in done.stderr) == (1, True)
    assert name.removesuffix("/notes.txt") in done.stderr
    assert contents(without_graph) == before


def test_optimize_removes_nothing_through_a_link(without_graph, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "encoder.onnx").write_text("The user's own.")
    (without_graph / "graph").symlink_to(elsewhere)
    assert "in the way" in command("optimize", without_graph).stderr
    assert (elsewhere / "encoder.onnx").read_text() == "The user's own."


def test_optimize_replaces_what_a_killed_one_left(without_graph, opinion_run):
    left = shutil.copytree(opinion_run / "model/graph", without_graph / "graph")
    assert {"encoder.int8.json", "category_names.onnx"} < {file.name for file in left.iterdir()}
    for file in left.iterdir():
        file.write_bytes(b"cut short")
    assert command("optimize", without_graph).returncode == 0
    assert Manifest.read(without_graph).graph
    assert b"cut short" not in contents(left).values()


def test_a_later_format_asks_for_an_upgrade(moved):
    (moved / "model.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(AbsaError, match=r"version 99\. Upgrade"):
        ModelBundle.load(moved)


def test_an_encoder_without_its_tokenizer_is_refused(encoder, tmp_path):
    shutil.copytree(encoder, tmp_path / "e", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(AbsaError, match="tokenizer"):
        load_encoder(str(tmp_path / "e"))


def test_an_encoder_is_never_filled_up_with_random_weights(encoder, tmp_path):
    file = shutil.copytree(encoder, tmp_path / "e") / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    del weights["encoder.layer.1.output.dense.weight"]
    safetensors.torch.save_file(weights, file)
    with pytest.raises(AbsaError, match=r"lack encoder\.layer\.1\.output"):
        load_encoder(str(file.parent))


def test_an_encoder_takes_no_kernels_from_the_hub(encoder):
    assert not load_encoder(str(encoder))[0].train().use_kernels
