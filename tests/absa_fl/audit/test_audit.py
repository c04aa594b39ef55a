import json

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel

from absa_fl.audit import run as audit
from absa_fl.audit.results import RareWords
from absa_fl.audit.token_states import TokenStates
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation.components import Components
from absa_fl.model.adapters import fixed_projection
from absa_fl.privacy.redaction import Redactor
from tests.support.runs import command, json_of


@pytest.fixture(scope="module")
def tiny(encoder, topic_file):
    return "audit", "--encoder", encoder, "--topics", topic_file, "--canaries", 0, "--epochs", 1


@pytest.fixture(scope="module")
def terms(tmp_path_factory):
    file = tmp_path_factory.mktemp("terms") / "terms.txt"
    file.write_text("battery\nsoup\nthe plot\n")
    return file


@pytest.fixture(scope="module")
def done(tiny, terms):
    return command(*tiny, "--redact-terms", terms, "--label-epsilon", 1, "--json")


@pytest.fixture(scope="module")
def result(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_split_mode_gives_everything_away(result, done):
    split = result["split"]
    assert (result["examples"], split["text"], split["labels"]) == (283, 1, 1)
    assert split["redactable_recovered"] == split["redactable"] > 10
    assert split["examples"][0]["text_read"] in done.stderr
    assert "Finding nothing is no proof" in done.stderr


def test_protections_keep_what_they_promise(result):
    protected = result["split_protected"]
    assert protected["labels_expected"] == pytest.approx(np.e / (np.e + 2))
    assert protected["labels"] == pytest.approx(protected["labels_expected"], abs=0.08)
    assert protected["redactable"] == result["split"]["redactable"]
    shown = [
        [one["text"] for one in result[row]["examples"]] for row in ("split", "split_protected")
    ]
    assert shown[0] == shown[1]
    assert protected["redactable_recovered"] == 0


def test_secure_mode_gives_no_more_than_guessing_and_the_control_does(result):
    secure = result["secure"]
    assert secure["text"] == 0
    assert secure["labels"] <= result["labels_by_guessing"] < 0.5
    assert secure["words"] <= secure["words_by_guessing"] < result["split"]["words"] == 1
    assert not RareWords(**secure["rare_words"]).beyond_guessing
    assert RareWords(**result["control"]["rare_words"]).beyond_guessing
    assert result["control"]["text_by_attack"]["changed rows"] == 1


def test_a_redaction_that_fails_is_found(tiny, terms, monkeypatch):
    monkeypatch.setattr(Redactor, "__call__", lambda self, mention: mention)
    result = json_of(*tiny, "--data", SAMPLE / "laptops", "--redact-terms", terms, "--examples", 30)
    assert result["split_protected"]["redactable_recovered"] > 0


def test_without_masks_a_lone_example_gives_its_label_away(tiny, monkeypatch):
    arguments = *tiny, "--examples", 5, "--batch-size", 3, "--round-steps", 1
    result = json_of(*arguments)
    assert result["control"]["labels_by_attack"]["the head's bias"] == 1
    assert result["secure"]["labels"] < 1

    # The same leak in the product itself must show in secure mode's own row.
    monkeypatch.setitem(audit._CONTROLS, "secure", Components(draw_masks=audit._no_masks))
    assert json_of(*arguments)["secure"]["labels"] == 1


def test_an_adapters_update_names_the_tokens_that_its_layer_has_read():
    torch.manual_seed(0)
    shape = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 128}
    encoder = BertModel(BertConfig(vocab_size=3000, num_hidden_layers=3, **shape)).eval()
    read, name = [5, 77, 1234], "encoder.layer.1.attention.self.query"
    states = encoder(torch.tensor([[1, *read, 2]]), output_hidden_states=True).hidden_states[1]
    projected = states[0, 1:-1].detach() @ fixed_projection(name, 128, 128).T
    update = {f"encoder.{name}.lora_B.default.weight": (torch.randn(128, 3) @ projected).numpy()}
    attack = TokenStates(encoder, lambda text: {"input_ids": [1, 2]})
    assert sorted(attack.tokens_in(update)) == read
    assert not attack.tokens_in(
        {key: np.random.default_rng(0).normal(size=(128, 128)) for key in update}
    )


def test_a_fault_in_a_file_is_named(tiny, tmp_path):
    (tmp_path / "site.csv").write_text("a,b\n1,2\n")
    done = command(*tiny, "--data", tmp_path / "site.csv")
    assert (done.returncode, "site.csv" in done.stderr) == (1, True)
    assert "--examples is from 1" in command(*tiny, "--examples", 0).stderr
