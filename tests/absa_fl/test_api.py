"""`absa_fl.train`, `load` and `Model`: their inputs, their faults and their examples."""

import csv
import doctest
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch

import absa_fl
from absa_fl import api
from absa_fl.data.pinned import SAMPLE
from tests.support.files import as_workbook
from tests.support.runs import (
    ROOT,
    assert_same_run,
    command,
    json_of,
    last_weights,
    metrics,
    simulate,
    write_config,
)

OWN_MEMORY = """
import torch

class Mean(torch.nn.Module):
    def __init__(self, w_phi, hidden_size):
        super().__init__()
        self.register_buffer("w_phi", w_phi)
        self.out = self.twin = torch.nn.Linear(w_phi.shape[1], hidden_size)

    def forward(self, h, words, mask):
        return self.out((self.w_phi[words] * mask[..., None]).sum(1))
"""


def test_python_trains_as_the_command_does_and_survives_a_ctrl_c(exact, reference, tmp_path):
    class Pressing(absa_fl.TopicMemory):
        calls = 0

        def forward(self, *read):
            Pressing.calls += 1
            if Pressing.calls == 5:
                os.kill(os.getpid(), signal.SIGINT)
            return super().forward(*read)

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt, match="saved after step 5"):
        absa_fl.train(config=write_config(tmp_path, exact), memory_class=Pressing, out=tmp_path)
    assert signal.getsignal(signal.SIGINT) is handler
    assert absa_fl.train(resume=True, out=str(tmp_path), seed=None) == metrics(tmp_path)
    assert_same_run(tmp_path, reference)


def test_a_memory_from_a_file_trains_predicts_and_is_asked_for(exact, tmp_path):
    (tmp_path / "own.py").write_text(OWN_MEMORY)
    flag, run = ["--memory-class", f"{tmp_path}/own.py:Mean"], tmp_path / "run"
    trained = json_of(
        "simulate", "--config", write_config(tmp_path, exact, max_steps=2), *flag, "--out", run
    )
    assert "memory.out.weight" in last_weights(run)
    scored = json_of("evaluate", run, SAMPLE / "films", *flag)
    assert scored["confusion"] == trained["datasets"]["films"]["test"]["confusion"]
    asked = ["predict", run, "--text", "Hot soup", "--aspect", "soup", "--explain"]
    assert json_of(*asked, *flag)[0]["topics"] == []
    assert "--memory-class FILE.py:Mean" in command(*asked).stderr
    with pytest.raises(absa_fl.AbsaError, match="do not fit TopicMemory"):
        absa_fl.load(run, memory_class=absa_fl.TopicMemory)


class Flat(absa_fl.TopicMemory):
    def forward(self, h, words, mask):
        return torch.zeros(len(h), 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lerning_rate": 1}, "Did you mean learning-rate"),
        ({"topics": "none.safetensors"}, "There is no topic file"),
        ({"data": "none.csv"}, "none.csv does not exist"),
        ({"memory_class": Flat}, "must return one tensor of h's shape"),
        ({"memory_class": dict}, "not a torch module"),
        ({"memory_class": "none.py:Memory"}, "Cannot load the memory"),
        ({"memory_class": "Memory"}, "my_memory.py:MyMemory"),
    ],
)
def test_faults_in_training_are_one_class(settings, message, exact, tmp_path):
    with pytest.raises(absa_fl.AbsaError, match=message):
        absa_fl.train(**exact | settings, out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["The soup was hot. " * 99], "give its aspect too"),
        ([["Hot soup", "soup"]], "Input 1 should be"),
        ([{"text": "Hot soup", "aspect": "soup"}], "list of rows"),
        ([[{"body text": "Hot soup", "aspect": "soup"}]], "no text (column|key)"),
        ([["a", "b"], ["a"]], "2 texts and 1 aspects"),
        ([{"text": ["Hot soup"]}, "soup"], "list of rows"),
        ([{"text": ["Hot soup"]}, ["soup"]], "list of texts"),
        ([None], "not NoneType"),
        ([None, "soup"], "not NoneType"),
        ([b"Hot soup", "soup"], "not bytes"),
        ([[b"Hot soup"], "soup"], "Input 1 has bytes"),
        (["Hot soup", 3], "list of aspects"),
        ([["Hot soup"], [["soup", "tea"]]], "Input 1 has list"),
        ([[("Hot soup", "soup")], "tea"], "Input 1 should be a text"),
        ([{"Hot soup", "Cold tea"}, ["soup", "tea"]], "no order"),
    ],
)
def test_inputs_in_the_wrong_form_are_explained(arguments, message, model):
    with pytest.raises(absa_fl.AbsaError, match=message):
        model.predict(*arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.evaluate(None), "list of records"),
        (lambda model: model.evaluate([]), "no usable example"),
        (lambda model: model.evaluate([("Hot soup", "soup", 1)]), "Input 1 should be a mapping"),
        (lambda model: model.evaluate([{"text": "Hot soup", "aspect": "soup"}]), "no label"),
        (lambda model: model.summarize(None, "soup"), "list of rows"),
        (lambda model: model.summarize(["Hot soup"], None), "list of aspects"),
        (lambda model: absa_fl.load(None), "not NoneType"),
    ],
)
def test_the_other_calls_explain_their_inputs_too(call, message, model):
    with pytest.raises(absa_fl.AbsaError, match=message):
        call(model)


def test_records_are_read_as_their_file_is(model):
    with (file := ROOT / "examples/films.csv").open(encoding="utf-8-sig") as stream:
        records = list(csv.DictReader(stream))
    assert model.evaluate(records, split="all") == model.evaluate(file, split="all")
    records[0]["Label"] = "postive"
    scores = model.evaluate(records, split="all")
    assert scores["skipped"]["unknown label"] == 1
    assert "'postive'" in scores["warnings"][0]

    texts = ["Hot soup, cold soup.", "The tea and the soup."]
    records = [{"Review": texts[0], "aspect": "hot", "start": 15}, {"Review": texts[1]}]
    assert model.predict(records, "soup") == model.predict(texts, "soup")
    assert [r["start"] for r in model.predict(records, ["soup", "tea"])] == [4, 4]

    placed = [{"text": texts[0], "start": 15}, {"text": texts[0], "aspect": "Soup", "start": 15}]
    assert [r["start"] for r in model.predict(placed, "soup")] == [15, 15]

    listed = [[{"term": "tea"}, {"term": "soup"}], []]
    results = model.predict([{"text": texts[1], "aspects": one} for one in listed])
    assert [(r["line"], r["start"]) for r in results] == [(1, 4), (1, 16), (2, None)]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_files_path_with_an_aspect_is_warned_of(model):
    for text in ("The soup was hot.", "~soup \0", "soup " * 999):
        model.predict(text, "soup")
    with pytest.warns(UserWarning, match="judged as a text"):
        model.predict(str(ROOT / "examples/films.csv"), "films")


def test_an_error_of_the_system_can_be_pickled(model, tmp_path):
    with pytest.raises(OSError, match="Check the path") as raised:
        model.predict(tmp_path / ("x" * 300))
    copy = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copy, absa_fl.AbsaError)
    assert isinstance(copy, type(raised.value.__cause__))
    assert str(copy) == str(raised.value)


def test_the_docstrings_examples_run(clone):
    (clone / "reviews.xlsx").write_bytes(as_workbook(sheet=[["Body", "Stars"], ["Hot soup", 5]]))
    brief = partial(api.train, max_steps=1, memory="off")
    names = {"absa_fl": SimpleNamespace(train=brief, load=api.load)}
    methods = [getattr(api.Model, name) for name in vars(api.Model) if not name.startswith("_")]
    for public in (api.train, api.load, api.Model, *methods):
        examples = doctest.DocTestParser().get_examples(public.__doc__)
        assert examples, public
        for example in examples:
            if example.want:
                assert f"{eval(example.source, names)!r}\n" == example.want
            else:
                exec(example.source, names)


ON_A_BARE_MACHINE = """
import sys
sys.modules.update(pandas=None, mlflow=None, tensorboard=None)
import json, absa_fl
model = absa_fl.load("mein Modèle")
print(json.dumps(model.predict("Hot soup", "soup", explain=True)))
absa_fl.train(**json.loads(sys.argv[1]), max_steps=1, out="run")
model.predict("Hot soup", "soup", as_frame=True)
"""


@pytest.mark.slow
def test_no_extra_is_needed_and_a_moved_model_needs_no_run_encoder_or_cache(exact, tmp_path):
    first = tmp_path / "first"
    encoder = shutil.copytree(exact["encoder"], first / "encoder")
    run = simulate(exact, encoder=str(encoder), max_steps=2, out=first / "run")
    (expected,) = absa_fl.load(run).predict("Hot soup", "soup", explain=True)
    shutil.move(run / "model", tmp_path / "mein Modèle")
    shutil.rmtree(first)
    bare = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    bare |= {"HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"}
    program = [sys.executable, "-c", ON_A_BARE_MACHINE, json.dumps(exact)]
    done = subprocess.run(program, cwd=tmp_path, env=bare, capture_output=True, text=True)
    assert "AbsaError: as_frame needs pandas" in done.stderr
    (result,) = json.loads(done.stdout.splitlines()[0])
    assert result["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)
    assert result["topics"][0]["words"] == expected["topics"][0]["words"]
