"""The model card, as Hugging Face's library and a Markdown reader see it."""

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
from absa_fl.runs.card import card, lineage_after, write_card
from absa_fl.runs.metrics import CORPUS, Metrics
from absa_fl.runs.ownership import is_unedited
from tests.absa_fl.core.outputs import modes, usual_umask  # noqa: F401
from tests.support.runs import ROOT, SITES, command, json_of, metrics, simulate, write_config
from tests.support.sites import Sites, serve


def card_of(model):
    return ModelCard.load(model / "README.md")


def scores(loaded):
    return {
        (one.dataset_name, one.metric_type): one.metric_value for one in loaded.data.eval_results
    }


def words(loaded):
    return " ".join(loaded.text.split())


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
    loaded = card_of(run / "model")
    assert loaded.data.pipeline_tag == task
    for name, result in metrics(run)["datasets"].items():
        assert scores(loaded)[name, "macro_f1"] == round(result["test"]["macro_f1"], 4)
        assert f"| `{name}` |" in loaded.text
        if pairs := result["test"].get("pairs"):
            assert scores(loaded)[name, "pair_f1"] == round(pairs["f1"], 4)
    assert re.findall(r"\*\*(\w+) mode\*\*", loaded.text) == [mode]
    assert all(said in words(loaded) for said in (__version__, "model-labelled"))
    assert str(run.parent) not in loaded.content

    (example,) = re.findall(r"```python\n(.*?)```", loaded.text, re.DOTALL)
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
    loaded = ModelCard(card(manifest, results).decode())
    assert loaded.data.base_model == "google-bert/bert-base-uncased"
    unknown = "origin of its encoder is not recorded"
    assert unknown not in loaded.text
    assert unknown in card_of(finding_reference / "model").text  # Its encoder was a folder.
    assert all(
        said in loaded.text for said in ("a" * 40, "Pontiki", "Xu et al., EMNLP", "CC BY 4.0")
    )


@pytest.mark.parametrize(
    "name", ["<script>x</script>", "a|b", "`x` [a](http://a.b) ![b](c)", "x\n---\n# y", "a: {b}"]
)
def test_a_sites_name_stays_text(name, reference):
    manifest, results = records(reference)
    results.datasets = {name: results.datasets["films"]}
    loaded, plain = ModelCard(card(manifest, results).decode()), " ".join(name.split())
    assert {dataset for dataset, _ in scores(loaded)} == {plain}
    cells = [one.children for one in MarkdownIt("js-default").parse(loaded.text) if one.children]
    assert [("code_inline", plain)] in [[(one.type, one.content) for one in cell] for cell in cells]


def test_an_owner_gets_a_card_that_tells_nothing_of_another(exact, tmp_path):
    def config(name):
        return {"out": str(tmp_path / name), "redact": name == "films"}

    run = serve(Sites(config=config), exact, max_steps=1, out=tmp_path / "run")
    loaded = card_of(tmp_path / "laptops")
    assert loaded.content == card_of(run / "model").content
    for file in ("README.md", "model.json"):
        assert not [name for name in SITES if name in (tmp_path / "laptops" / file).read_text()]
    mean = sum(one["test"]["macro_f1"] for one in metrics(run)["datasets"].values()) / 3
    assert scores(loaded)["Mean over the sites", "macro_f1"] == round(mean, 3)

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


@pytest.mark.usefixtures("usual_umask")
def test_adapt_keeps_an_edited_card_and_the_privacy_of_its_data(reference, tmp_path):
    shared = shutil.copytree(reference / "model", tmp_path / "shared")
    (shared / "README.md").write_text("Our terms.")
    (data := shutil.copyfile(ROOT / "examples/hotels.csv", tmp_path / "hotels.csv")).chmod(0o600)
    flags = "--data", data, "--config", write_config(tmp_path, {"max_steps": 1})
    adapt = "adapt", shared, *flags, "--out", tmp_path / "own", "--overwrite"
    assert json_of(*adapt)["kept"] == "shared"
    assert (tmp_path / "own/model/README.md").read_text() == "Our terms."
    assert modes(tmp_path / "own") == {0o600}
    assert "README.md" in "".join(command(*adapt).stderr.split())


def test_adapt_writes_the_card_that_a_shared_model_lacks(reference, tmp_path):
    shared = shutil.copytree(reference / "model", tmp_path / "shared")
    (shared / "README.md").unlink()
    AdaptFolder(tmp_path).write(shared, None, (), Adaptation.model_construct(kept="shared"))
    assert "**Split mode**" in card_of(tmp_path / "model").text
    assert is_unedited(tmp_path / "model/README.md")


def test_a_model_that_adapt_trained_alone_names_its_encoder_on_the_hub(reference, tmp_path):
    result = Adaptation.model_construct(kept="alone")
    AdaptFolder(tmp_path).write(
        reference / "model", BaseEncoder(name="a/b", revision=None), (), result
    )
    loaded = card_of(tmp_path / "model")
    assert (loaded.data.base_model, scores(loaded)) == ("a/b", scores(card_of(reference / "model")))


def test_a_model_without_a_lineage_gets_a_card_that_claims_only_what_is_known(reference, tmp_path):
    run = shutil.copytree(ROOT / "tests/release/v1/finished", tmp_path / "run")
    unknown, (manifest, results) = "data and mode are not recorded", records(run)
    write_card(run / "model", None)
    assert unknown in card_of(run / "model").text
    write_card(run / "model", results)
    assert unknown not in card_of(run / "model").text
    assert "**Split mode**" in card_of(run / "model").text

    later = Metrics.read(reference / "metrics.json")
    manifest.lineage = lineage_after(manifest.lineage, later)
    assert unknown in card(manifest, later).decode()


@pytest.mark.parametrize("trained", [True, False])
def test_a_students_card_says_whether_its_embeddings_show_its_text(trained):
    manifest = Manifest.read(ROOT / "tests/release/v2/student/model")
    manifest.student_word_tables = trained
    assert ("that text's tokens.\n" in card(manifest, None).decode()) == trained


@pytest.mark.parametrize("name", ["Hôtel du Nord (2026)", "a/b/c", "北", "plain_name-1.0"])
def test_a_data_sets_type_is_an_id_that_the_hub_accepts(name, reference):
    result = Metrics.read(reference / "metrics.json")
    result.datasets = {name: result.datasets["films"]}
    data = ModelCard(card(Manifest.read(reference / "model"), result).decode()).data
    assert (data.eval_results[0].dataset_name, data.language) == (name, ["en"])
    assert re.fullmatch(r"(?:[\w-]+/)?[\w.-]+", data.eval_results[0].dataset_type, re.ASCII)
