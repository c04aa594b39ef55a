"""The model card, as Hugging Face's library and a Markdown reader see it."""

import json
import re
import shutil

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import absa_fl
from absa_fl._version import __version__
from absa_fl.adaptation.result import Adaptation
from absa_fl.adaptation.run import AdaptFolder
from absa_fl.config.manifest import BaseEncoder, Manifest
from absa_fl.data.pinned import SAMPLE
from absa_fl.runs.card import card
from absa_fl.runs.metrics import Metrics
from absa_fl.runs.ownership import is_unedited
from absa_fl.training.topics import CORPUS
from tests.support.runs import ROOT, SITES, command, json_of, metrics, simulate, write_config
from tests.support.sites import Sites, serve


def card_of(model):
    return ModelCard.load(model / "README.md")


def scores(found):
    return {
        (one.dataset_name, one.metric_type): one.metric_value for one in found.data.eval_results
    }


def words(found):
    return " ".join(found.text.split())


def records(run):
    return Manifest.read(run / "model"), Metrics.read(run / "metrics.json")


@pytest.mark.parametrize(
    ("fixture", "mode", "task"),
    [
        ("reference", "Split", "text-classification"),
        ("secure_reference", "Secure", "text-classification"),
        ("finding_reference", "Split", "token-classification"),
    ],
)
def test_it_has_the_runs_scores_and_its_example_runs(fixture, mode, task, request, capsys):
    run = request.getfixturevalue(fixture)
    found = card_of(run / "model")
    assert found.data.pipeline_tag == task
    for name, result in metrics(run)["datasets"].items():
        assert scores(found)[name, "macro_f1"] == round(result["test"]["macro_f1"], 4)
        assert f"| `{name}` |" in found.text
        if pairs := result["test"].get("pairs"):
            assert scores(found)[name, "pair_f1"] == round(pairs["f1"], 4)
    assert re.findall(r"\*\*(\w+) mode\*\*", found.text) == [mode]
    assert all(said in words(found) for said in (__version__, "model-labelled"))
    assert str(run.parent) not in found.content

    (example,) = re.findall(r"```python\n(.*?)```", found.text, re.DOTALL)
    capsys.readouterr()
    exec(example.replace("MODEL", str(run / "model")), {})
    assert "'text': 'The soup was hot" in capsys.readouterr().out


def test_public_data_keeps_its_credit_in_a_model_that_goes_on_training(
    exact, small_benchmarks, tmp_path, monkeypatch
):
    small_benchmarks(monkeypatch)
    first = simulate(exact, benchmark="TWITTER", max_steps=1, out=tmp_path / "first")
    data = [ROOT / "examples/films.csv"]
    second = simulate({"data": data}, start_from=first, max_steps=1, out=tmp_path / "second")
    credit = "| `TWITTER` | Dong et al., ACL 2014 | songyouwei/ABSA-PyTorch | mirror repo MIT; data"
    for run in (first, second):
        assert credit in card_of(run / "model").text
        assert "Pontiki" not in card_of(run / "model").text
    assert "its trainer's own data" in words(card_of(second / "model"))
    assert {name for name, _ in scores(card_of(second / "model"))} == {"films"}
    assert str(tmp_path) not in (second / "model/README.md").read_text()


def test_spans_topics_and_the_encoder_are_credited(finding_reference):
    manifest, results = records(finding_reference)
    manifest.lineage[0].benchmarks, results.topics.origin = ["LAP14"], CORPUS
    manifest.base_encoder = BaseEncoder(name="google-bert/bert-base-uncased", revision="a" * 40)
    found = ModelCard(card(manifest, results).decode())
    assert found.data.base_model == "google-bert/bert-base-uncased"
    unknown = "origin of its encoder is not recorded"
    assert unknown not in found.text
    assert unknown in card_of(finding_reference / "model").text  # Its encoder was a folder.
    assert all(
        said in found.text for said in ("a" * 40, "Pontiki", "Xu et al., EMNLP", "CC BY 4.0")
    )


@pytest.mark.parametrize(
    "name", ["<script>x</script>", "a|b", "`x` [a](http://a.b) ![b](c)", "x\n---\n# y", "a: {b}"]
)
def test_a_sites_name_stays_text(name, reference):
    manifest, results = records(reference)
    results.datasets = {name: results.datasets["films"]}
    found, plain = ModelCard(card(manifest, results).decode()), " ".join(name.split())
    assert {dataset for dataset, _ in scores(found)} == {plain}
    cells = [one.children for one in MarkdownIt("js-default").parse(found.text) if one.children]
    assert [("code_inline", plain)] in [[(one.type, one.content) for one in cell] for cell in cells]


def test_an_owner_gets_a_card_that_tells_nothing_of_another(exact, tmp_path):
    def config(name):
        return {"out": str(tmp_path / name), "redact": name == "films"}

    run = serve(Sites(config=config), exact, max_steps=1, out=tmp_path / "run")
    found = card_of(tmp_path / "laptops")
    assert found.content == card_of(run / "model").content
    for file in ("README.md", "model.json"):
        assert not [name for name in SITES if name in (tmp_path / "laptops" / file).read_text()]
    mean = sum(one["test"]["macro_f1"] for one in metrics(run)["datasets"].values()) / 3
    assert scores(found)["Mean over the sites", "macro_f1"] == round(mean, 3)

    manifest, results = records(run)
    results.datasets["films"].test = None  # Now a site could work out the other's score.
    of_two = ModelCard(card(manifest, results).decode())
    assert (of_two.data.eval_results, "None is given" in of_two.text) == (None, True)


def test_an_edited_card_loads_and_is_never_replaced(exact, reference, tmp_path):
    run, config = shutil.copytree(reference, tmp_path / "run"), write_config(tmp_path, exact)
    again = "simulate", "--config", config, "--max-steps", 1, "--out", run, "--overwrite"
    file = run / "model/README.md"
    written = file.read_text()
    file.write_text(edited := written.replace("grants no licence", "grants our licence"))
    assert absa_fl.load(run).predict("Hot soup", "soup")[0]["polarity"]
    assert command("simulate", "--resume", "--out", run).returncode == 0
    done = command(*again)
    assert (done.returncode, file.read_text()) == (1, edited)
    assert str(file) in "".join(done.stderr.split())

    file.unlink()
    assert absa_fl.load(run).predict("Hot soup", "soup")[0]["polarity"]
    command("simulate", "--resume", "--out", run)
    assert file.read_text() == written
    assert command(*again).returncode == 0


@pytest.mark.parametrize("text", ["Our terms.", None], ids=["edited", "missing"])
def test_adapt_keeps_the_shared_models_card(text, reference, tmp_path):
    file = shutil.copytree(reference / "model", tmp_path / "shared") / "README.md"
    file.write_text(text) if text else file.unlink()
    flags = "--data", SAMPLE / "films", "--config", write_config(tmp_path, {"max_steps": 1})
    adapt = "adapt", file.parent, *flags, "--out", tmp_path / "own", "--overwrite"
    assert json_of(*adapt)["kept"] == "shared"
    assert (text or "**Split mode**") in (tmp_path / "own/model/README.md").read_text()
    assert is_unedited(tmp_path / "own/model/README.md") == (text is None)
    if text:
        assert "README.md" in "".join(command(*adapt).stderr.split())


def test_a_model_that_adapt_trained_alone_names_its_encoder_on_the_hub(reference, tmp_path):
    result = Adaptation.model_construct(kept="alone")
    AdaptFolder(tmp_path).write(reference / "model", BaseEncoder(name="a/b", revision=None), result)
    found = card_of(tmp_path / "model")
    assert (found.data.base_model, scores(found)) == ("a/b", scores(card_of(reference / "model")))


def test_a_model_from_before_cards_gets_one_that_claims_nothing_unknown(reference, tmp_path):
    run = shutil.copytree(reference, tmp_path / "run")
    stored = json.loads((file := run / "model/model.json").read_text())
    del stored["lineage"]
    file.write_text(json.dumps(stored | {"version": 4}))
    more = simulate(
        {"data": [SAMPLE / "films"]}, start_from=run, max_steps=1, out=tmp_path / "more"
    )
    assert "data and mode are not recorded" in card_of(more / "model").text
    assert "bundled sample, which is model-written and" not in words(card_of(more / "model"))


@pytest.mark.parametrize("name", ["Hôtel du Nord (2026)", "a/b/c", "北", "plain_name-1.0"])
def test_a_data_sets_type_is_an_id_that_the_hub_accepts(name, reference):
    result = Metrics.read(reference / "metrics.json")
    result.datasets = {name: result.datasets["films"]}
    data = ModelCard(card(Manifest.read(reference / "model"), result).decode()).data
    assert (data.eval_results[0].dataset_name, data.language) == (name, ["en"])
    assert re.fullmatch(r"(?:[\w-]+/)?[\w.-]+", data.eval_results[0].dataset_type, re.ASCII)
