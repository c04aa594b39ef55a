"""Questions that a model cannot answer, and the context in which it answers the others."""

import json
import shutil

import numpy as np
import pytest

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.data.document import POLARITIES
from absa_fl.inference.results import NOT_LEARNT
from absa_fl.tasks.readability import CANNOT_READ
from tests.support.files import CASES, as_csv
from tests.support.runs import command, json_of, simulate
from tests.support.tiny import sample_examples

FILLER = "We parked behind the station and walked along the river for a while. "
SOUP = "The soup was wonderful but the waiter was terribly rude."


def shares(results):
    return np.array([list(result["probabilities"].values()) for result in results])


def record(run):
    return json.loads((run / "model/model.json").read_text())["learnt_from"]


def site(file, row=lambda one: [one.text, one.aspect]):
    rows = [[*row(one), POLARITIES[one.label]] for one in sample_examples()[:40]]
    file.write_text(as_csv([["text", "aspect", "label"], *rows]))
    return file


@pytest.fixture
def without_record(reference, tmp_path):
    """The reference's model, with no record of what it learnt from."""
    folder = shutil.copytree(reference / "model", tmp_path / "model")
    Manifest.read(folder).model_copy(update={"learnt_from": None}).write(folder)
    return folder


def test_an_absent_aspect_is_skipped_unless_asked_for(reference, model):
    done = command("predict", reference, CASES / "absent-aspect.csv", "--json")
    assert [(r["polarity"], r["skipped"]) for r in json.loads(done.stdout)] == [
        (None, NOT_LEARNT)
    ] * 2
    assert done.stderr.count("--absent-aspects") == 1
    forced = json_of("predict", reference, CASES / "absent-aspect.csv", "--absent-aspects")
    assert [r["note"] for r in forced if r["polarity"]] == ["aspect not in its text"] * 2
    assert model.predict(CASES / "absent-aspect.csv", absent_aspects=True) == forced


def test_a_model_whose_training_is_unknown_skips_and_cuts_nothing(without_record, reference, model):
    absent = json_of("predict", without_record, CASES / "absent-aspect.csv")
    assert absent == model.predict(CASES / "absent-aspect.csv", absent_aspects=True)
    file = CASES / "long-review.csv"
    assert json_of("predict", without_record, file) == json_of(
        "predict", reference, file, "--context", "text"
    )
    assert absa_fl.load(without_record, context="sentence").predict(file) == model.predict(file)


@pytest.mark.parametrize("mode", ["split", "secure"])
def test_a_model_records_what_it_learnt_from_and_passes_that_on(mode, exact, tmp_path):
    plain = site(tmp_path / "plain.csv")
    categories = site(tmp_path / "categories.csv", lambda one: [one.text, "ambience"])
    reviews = site(tmp_path / "reviews.csv", lambda one: [FILLER * 3 + one.text, one.aspect])
    short = exact | {"mode": mode, "max_steps": 1, "nodes": 3}
    run = simulate(short, data=[plain, categories, reviews], out=tmp_path / "run")
    assert record(run) == {"absent_aspects": True, "whole_reviews": True}
    model = absa_fl.load(run)
    assert model.predict(SOUP, "parking")[0]["polarity"]
    alone, inside = shares(model.predict(CASES / "long-review.csv"))
    assert np.abs(alone - inside).max() > 1e-5

    if mode == "split":  # Both modes share the code that passes it on.
        more = {"data": [plain], "max_steps": 1, "device": "cpu"}
        assert record(simulate(more, start_from=run, out=tmp_path / "more")) == record(run)


def test_a_few_misspelt_aspects_and_a_small_site_of_reviews_do_not_count(exact, tmp_path):
    slips = iter(["suop"] * 2)
    sites = [site(tmp_path / f"{name}.csv") for name in "ab"] + [
        site(tmp_path / "slips.csv", lambda one: [one.text, next(slips, one.aspect)]),
        site(tmp_path / "reviews.csv", lambda one: [FILLER * 3 + one.text, one.aspect]),
        site(tmp_path / "long.csv", lambda one: ["well, " * 30 + one.text, one.aspect]),
    ]
    run = simulate(exact, data=sites, max_steps=1, out=tmp_path / "run")
    assert record(run) == {"absent_aspects": False, "whole_reviews": False}


def test_a_model_of_sentences_judges_an_aspect_in_its_sentence(model):
    alone, inside = model.predict(CASES / "long-review.csv", explain=True)
    np.testing.assert_allclose(shares([inside]), shares([alone]), atol=1e-6)
    shift = len(FILLER) * 4
    assert (inside["text"][shift:][: len(SOUP)], inside["start"]) == (SOUP, alone["start"] + shift)
    assert [(w["word"], w["start"] - shift) for w in inside["words"]] == [
        (w["word"], w["start"]) for w in alone["words"]
    ]
    mentions = model.summarize([f"  {inside['text']}"], "soup")["mentions"]
    assert [one["start"] for one in mentions] == [inside["start"] + 2]
    np.testing.assert_allclose(shares(mentions), shares([alone]), atol=1e-6)


def test_an_unreadable_text_is_skipped_with_one_warning(reference, model):
    done = command("predict", reference, CASES / "unknown-script.csv", "--json")
    results = json.loads(done.stdout)
    assert [(one["polarity"], CANNOT_READ in one["skipped"]) for one in results] == [
        (None, True)
    ] * 3
    assert " ".join(done.stderr.split()).count("cannot read") == 1
    assert "lines 2, 3, 4" in " ".join(done.stderr.split())

    texts = ["อาหาร แย่มาก soup", "ซุปอร่อยมาก soup", "The soup was hot 😀"]
    with pytest.warns(UserWarning, match="cannot read") as warned:
        results = model.predict(texts, "soup")
    assert ["skipped" in result for result in results] == [True, True, False]
    assert len(warned) == 1
    with pytest.raises(absa_fl.AbsaError, match="The texts are in Thai"):
        model.evaluate([{"text": "อาหารแย่มาก", "aspect": "อาหาร", "label": "negative"}])
