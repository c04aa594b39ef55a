import json

import numpy as np
import pytest
import torch

from absa_fl.audit.attacks import InputSpace, ReadableUpdate
from absa_fl.audit.record import Source
from absa_fl.data.pinned import SAMPLE
from absa_fl.launch import audit
from absa_fl.privacy.redaction import Redactor
from absa_fl.protocol.components import Components
from tests.support.runs import command, json_of


@pytest.fixture(scope="module")
def tiny(encoder, topic_file):
    return "audit", "--encoder", encoder, "--topics", topic_file, "--canaries", 0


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


def test_an_adapters_update_names_the_embeddings_that_it_read():
    source = np.random.default_rng(0)
    table, read = source.normal(size=(3000, 128)), [5, 77, 1234]
    update = np.sign(source.normal(size=(12, 3)) @ table[read])  # As AdamW's first step.
    weights = {"layer.0.query.lora_A.weight": update}
    found = InputSpace(torch.tensor(table).float()).tokens_in(ReadableUpdate(Source((1,)), weights))
    assert sorted(found) == read


def test_a_fault_in_a_file_is_named(tiny, tmp_path):
    (tmp_path / "site.csv").write_text("a,b\n1,2\n")
    done = command(*tiny, "--data", tmp_path / "site.csv")
    assert (done.returncode, "site.csv" in done.stderr) == (1, True)
    assert "--examples is from 1" in command(*tiny, "--examples", 0).stderr
