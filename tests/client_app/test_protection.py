"""Redaction and label noise on an owner's node, as the server meets them."""

import csv
import json
import stat
from dataclasses import asdict

import numpy as np
import pytest

import absa_fl
from absa_fl.data.document import SPLITS, Document, Opinion
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds, records
from absa_fl.tasks.encoding import Featurizer
from client_app.config import NodeOptions
from client_app.protection import protection
from tests.support.files import as_csv
from tests.support.machines import new_federation
from tests.support.owned import own_node
from tests.support.runs import SITES, assert_same_run, command, metrics, simulate
from tests.support.sites import Sites, serve
from tests.support.tiny import sample_examples

ROWS = [(e.text, e.aspect, ("negative", "neutral", "positive")[e.label]) for e in sample_examples()]


@pytest.fixture
def seen(encoder, tmp_path):
    """Everything that a server can get from a node with these rows."""
    featurizer = asdict(
        Featurizer((encoder / "tokenizer.json").read_text(), ["alice", "bob", "soup"], 64)
    )

    def seen(rows, **config):
        with (tmp_path / "site.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "aspect", "label"), *rows])
        config = {"secret": str(tmp_path / "secret.json")} | config
        ask = own_node(data=str(tmp_path / "site.csv"), **config)
        said = [ask(kinds.HELLO), ask(kinds.ENCODE, featurizer)]
        counts = records.unpack(said[0].content)[0]["datasets"]["node"]
        for split in SPLITS:
            every = np.arange(counts[split])
            arrays = {"loss_rows": every, "logits": np.zeros((len(every), 3)), "input_rows": every}
            asked = [kinds.TRAIN] if split == "train" else [kinds.INPUTS, kinds.EVALUATE]
            said += [ask(kind, {"split": split}, arrays) for kind in asked]
        return [dict(reply.content["absa-fl"]) for reply in said]

    return seen


def train_labels(said):
    return records.from_record(said[2])[1]["gradient"].argmin(axis=1)


def test_no_byte_depends_on_what_was_redacted(seen, tmp_path):
    """Nor do the order, the splits, the topic words or the fingerprint."""
    (tmp_path / "terms.txt").write_text("Alice\nBob\n")

    def rows(name, phone):
        return [(f"{name} ({phone}) says: {text}", aspect, label) for text, aspect, label in ROWS]

    first, second = rows("Alice", "555-0143"), rows("Bob", "+44 20 7946 0958")
    config = {"redact-terms": str(tmp_path / "terms.txt")}
    assert seen(first, **config) == seen(second, **config)
    assert seen(first) != seen(second)


def test_noise_is_drawn_once_from_the_nodes_own_secret(seen, tmp_path):
    (tmp_path / "other.json").write_text(json.dumps({"version": 1, "secret": "0" * 64}))
    true, noisy = train_labels(seen(ROWS, redact=True)), seen(ROWS, **{"label-epsilon": 1})
    assert 0.4 < np.mean(train_labels(noisy) == true) < 0.76
    secret = tmp_path / "secret.json"
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert json.loads(secret.read_text())["version"] == 1

    by_label = sorted(ROWS, key=lambda row: row[2])
    assert seen(by_label, **{"label-epsilon": 1}) == noisy
    other = seen(ROWS, **{"label-epsilon": 1, "secret": str(tmp_path / "other.json")})
    assert np.mean(train_labels(other) == train_labels(noisy)) < 0.6
    assert records.from_record(noisy[-1])[1].keys() == {"confusion"}


def test_copies_of_an_example_share_one_draw(seen):
    rows = [(f"Sentence {n} on soup.", "soup", "positive") for n in range(60)]
    copies = [(text.upper(), *rest) for text, *rest in rows]
    pairs = train_labels(seen(rows + copies, **{"label-epsilon": 0.5})).reshape(-1, 2)
    assert len(np.unique(pairs)) == 3
    assert (pairs[:, 0] == pairs[:, 1]).all()


def test_copies_that_disagree_look_like_copies_that_agree(seen):
    rows = [(f"Sentence {n} on soup.", "soup", "negative") for n in range(60)]
    others = [(text, aspect, "positive") for text, aspect, _ in rows]
    noisy = {"label-epsilon": 0.5}
    assert seen(rows + others, **noisy) == seen(rows + rows, **noisy)


def test_copies_in_two_files_share_their_draw_too():
    protect = protection(NodeOptions(mode="split", label_epsilon=0.5), lambda: b"a secret")
    first, second = (
        [Document(f"Soup {n}", (Opinion(label, (0, 4)),)) for n in range(60)] for label in (0, 2)
    )
    splits = protect({"train": first, "test": second})
    assert [row.opinions for row in splits["train"]] == [row.opinions for row in splits["test"]]


def test_texts_that_redaction_makes_equal_keep_the_order_of_stored_fingerprints():
    """Whole texts go by the places of their aspects, and mentions by their words."""
    soup = Document("soup, bread @ann", (Opinion(2, (0, 4)),))
    bread = Document("soup, bread @bob", (Opinion(2, (6, 11)),))
    for whole_texts, first in ((True, soup), (False, bread)):
        protect = protection(NodeOptions(redact=True), bytes, whole_texts)
        for rows in ([soup, bread], [bread, soup]):
            assert protect({"train": rows})["train"][0].original == first


@pytest.mark.parametrize("private", [{}, {"label-epsilon": 1}, {"mode": "secure"}])
def test_skipped_rows_are_counted_for_the_server_only_if_labels_are_open(private, tmp_path):
    rows = [("text", "aspect", "label"), *ROWS, ("Odd soup.", "soup", "conflict")]
    (tmp_path / "site.csv").write_text(as_csv(rows))
    said = own_node(data=str(tmp_path / "site.csv"), **private)(kinds.HELLO).content
    assert records.unpack(said)[0]["skipped"] == {"node": {} if private else {"conflict": 1}}


def test_a_lost_secret_is_not_replaced(tmp_path, monkeypatch):
    invitation = new_federation(tmp_path / "federation").invitation("films")
    line = ["node", invitation, "--data", SAMPLE / "films", "--mode", "split", "--wait", 0]
    line += ["--label-epsilon", 1, "--secret"]
    assert "A new secret has been made" in command(*line, tmp_path / "secret.json").stdout
    assert "new secret" not in command(*line, tmp_path / "secret.json").stdout
    (tmp_path / "secret.json").rename(tmp_path / "moved.json")
    assert "nothing listens" in command(*line, tmp_path / "moved.json").stderr

    plain = own_node(**{"label-epsilon": 1, "secret": str(tmp_path / "secret.json")})
    assert plain(kinds.HELLO).has_error()  # The state folder remembers.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "new container"))
    assert "secret.json is gone" in command(*line, tmp_path / "secret.json").stderr
    assert not (tmp_path / "secret.json").exists()
    (invitation / "secret-used.json").unlink()
    assert "A new secret has been made" in command(*line, tmp_path / "secret.json").stdout


def test_a_damaged_secret_is_never_replaced(tmp_path, capsys):
    (tmp_path / "secret.json").write_text("{")
    ask = own_node(**{"label-epsilon": 2, "secret": str(tmp_path / "secret.json")})
    assert ask(kinds.HELLO).has_error()
    assert "secret.json is damaged" in capsys.readouterr().out
    assert (tmp_path / "secret.json").read_text() == "{"


def test_windows_stay_exact_under_noise(exact, reference, tmp_path):
    noisy = exact | {"label_epsilon": 1, "max_steps": 9}
    one = simulate(noisy, window=1, out=tmp_path / "one")
    assert_same_run(simulate(noisy, window=7, out=tmp_path / "seven"), one)
    model = absa_fl.load(one, precision="fp32")
    for name, scores in metrics(one)["datasets"].items():
        true = model.evaluate(SAMPLE / name)["confusion"]
        assert scores["true_test"]["confusion"] == true != scores["test"]["confusion"]
    assert "true test macro-F1" in (one / "report.html").read_text().replace("</span> <span>", " ")
    assert "true_test" not in metrics(reference)["datasets"]["films"]


def test_true_scores_stay_on_the_node(exact, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("server_app.split.training._SCORED_AT_ONCE", 7)
    (tmp_path / "secret.json").write_text(json.dumps({"version": 1, "secret": "0" * 64}))
    noisy = {"label-epsilon": 0.5, "secret": str(tmp_path / "secret.json")}
    sites = Sites(config=lambda name: noisy if name == "films" else {})
    result = metrics(serve(sites, exact, max_steps=2, out=tmp_path))
    model = absa_fl.load(tmp_path, precision="fp32")
    true = {name: model.evaluate(SAMPLE / name) for name in SITES}
    known = {name: result["datasets"][name]["test"]["confusion"] for name in SITES}
    assert [known[name] == true[name]["confusion"] for name in SITES] == [False, True, True]
    assert "true_test" not in json.dumps(result)
    said = capsys.readouterr().out
    assert said.count("On the true test labels") == 1
    assert f"true test labels, macro-F1 is {100 * true['films']['macro_f1']:.2f}" in said
    assert "The labels of films are randomised first, at epsilon 0.5" in result["server_sees"]
