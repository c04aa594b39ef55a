"""The answers for named aspects, their explanations and their sums."""

import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

import absa_fl
from absa_fl.data.datasets import find_datasets, split_examples
from absa_fl.data.document import POLARITIES
from absa_fl.data.pinned import SAMPLE
from absa_fl.model.bundle import ModelBundle
from tests.support.files import as_csv
from tests.support.literal import literal_logits
from tests.support.runs import metrics, simulate
from tests.support.tiny import sample_examples


def shares(results):
    return np.array([list(result["probabilities"].values()) for result in results])


def pairs(examples):
    return [(example.text, example.aspect, example.start) for example in examples]


def test_results_keep_their_inputs_order_across_chunks(reference):
    model = absa_fl.load(reference, precision="fp32")
    examples = sample_examples()[::40]
    inputs = pairs(examples)
    for place, odd in [(0, ("", "soup")), (7, None), (8, ("Soup", float("nan"))), (99, {})]:
        inputs.insert(place, odd)
    times = 1 + 1024 // len(inputs)  # That is more than a chunk.
    results = model.predict(inputs * times)
    assert [result["line"] for result in results] == list(range(1, times * len(inputs) + 1))
    reasons = ["no text", *[None] * 6, "no text", "no aspect"]
    reasons += [*[None] * (len(examples) - 6), "no text"]
    assert [result.get("skipped") for result in results] == reasons * times
    logits = literal_logits(ModelBundle.load(reference), examples).detach()
    expected = (logits / metrics(reference)["calibration"]["temperature"]).softmax(dim=1)
    scored = shares(result for result in results if result["polarity"])
    np.testing.assert_allclose(scored, expected.repeat(times, 1), atol=1e-5)


def test_a_stream_reads_only_what_it_needs(model):
    endless = ((f"The soup was hot on day {day}.", "soup") for day in itertools.count())
    assert next(model.stream(endless))["start"] == 4
    assert "day 1024" in next(endless)[0]


def test_the_temperature_is_the_best_for_the_pooled_dev_data(reference):
    dev = [
        e for dataset in find_datasets([], SAMPLE).datasets for e in split_examples(dataset)["dev"]
    ]
    logits = literal_logits(ModelBundle.load(reference), dev).detach()
    labels, fitted = torch.tensor([e.label for e in dev]), metrics(reference)["calibration"]

    def loss(temperature):
        return torch.nn.functional.cross_entropy(logits / temperature, labels).item()

    best = min(np.geomspace(0.25, 16, 999), key=lambda t: len(dev) * loss(t) + np.log(t) ** 2 / 2)
    assert fitted["temperature"] == pytest.approx(best, rel=0.02)
    assert fitted["dev_loss_before"] == pytest.approx(loss(1), abs=1e-5)
    assert fitted["dev_loss_after"] == pytest.approx(loss(fitted["temperature"]), abs=1e-5)


@pytest.mark.parametrize("pooling", ["aspect", "sentence"])
def test_an_aspect_that_occurs_twice(pooling, exact, tmp_path):
    things, rows = ["soup", "pizza", "wine", "screen", "plot", "ending", "music", "fan"], []
    for thing, other in itertools.permutations(things, 2):
        text = f"good {thing} with {other} but bad {thing}"
        rows += [[text, thing, "pos", 0], [text, thing, "neg", 1]]
    (tmp_path / "f.csv").write_text(as_csv([["text", "span", "label", "ordinal"], *rows]))
    length = {"epochs": 5} if pooling == "aspect" else {"max_steps": 1}
    run = simulate(exact | length, data=[tmp_path / "f.csv"], pooling=pooling, out=tmp_path / "r")
    text = "good pizza with soup but bad pizza"
    by_offset = absa_fl.load(run).predict([(text, "pizza", 5), (text, "pizza", 29)])
    by_ordinal = absa_fl.load(run).predict([{"text": text, "span": "pizza", "ordinal": 1}])
    np.testing.assert_allclose(shares(by_ordinal), shares(by_offset[1:]), atol=1e-5)
    warned = "In 112 examples the aspect occurs twice" in " ".join(metrics(run)["warnings"])
    if pooling == "aspect":
        assert [result["polarity"] for result in by_offset] == ["positive", "negative"]
        assert not warned
        assert "note" not in by_offset[0]
    else:
        np.testing.assert_allclose(*shares(by_offset), atol=1e-5)
        assert warned
        assert "cannot tell" in by_offset[0]["note"]


def test_an_aspect_far_beyond_the_length_limit_is_read_in_its_context(model):
    texts = [
        f"{far} {'the ' * 900}{near} soup" for far, near in ("ab", "cb", ("a", "cold and bland"))
    ]
    results = model.predict(texts, "soup")
    assert [result["start"] for result in results] == [len(text) - 4 for text in texts]
    same, other_far, other_near = shares(results)
    np.testing.assert_allclose(same, other_far, atol=1e-6)
    assert np.abs(same - other_near).max() > 1e-3


def test_the_aspects_case_changes_nothing(model):
    results = model.predict("Great pizza, poor service.", ["pizza", " PIZZA "])
    assert [(r["aspect"], r["start"]) for r in results] == [("pizza", 6), ("PIZZA", 6)]
    np.testing.assert_allclose(*shares(results), atol=1e-6)


def test_emoji_accents_and_text_without_spaces_train_and_predict(exact, tmp_path):
    verdicts = {"positive": ["很好", "😍", "génial"], "negative": ["很差", "😡", "décevant"]}
    rows = [
        [f"第{n}天{aspect}{gap}{verdict}", aspect, label]
        for n in range(8)
        for aspect, gap in [("服务", ""), ("バッテリー", ""), ("crème", " ")]
        for label in verdicts
        for verdict in verdicts[label]
    ]
    (tmp_path / "f.csv").write_text(as_csv([["text", "aspect", "label"], *rows]), "utf-8")
    # XLM-R's kind of tokenizer: pieces of unsegmented text, which mark their spaces.
    pieces = Tokenizer(models.BPE(unk_token="<unk>"))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    trainer = trainers.BpeTrainer(vocab_size=10, special_tokens=special, show_progress=False)
    pieces.train_from_iterator([row[0] for row in rows], trainer)
    pieces.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token="<pad>").save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model("xlm-roberta", vocab_size=99, intermediate_size=32, **sizes)
    AutoModel.from_config(config).save_pretrained(tmp_path)

    data = [tmp_path / "f.csv"]
    run = simulate(
        exact,
        data=data,
        encoder=str(tmp_path),
        epochs=6,
        learning_rate=1e-2,
        dev_share=0,
        train_word_tables=True,
        out=tmp_path / "run",
    )
    results = absa_fl.load(run).predict([row[:2] for row in rows[:18]], explain=True)
    assert [(r["start"], r["polarity"]) for r in results] == [(3, row[2]) for row in rows[:18]]
    assert results[1]["words"][0]["word"] == "😍"
    assert results[1]["topics"] == metrics(run)["warnings"] == []

    with pytest.raises(absa_fl.AbsaError, match="Most texts of f are in Chinese"):
        simulate(exact, data=data, max_steps=1, out=tmp_path / "english")


def test_an_explanation_can_be_checked_by_deleting_its_words(model, reference):
    text = " Sadly the hot soup was bland, and cold"
    (result,) = model.predict(text, "soup", explain=True)
    effects = [word["effect"] for word in result["words"]]
    assert len(effects) == 5
    assert effects == sorted(effects, key=abs, reverse=True)
    for word in result["words"]:
        first, last = word["start"], word["start"] + len(word["word"])
        assert text[first:last] == word["word"] != "soup"
        (without,) = model.predict(text[:first] + text[last:], "soup")
        lost = [one["probabilities"][result["polarity"]] for one in (result, without)]
        assert word["effect"] == pytest.approx(lost[0] - lost[1], abs=1e-5)

    attention = [topic["attention"] for topic in result["topics"]]
    assert attention == sorted(attention, reverse=True)
    assert 4 / 6 <= sum(attention) < 1
    for topic in result["topics"]:
        assert topic["words"] == metrics(reference)["topics"]["top_words"][topic["topic"] - 1]
    assert model.predict("soup", "soup", explain=True)[0]["words"] == []


def test_a_summary_counts_each_mention_and_invents_none(model):
    reviews = ["Battery good, battery life bad.", "The service was nice.", None, "Two batteries."]
    found = model.summarize(reviews, "battery|batteries|battery life, ICE,ice")
    mentions = found["mentions"]
    assert [(m["line"], m["aspect"], m["start"]) for m in mentions] == [
        (1, "battery", 0),
        (1, "battery", 14),
        (4, "battery", 4),
    ]
    asked = [(reviews[0], "battery", 0), (reviews[0], "battery life"), (reviews[3], "batteries")]
    np.testing.assert_allclose(shares(mentions), shares(model.predict(asked)), atol=1e-6)
    counts = {p: sum(m["polarity"] == p for m in mentions) for p in POLARITIES}
    score = (counts["positive"] - counts["negative"]) / 3
    assert found["summary"] == {
        "battery": {"reviews": 2, "mentions": 3, **counts, "score": score},
        "ICE": {"reviews": 0, "mentions": 0, **dict.fromkeys(POLARITIES, 0), "score": None},
    }
    assert (found["reviews"], found["without_mention"], found["skipped"]) == (3, 1, {"no text": 1})


def test_a_folder_cannot_make_its_reader_import_anything(reference, tmp_path):
    folder = shutil.copytree(reference / "model", tmp_path / "model")
    (tmp_path / "code.py").write_text("raise SystemExit")
    manifest = json.loads((folder / "model.json").read_text())
    manifest["memory_class"] = f"{tmp_path / 'code.py'}:Memory"
    (folder / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(absa_fl.AbsaError, match="holds no code"):
        absa_fl.load(folder)
