"""The scores of whole opinions in a run's outputs, and what its card says the model can find."""

import re

import pytest
from huggingface_hub import ModelCard

from absa_fl.config.manifest import Manifest
from absa_fl.data.categories import read_categories
from absa_fl.runs.card import card
from tests.absa_fl.runs.test_trackers import scalars
from tests.support.opinions import CATEGORIES
from tests.support.runs import command, metrics, simulate

KINDS = {"complaints": "complaint_f1", "categories": "category_f1", "quads": "quad_f1"}


def shown_in(run):
    """Return the terminal's results, the report without its tags, and the card."""
    said = command("simulate", "--resume", "--out", run).stdout
    report = re.sub(r"<[^>]+>", " ", (run / "report.html").read_text())
    texts = said, report, (run / "model/README.md").read_text()
    return [" ".join(text.split()) for text in texts]


def card_scores(run):
    results = ModelCard.load(run / "model/README.md").data.eval_results
    return {result.metric_type: result.metric_value for result in results}


def test_each_output_has_the_scores(opinion_run):
    said, report, _ = shown_in(opinion_run)
    test = metrics(opinion_run)["datasets"]["site"]["test"]
    for kind, key in KINDS.items():
        figures = [f"{100 * test[kind][name]:.2f}" for name in ("precision", "recall", "f1")]
        row = " ".join(["site", kind, *figures, str(test[kind]["gold"])])
        assert (row in said, row in report) == (True, True)
        assert card_scores(opinion_run)[key] == round(test[kind]["f1"], 4)


def test_data_without_whole_opinions_shows_no_such_score(lexicon_run):
    for text in shown_in(lexicon_run):
        assert not re.search("Whole opinions|Complaint|Quad", text)


@pytest.fixture(scope="module")
def spanless_run(lexicon, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spanless")
    kinds = ["it rained {},,Weather,negative", "lovely {},,Food,positive"]
    rows = [kinds[number % 2].format("and " * number) for number in range(40)]
    rows.append("the soup,soup,Food,positive")  # No held-out row has an aspect.
    (file := folder / "site.csv").write_text("\n".join(["text,aspect,category,polarity", *rows]))
    return simulate(lexicon, data=[file], epochs=1, track="tensorboard", out=folder / "run")


def test_data_with_categories_alone_has_their_scores_and_none_for_aspects(spanless_run):
    said, report, _ = shown_in(spanless_run)
    assert all("site categories" in text and "site quads" not in text for text in (said, report))
    assert re.search(r"site 0 [\d.]+ 0 - - - -", said)
    assert "accuracy" not in report
    evaluated = command("evaluate", spanless_run, spanless_run.parent / "site.csv", "--split=test")
    assert ("categories" in evaluated.stdout, "macro-F1" in evaluated.stdout) == (True, False)
    assert set(card_scores(spanless_run)) == {"complaint_f1", "category_f1"}
    tracked = {key for key in scalars(spanless_run) if key.startswith("test/dataset-1/")}
    assert tracked == {"test/dataset-1/complaint_f1", "test/dataset-1/category_f1"}


def test_the_card_says_what_the_model_can_find(opinion_run, lexicon_run):
    whole, named_only = (shown_in(run)[2] for run in (opinion_run, lexicon_run))
    for claim in ("also finds complaints", "any list of categories", "training data: `"):
        assert (claim in whole, claim in named_only) == (True, False)
    for claim in ("so it misses those", "has not learnt to read categories"):
        assert (claim in whole, claim in named_only) == (False, True)
    assert ", ".join(f"`{name}`" for name in CATEGORIES) in whole


def test_the_card_names_a_category_as_text_and_shows_no_example(opinion_run):
    manifest = Manifest.read(opinion_run / "model")
    listed = read_categories({"<b>a\n# b": {"description": "secret", "examples": ["secret"]}})
    manifest.extraction = manifest.extraction.model_copy(update={"categories": listed})
    text = card(manifest, None).decode()
    assert ("`<b>a # b`" in text, "secret" in text) == (True, False)
