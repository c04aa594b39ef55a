"""The model that finds aspects gives the same logits on every backend, and as ONNX."""

import json

import numpy as np
import onnxruntime
import pytest
import torch

import absa_fl
from absa_fl.config.resolve import resolve_settings
from absa_fl.data.document import Document, Opinion
from absa_fl.model.backends.bucketed import BucketedBackend
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import place, place_to_predict
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.inputs import HeadNumber
from tests.support.literal import literal_unit_logits
from tests.support.models import CPU, shaken
from tests.support.opinions import CATEGORIES
from tests.support.runs import code_blocks, command, json_of
from tests.support.spans import marked
from topic_model.topics import Topics

TEXTS = [
    marked(
        "The wine list was long, but the hot soup was bad.",
        ("wine list", 1, "long"),
        ("soup", 0, "hot", "bad"),
    ),
    marked("We left."),
    marked("A bouillabaisse", ("bouillabaisse", 2), complete=False),
    Document(
        "Hot soup, but we left.",
        (Opinion(2, (4, 8), (0, 3), "soup"), Opinion(0, None, (17, 21), "the wine list")),
        has_words=True,
        all_opinions=True,
        categories=("the wine list", "waiter", "soup"),
    ),
    Document("Bad.", (Opinion(0, category="plot"),), categories=("battery life", "plot")),
]


@pytest.mark.parametrize("kind", ["bert", "roberta", "modernbert"])
def test_every_backend_gives_the_logits_of_the_plain_formulas(kind, topic_file, encoder_of):
    pretrained = load_encoder(str(encoder_of(kind)), 0.0)
    settings = resolve_settings({"find_aspects": True, "dropout": 0.0}).model
    bundle = ModelBundle.start(pretrained, Topics.load(topic_file), settings, 0, EXTRACTION)
    model = shaken(bundle.classifier)
    inputs = EXTRACTION.encode_labelled(bundle.featurizer(), TEXTS).inputs
    assert set(inputs.heads) == set(HeadNumber)
    place(model, CPU, "fp64")
    expected = literal_unit_logits(model, inputs).detach()
    torch.testing.assert_close(model(inputs), expected, rtol=0, atol=1e-9)
    if kind != "modernbert":
        model.backend = BucketedBackend()
        torch.testing.assert_close(model(inputs), expected, rtol=0, atol=1e-9)
    place_to_predict(model, CPU, "fp32")
    np.testing.assert_allclose(model.infer(inputs).logits, expected, atol=1e-4)


@pytest.mark.slow
def test_the_manuals_onnx_program_finds_what_the_model_does(lexicon_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert json_of("export", lexicon_run)["largest_difference"] < 1e-4
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["absa-fl"])["version"] == 4
    # It has not learnt whole opinions, and so has no output for them.
    assert [output.name for output in session.get_outputs()][-1] == "linked"
    assert (
        "not learnt to read" in command("export", lexicon_run, "--categories=A", "--out=b").stderr
    )
    (program,) = [one for one in code_blocks("docs/prediction.md", "python") if "onnx" in one]
    exec(program, names := {})
    text = "the wine list was long but the bouillabaisse was stale"
    (expected,) = absa_fl.load(lexicon_run).extract(text)
    assert len(expected["aspects"]) == 2
    assert list(names["extract"](text)) == [
        (one["aspect"], one["polarity"], [opinion["text"] for opinion in one["opinions"]])
        for one in expected["aspects"]
    ]


@pytest.mark.slow
@pytest.mark.parametrize("own_list", [False, True])
def test_the_manuals_onnx_program_files_complaints(own_list, opinion_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "list.toml").write_text(
        '[categories]\n"bad weather" = { examples = ["it rained"] }\nLeaving = "We went home."'
    )
    flags = ["--categories", file] * own_list
    assert json_of("export", opinion_run, *flags)["largest_difference"] < 1e-4
    (program,) = [one for one in code_blocks("docs/prediction.md", "python") if "onnx" in one]
    exec(program, names := {})
    assert names["about"]["categories"] == (["bad weather", "Leaving"] if own_list else CATEGORIES)
    found = [
        names["complaint"](text) for text in ("it rained", "we went home", "the soup was lovely")
    ]
    table = ModelBundle.load(opinion_run).classifier.encoder.get_input_embeddings().weight
    assert (tmp_path / "model.onnx").read_bytes().count(table.detach().numpy().tobytes()) == 1
    weather = "bad weather" if own_list else "Weather"
    assert found == [{"category": weather}, {"category": "Leaving"}, None]
