"""Every family of encoders, from its tokenizer to a saved model's predictions."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification

import absa_fl
from absa_fl.config.presets import PRESETS
from absa_fl.config.resolve import read_settings, resolve_settings
from absa_fl.data.document import Mention
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_config, load_encoder
from absa_fl.model.hardware import choose_precision, place
from absa_fl.tasks.base import cross_entropy
from absa_fl.training.trainer import Trainer
from tests.support.literal import literal_logits
from tests.support.models import CPU, build, shaken
from tests.support.nodes import failing_at
from tests.support.runs import command, metrics, simulate
from tests.support.tiny import save_encoder, sentencepiece_model

BERTS, ROBERTAS = ["[CLS]", "[SEP]", "[SEP]"], ["<s>", "</s>", "</s>", "</s>"]
SPECIAL_TOKENS = {
    "bert": BERTS,
    "roberta": ROBERTAS,
    "xlm-roberta": ROBERTAS,
    "deberta": BERTS,
    "deberta-v2": BERTS,
    "modernbert": BERTS,
}


@pytest.fixture(scope="module", params=SPECIAL_TOKENS)
def family(request, encoder_of):
    return encoder_of(request.param)


@pytest.fixture(scope="module")
def site(examples, tmp_path_factory):
    """A few rows, since these tests are about the encoders and not about learning."""
    file = tmp_path_factory.mktemp("site") / "site.txt"
    rows = (
        f"{e.text.replace(e.aspect, '$T$', 1)}\n{e.aspect}\n{e.label - 1}\n" for e in examples[::6]
    )
    file.write_text("".join(rows))
    return file


def test_a_pair_has_its_tokenizers_format_and_the_span_is_the_aspect(family):
    bundle = ModelBundle.start(load_encoder(str(family)), None, resolve_settings({}).model, seed=0)
    featurizer, tokenizer = bundle.featurizer(), bundle.tokenizer
    text = "the battery life is long, the battery life is short"
    for aspect, start in [("battery life", 4), ("battery life", 30), ("the", 0), ("short", 46)]:
        inputs = featurizer.encode([Mention(text, aspect, start)])
        ids, (first, after) = inputs.tokens.tolist(), inputs.spans[0]
        assert ids == tokenizer(text, aspect)["input_ids"]
        special = [one for one in ids if one in tokenizer.all_special_ids]
        assert tokenizer.convert_ids_to_tokens(special) == SPECIAL_TOKENS[family.name]
        assert tokenizer.decode(ids[first:after]).strip() == aspect
        assert tokenizer.decode(ids[1:first]).replace(" ,", ",").strip() == text[:start].strip()


@pytest.mark.parametrize(
    ("kind", "mode"),
    [(kind, "split") for kind in SPECIAL_TOKENS]
    # All other tests of secure mode have BERT, and XLM-R has RoBERTa's layers.
    + [(kind, "secure") for kind in ("roberta", "deberta", "deberta-v2", "modernbert")],
)
def test_it_trains_saves_and_predicts(kind, mode, encoder_of, exact, site, examples, tmp_path):
    family, adapters = encoder_of(kind), {"rank": 2, "nodes": 3} if mode == "secure" else {}
    changes = {"encoder": str(family), "precision": "fp32", "dropout": 0.1, "max_steps": 2}
    run = simulate(exact | changes | adapters, mode=mode, data=[site], out=tmp_path)
    before, after = (
        load_file(one / "model.safetensors") for one in (family, run / "model/encoder")
    )
    moved = [name for name in after if not torch.equal(before[name], after[name])]
    assert any(".0." in name for name in moved)

    assert (run / "model/graph").is_dir() == (kind in ("bert", "roberta", "xlm-roberta"))
    model, chosen = absa_fl.load(run, precision="fp32"), examples[::80]
    scored = metrics(run)["datasets"]["site"]["test"]
    assert model.evaluate(site, split="test")["confusion"] == scored["confusion"]
    bundle = ModelBundle.load(run)
    bundle.classifier.eval()
    expected = (literal_logits(bundle, chosen) / bundle.temperature).softmax(dim=1)
    results = model.predict([(one.text, one.aspect, one.start) for one in chosen])
    found = [list(result["probabilities"].values()) for result in results]
    np.testing.assert_allclose(found, expected.detach(), atol=1e-5)


@pytest.mark.parametrize("kind", ["deberta", "deberta-v2"])
def test_debertas_logits_and_gradients_equal_transformers_classifier(kind, encoder_of, examples):
    """Its pooler is made the identity, since our output layer reads the first token itself."""
    folder, chosen = str(encoder_of(kind)), examples[::50]
    settings = resolve_settings({"preset": "deberta", "dropout": 0.0}).model
    bundle = ModelBundle.start(load_encoder(folder, 0.0), None, settings, seed=0)
    place(ours := shaken(bundle.classifier), CPU, "fp64")
    width = ours.head.in_features
    pooler = {"pooler_hidden_act": "linear", "pooler_hidden_size": width}
    theirs = AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3, **pooler)
    theirs.double().eval().deberta.load_state_dict(ours.encoder.state_dict())
    theirs.classifier.load_state_dict(ours.head.state_dict())
    theirs.pooler.dense.load_state_dict({"weight": torch.eye(width), "bias": torch.zeros(width)})

    labels = np.array([example.label for example in chosen])
    texts, aspects = zip(*((example.text, example.aspect) for example in chosen), strict=True)
    batch = bundle.tokenizer(texts, aspects, padding=True, return_tensors="pt")
    assert not batch["attention_mask"].all()
    expected = theirs(**batch).logits  # Its own loss would be in fp32.
    torch.nn.functional.cross_entropy(expected, torch.from_numpy(labels)).backward()
    logits = ours.train()(bundle.featurizer().encode(chosen))
    gradient = cross_entropy(logits.detach().numpy(), labels).gradient
    logits.backward(torch.from_numpy(gradient / len(chosen)))

    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-8)
    for parts in ((ours.encoder, theirs.deberta), (ours.head, theirs.classifier)):
        own, other = ({name: w.grad for name, w in part.named_parameters()} for part in parts)
        assert any(values.any() for values in own.values())
        torch.testing.assert_close(own, other, rtol=0, atol=1e-8)


def test_where_bf16_is_faster_all_but_deberta_v1_take_it(family, topic_file, monkeypatch, examples):
    monkeypatch.setattr("absa_fl.model.hardware._seconds", lambda fp32, bf16: [1, 0.1])
    assert choose_precision(CPU, load_config(str(family))) == "fp32"  # It is too narrow to time.
    monkeypatch.setattr("absa_fl.model.hardware._NARROWEST", 0)
    chosen = choose_precision(CPU, load_config(str(family)))
    assert chosen == ("fp32" if family.name == "deberta" else "bf16")
    bundle = build(family, topic_file, chosen, dropout=0.1)
    inputs = bundle.featurizer().encode(examples[:8])
    bundle.classifier.train()(inputs).square().sum().backward()
    assert 0 < bundle.classifier.encoder.get_input_embeddings().weight.grad.norm() < torch.inf
    if family.name == "deberta":
        with pytest.raises(absa_fl.AbsaError, match="DeBERTa v1 cannot run in bf16"):
            place(bundle.classifier, CPU, "bf16")


def test_with_layer_decay_each_lower_layer_moves_less(family, exact, examples):
    settings = resolve_settings(exact | {"layer_decay": 0.5, "weight_decay": 0})
    bundle = ModelBundle.start(load_encoder(str(family)), None, settings.model, seed=0)
    weights = dict(bundle.classifier.named_parameters())
    before = {name: weight.clone() for name, weight in weights.items()}
    trainer = Trainer(bundle.classifier, settings.optimizer, seed=0, total_steps=1)
    logits = trainer.forward(bundle.featurizer().encode(examples[:8]))
    trainer.backward(cross_entropy(logits, np.zeros(8, dtype=int)).gradient)
    moved = [
        max((weights[name] - before[name]).abs().max().item() for name in weights if part in name)
        for part in ("head.", ".1.", ".0.", ".embeddings.")
    ]
    # AdamW's first step is the rate itself.
    assert moved == pytest.approx([3e-3, 3e-3, 1.5e-3, 0.75e-3], rel=0.01)


def as_microsoft_publishes(kind, name, hub):
    """A hub cache whose model has no safetensors, and for v3 no tokenizer.json."""
    repository, commit = hub / f"models--{name.replace('/', '--')}", "0" * 40
    folder = save_encoder(repository / "snapshots" / commit, kind)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    weights = load_file(folder / "model.safetensors")
    torch.save({f"deberta.{key}": weights[key] for key in weights}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    if kind == "deberta-v2":
        (folder / "tokenizer.json").unlink()
        (folder / "spm.model").write_bytes(sentencepiece_model())
        (folder / "tokenizer_config.json").write_text(json.dumps({"vocab_type": "spm"}))
    return folder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.mark.parametrize(
    ("kind", "name"),
    [("deberta", PRESETS["deberta"]["encoder"]), ("deberta-v2", "microsoft/deberta-v3-base")],
)
def test_the_deberta_preset_on_microsofts_files(kind, name, hub, site, tmp_path):
    as_microsoft_publishes(kind, name, hub)
    run = simulate(
        {"preset": "deberta", "encoder": name, "max_steps": 2}, data=[site], out=tmp_path / "run"
    )
    assert metrics(run)["topics"] is None
    assert (run / "model/encoder/model.safetensors").exists()
    done = command("predict", run, "--text", "The soup was hot.", "--aspect", "soup")
    assert done.returncode == 0, done.stderr


def test_a_folder_may_be_in_torchs_format_and_no_other_model_of_the_hub(hub):
    folder = as_microsoft_publishes("deberta", "someone/deberta-base", hub)
    with pytest.raises(absa_fl.AbsaError, match="safetensors"):
        load_encoder("someone/deberta-base")
    assert load_encoder(str(folder))[0].config.model_type == "deberta"
    torch.save({"code": print}, folder / "pytorch_model.bin")
    with pytest.raises(absa_fl.AbsaError, match="Weights only load failed"):
        load_encoder(str(folder))


def test_a_run_keeps_to_the_revision_that_it_began_with(hub, tmp_path):
    name, run = PRESETS["deberta"]["encoder"], tmp_path / "run"
    snapshot = as_microsoft_publishes("deberta", name, hub)
    with pytest.raises(absa_fl.AbsaError, match="disk is gone"):
        simulate({"preset": "deberta", "max_steps": 2}, failing_at("train", 4), out=run)
    assert read_settings(run / "settings.toml")["encoder_revision"] == snapshot.name
    (snapshot.parent.parent / "refs/main").write_text("f" * 40)  # The hub has moved on.
    assert metrics(simulate({"resume": True}, out=run))["training"]["steps"] == 2
    assert (
        resolve_settings({"encoder": "other"}, run / "settings.toml").model.encoder_revision is None
    )
