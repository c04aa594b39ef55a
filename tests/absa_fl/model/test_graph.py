"""A model's graph gives the answers of its weights, in any batch and without torch."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.core.errors import AbsaError
from absa_fl.model.graph import writer
from absa_fl.model.graph.int8 import rounded_matrix
from absa_fl.model.graph.runtime import GraphRuntime
from absa_fl.model.loaded import LoadedModel
from absa_fl.model.torch_runtime import TorchRuntime
from tests.release.test_v1_files import assert_holds
from tests.support.models import build, on_torch, shaken
from tests.support.opinions import REVIEW, some_reviews, write_reviews
from tests.support.runs import ROOT, command, json_of

LISTED = {"Food": "soup", "Sky": {"examples": ["it rained", "then it rained"]}}


def saved(bundle, folder):
    bundle.save(folder, "quick", "random", card=lambda _: b"")
    return folder


@pytest.mark.parametrize("pooling", ["aspect", "sentence"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
def test_fp32_equals_the_weights(kind, pooling, encoder_of, topic_file, examples, tmp_path):
    bundle = build(encoder_of(kind), topic_file, pooling=pooling)
    inputs = bundle.featurizer().encode(examples[::9]).pooled(pooling)
    weights = TorchRuntime(shaken(bundle.classifier))
    graph = LoadedModel.load(saved(bundle, tmp_path / "model"), "cpu", "fp32")
    assert isinstance(graph.runtime, GraphRuntime)
    assert graph.featurizer.encode(examples[::9]).tokens.tolist() == inputs.tokens.tolist()
    for found, expected in zip(graph.runtime.infer(inputs), weights.infer(inputs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    alone = bundle.featurizer().encode(examples[::90], with_aspect=False)
    np.testing.assert_allclose(
        graph.runtime.lower_states(alone), weights.lower_states(alone), atol=1e-4
    )


def test_a_finder_finds_and_files_the_same_on_both_runtimes(opinion_run):
    reviews = some_reviews(60)
    found = absa_fl.load(opinion_run, precision="fp32").extract(reviews, categories=LISTED)
    assert_holds(found, on_torch(opinion_run).extract(reviews, categories=LISTED), 1e-4)
    assert {"Food", "Sky"} <= {one["category"] for text in found for one in text["opinions"]}


def test_the_default_is_int8_and_stays_near(opinion_run):
    reviews = some_reviews(60)
    rounded, exact = (
        absa_fl.load(opinion_run, precision=name).extract(reviews) for name in ("auto", "fp32")
    )
    assert rounded == absa_fl.load(opinion_run, precision="int8").extract(reviews) != exact
    polarities = [
        [[one["polarity"] for one in text["opinions"]] for text in found]
        for found in (rounded, exact)
    ]
    assert sum(first != second for first, second in zip(*polarities, strict=True)) <= 1


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_no_answer_depends_on_its_neighbours_or_on_the_cores(
    precision, opinion_run, reference, examples, monkeypatch
):
    def answers(results):
        return [{key: one[key] for key in one.keys() - {"line", "row"}} for one in results]

    reviews, pairs = (
        some_reviews(2200),
        [
            (f"{one.text[:-1]} {examples[-place].text}", one.aspect)
            for place, one in enumerate(examples)
        ],
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    together = absa_fl.load(opinion_run, precision=precision).extract(reviews)
    judged = absa_fl.load(reference, precision=precision).predict(pairs)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    finder, judge = (absa_fl.load(run, precision=precision) for run in (opinion_run, reference))
    assert answers(together[::50]) == answers(finder.extract(text)[0] for text in reviews[::50])
    assert answers(judged[::20]) == answers(judge.predict([pair])[0] for pair in pairs[::20])


def test_no_pair_of_rounded_weights_can_overflow_16_bits():
    source = np.random.default_rng(0)
    weight = source.choice([-1, 1], (64, 33)) * source.uniform(0.9, 1, (64, 33)).astype(np.float32)
    mean = source.normal(size=33)
    whole, steps, bias = rounded_matrix(weight, np.zeros(64), np.ones(33), mean)
    pairs = whole[:-1].astype(int).reshape(16, 2, 64)
    assert (
        255 * max(pairs.clip(min=0).sum(axis=1).max(), -pairs.clip(max=0).sum(axis=1).min()) < 2**15
    )
    np.testing.assert_allclose(mean @ whole * steps + bias, weight @ mean, atol=1e-6)


def test_a_model_that_rounding_would_change_stays_in_fp32(encoder, topic_file, tmp_path):
    bundle = build(encoder, topic_file)
    with torch.no_grad():  # One huge weight in each row leaves the others no level.
        for layer in shaken(bundle.classifier).encoder.encoder.layer:
            layer.output.dense.weight[:, 0] = 1e4
            layer.output.dense.weight[:, 1:] *= 10
            layer.intermediate.dense.bias[0] = -100
        bundle.classifier.head.weight *= 3
    folder = saved(bundle, tmp_path / "model")
    graph = Manifest.read(folder).graph
    assert (graph.precision, graph.int8_error > writer.MOST_INT8_ERROR) == ("fp32", True)
    assert not [*folder.glob("graph/*int8*")]
    assert LoadedModel.load(folder).runtime.precision == "fp32"
    assert isinstance(LoadedModel.load(folder, precision="int8").runtime, TorchRuntime)


def test_a_wrong_graph_is_not_kept_and_costs_no_model(encoder, topic_file, tmp_path, monkeypatch):
    monkeypatch.setattr("absa_fl.model.graph.encoder.first_position", lambda encoder: 1)
    shaken((bundle := build(encoder, topic_file)).classifier)
    folder = saved(bundle, tmp_path / "model")
    assert Manifest.read(folder).graph is None
    assert not (folder / "graph").exists()
    assert absa_fl.load(folder).predict("The soup was hot.", "soup")[0]["polarity"]
    assert "differs from its weights" in command("optimize", folder).stderr


def test_other_encoders_run_on_torch(encoder_of, topic_file, tmp_path):
    folder = saved(build(encoder_of("distilbert"), topic_file), tmp_path / "model")
    done = command("predict", folder, "--text", "The soup was hot.", "--aspect", "soup")
    assert (done.returncode, done.stderr) == (0, "")
    assert "runs only on torch" in command("optimize", folder).stderr
    with pytest.raises(AbsaError, match="int8 is for BERT"):
        absa_fl.load(folder, precision="int8")


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_torch_still_rounds_an_older_model_on_request(precision):
    folder, asked = ROOT / "tests/release/v2/student", ("The soup was hot.", "soup")
    exact, rounded = (
        absa_fl.load(folder, precision=name).predict(*asked) for name in ("auto", precision)
    )
    assert rounded != exact
    assert_holds(rounded, exact, 0.05)


@pytest.mark.parametrize(("name", "verb"), [("v2/finder", "extract"), ("v2/student", "predict")])
def test_optimize_gives_an_older_model_its_graph(name, verb, tmp_path):
    folder = shutil.copytree(ROOT / "tests/release" / name / "model", tmp_path / "model")
    asked = (
        verb,
        folder,
        "--text",
        "The soup was lovely .",
        *["--aspect=soup"] * (verb == "predict"),
    )
    before, weights = json_of(*asked), Manifest.read(folder).sha256
    assert f"absa-fl optimize {folder}" in command(*asked).stderr
    assert json_of("optimize", folder) == json_of("optimize", folder)
    assert Manifest.read(folder).sha256.items() > weights.items()
    assert_holds(json_of(*asked, "--precision=fp32"), before, 1e-4)
    assert not command(*asked).stderr


def test_a_damaged_graph_is_refused(opinion_run, tmp_path):
    folder = shutil.copytree(opinion_run / "model", tmp_path / "model")
    with (folder / "graph/encoder.int8.onnx").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(AbsaError, match=r"encoder\.int8\.onnx is missing or damaged"):
        absa_fl.load(folder)


def test_a_graph_holds_no_path_and_can_read_no_other_file(opinion_run, tmp_path, monkeypatch):
    folder = shutil.copytree(opinion_run / "model", tmp_path / "model")
    for file in (folder / "graph").iterdir():
        assert not any(
            str(place).encode() in file.read_bytes() for place in (ROOT, opinion_run, sys.prefix)
        )
    monkeypatch.chdir(tmp_path)
    graph = onnx.load(file := folder / "graph/complaint.onnx")
    tensor = graph.graph.initializer[0]
    Path("own.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "own.bin")
    tensor.ClearField("raw_data")
    file.write_bytes(graph.SerializeToString())
    with pytest.raises(AbsaError, match="cannot be run"):
        GraphRuntime(folder, "fp32")


def test_no_use_of_a_graph_imports_torch_or_flower(opinion_run, tmp_path):
    model, reviews = str(opinion_run), str(write_reviews(tmp_path / "r.csv", some_reviews(40)))
    commands = [
        ["extract", model, reviews, "--categories=Food,Sky"],
        ["predict", model, "--text", REVIEW, "--aspect=soup", "--explain"],
        ["evaluate", model, str(opinion_run.parent / "site.csv")],
        ["insights", model, reviews, f"--out={tmp_path / 'page.html'}"],
    ]
    code = f"""
import json, sys, absa_fl, absa_fl.cli, absa_fl.service.server
for arguments in {commands!r}:
    try:
        absa_fl.cli.main(arguments)
    except SystemExit as end:
        assert not end.code, arguments
absa_fl.load({model!r}).extract({REVIEW!r})
print(json.dumps([*sys.modules]))
"""
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert {"torch", "transformers", "flwr", "scipy", "onnx"}.isdisjoint(
        json.loads(said.splitlines()[-1])
    )
