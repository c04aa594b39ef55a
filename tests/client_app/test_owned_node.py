"""A node on its owner's machine, asked by a server that it need not trust."""

import hashlib
import shutil
from dataclasses import asdict

import numpy as np
import pytest

from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds, records
from absa_fl.tasks.encoding import Featurizer
from client_app.model_transfer import prepare_folder
from tests.support.owned import ROWS, own_node


@pytest.fixture(scope="module")
def featurizer(encoder):
    return asdict(Featurizer((encoder / "tokenizer.json").read_text(), ["film"], 64))


def test_it_takes_its_file_from_its_own_side_and_keeps_the_name():
    ask = own_node(**{"partition-id": 1, "num-partitions": 3})
    reply = ask(kinds.HELLO, {"name": "north"})
    assert records.unpack(reply.content)[0]["datasets"] == {
        "north": {"train": 100, "dev": 6, "test": 25}
    }
    assert "films" not in str(reply.content)


def test_it_sends_no_text_without_its_owners_word(featurizer, capsys):
    assert "never answers" in own_node(mode=None)(kinds.ENCODE, featurizer).error.reason
    assert own_node(data=None)(kinds.HELLO).has_error()
    assert 'needs data="PATH"' in capsys.readouterr().out


def test_a_fault_in_its_file_stays_with_it(tmp_path, capsys):
    (tmp_path / "secret.csv").write_text("secret,secret too\n1,2\n")
    reason = own_node(data=str(tmp_path / "secret.csv"))(kinds.HELLO).error.reason
    assert reason == "It is not ready. Its own output has the details."
    assert "secret.csv" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "split", "arrays", "fault"),
    [
        (kinds.TRAIN, "test", {}, "`split`"),
        (kinds.INPUTS, "summary", {}, "`split`"),
        (
            kinds.INPUTS,
            "dev",
            {"input_rows": np.array([11])},
            "`input_rows` with a value out of range",
        ),
        (
            kinds.INPUTS,
            "dev",
            {"input_rows": np.array([-1])},
            "`input_rows` with a value out of range",
        ),
        (kinds.INPUTS, "dev", {"input_rows": np.zeros(12, int)}, "more row numbers"),
        (kinds.TRAIN, "train", {"loss_rows": np.array([0.0, 1.0])}, "`loss_rows` in the wrong"),
        (kinds.TRAIN, "train", {"logits": np.zeros((2, 4))}, "`logits` in the wrong"),
        (kinds.EVALUATE, "dev", {"logits": np.full((2, 3), np.nan)}, "not finite"),
        (kinds.CALIBRATE, "dev", {"temperatures": np.zeros(193)}, "out of range"),
    ],
)
def test_a_wrong_question_is_refused(kind, split, arrays, fault, featurizer):
    ask = own_node()
    ask(kinds.ENCODE, featurizer)
    assert ask(kinds.TRAIN, {"split": "train"}, ROWS).has_content()
    assert fault in ask(kind, {"split": split}, ROWS | arrays).error.reason


@pytest.mark.parametrize(
    ("kind", "others"), [(kinds.EVALUATE, {}), (kinds.CALIBRATE, {"temperatures": np.ones(193)})]
)
def test_scoring_without_logits_is_refused(kind, others, featurizer):
    ask = own_node()
    ask(kinds.ENCODE, featurizer)
    arrays = ROWS | others
    assert ask(kind, {"split": "dev"}, arrays).has_content()
    del arrays["logits"]
    assert "`logits`" in ask(kind, {"split": "dev"}, arrays).error.reason


def test_a_wrong_codec_and_an_answer_past_the_limit_are_refused(featurizer, monkeypatch):
    ask = own_node()
    assert "`max_length`" in ask(kinds.ENCODE, featurizer | {"max_length": 10**9}).error.reason
    ask(kinds.ENCODE, featurizer)
    monkeypatch.setattr(records, "MAX_BYTES", 100)
    assert "Lower --window" in ask(kinds.TRAIN, {"split": "train"}, ROWS).error.reason


def test_it_encodes_again_only_after_a_change(featurizer, tmp_path, monkeypatch):
    calls, encode = [], Featurizer.encode
    monkeypatch.setattr(Featurizer, "encode", lambda *given: calls.append(1) or encode(*given))
    ask = own_node(data=str(shutil.copytree(SAMPLE / "films", tmp_path / "site")))
    assert ask(kinds.TRAIN, {"split": "train"}, ROWS).error.code == kinds.NOT_ENCODED
    first, second = (records.unpack(ask(kinds.ENCODE, featurizer).content) for _ in range(2))
    assert (first, len(calls)) == (second, 3)
    (tmp_path / "site/test.txt").unlink()
    assert records.unpack(ask(kinds.ENCODE, featurizer).content) != first


def offer(ask, files, chunk=None, content=b""):
    listing = {name: (len(data), hashlib.sha256(data).hexdigest()) for name, data in files.items()}
    fields = {"files": listing, "chunk": chunk and {"file": chunk[0], "offset": chunk[1]}}
    reply = ask(kinds.MODEL, fields, {"content": np.frombuffer(content, np.uint8)})
    return reply.error.reason if reply.has_error() else records.unpack(reply.content)[0]["chunk"]


def test_a_model_arrives_across_repeats_and_restarts(tmp_path):
    files, out = {"encoder/a.json": b"12345", "model.json": b"6"}, tmp_path / "model"
    ask = own_node(out=str(out))
    assert offer(own_node(), files) is None
    assert offer(ask, {"other.json": b"0"}) == {"file": "other.json", "offset": 0}
    for _ in range(2):
        assert offer(ask, files, ("encoder/a.json", 0), b"123")["offset"] == 3
    ask = own_node(out=str(out))
    assert offer(ask, files, ("encoder/a.json", 3), b"45") == {"file": "model.json", "offset": 0}
    assert not out.exists()
    assert offer(ask, files, ("model.json", 0), b"6") is None
    assert offer(ask, files) is None
    assert "A fault in its files" in offer(ask, {"model.json": b"7"})
    assert {name: (out / name).read_bytes() for name in files} == files
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("../up.json", b"1", "`files`"),
        ("encoder/../../up.json", b"1", "`files`"),
        ("/up.json", b"1", "`files`"),
        ("encoder/model.py", b"1", "`files`"),
        ("model.json", b"2", "checksums"),
        ("model.json", b"11", "more of a model's file"),
    ],
)
def test_a_wrong_model_is_not_kept(name, content, fault, tmp_path):
    ask = own_node(out=str(tmp_path / "here/model"))
    assert fault in offer(ask, {name: b"1"}, (name, 0), content)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size]
    assert not (tmp_path / "here/model").exists()


@pytest.mark.parametrize("kind", ["folder", "link", "dangling link"])
def test_a_model_arrives_in_a_mount_point_or_through_a_link(kind, tmp_path):
    real, link = tmp_path / "disk", tmp_path / "link"
    link.symlink_to(real)
    if kind != "dangling link":
        (real / "lost+found").mkdir(parents=True)
    inode, out = real.exists() and real.stat().st_ino, real if kind == "folder" else link
    prepare_folder(out)
    ask, files = own_node(out=str(out)), {"encoder/a.json": b"12", "model.json": b"3"}
    offer(ask, files, ("encoder/a.json", 0), b"12")
    prepare_folder(out)  # The node restarts.
    assert offer(ask, files, ("model.json", 0), b"3") is None
    assert {name: (out / name).read_bytes() for name in files} == files
    assert {one.name for one in real.iterdir()} - {"lost+found"} == {"encoder", "model.json"}
    assert link.is_symlink()
    assert inode in (False, real.stat().st_ino)  # A mount point cannot be replaced.


def test_a_move_that_was_cut_off_is_finished(tmp_path):
    (tmp_path / ".absa-fl-model").mkdir()
    (tmp_path / ".absa-fl-model/model.json").write_bytes(b"3")
    (tmp_path / "head.json").write_bytes(b"12")
    assert offer(own_node(out=str(tmp_path)), {"head.json": b"12", "model.json": b"3"}) is None
    assert sorted(one.name for one in tmp_path.iterdir()) == ["head.json", "model.json"]


def test_it_ignores_no_field_and_no_array(featurizer):
    ask = own_node()
    assert "`case`, which" in ask(kinds.ENCODE, featurizer | {"case": "lower"}).error.reason
    ask(kinds.ENCODE, featurizer)
    assert "`task`, which" in ask(kinds.TRAIN, {"split": "train", "task": 2}, ROWS).error.reason
    weighted = ROWS | {"weights": np.ones(2)}
    assert "`weights`, which" in ask(kinds.TRAIN, {"split": "train"}, weighted).error.reason


def test_a_model_takes_two_lines_of_its_log(tmp_path, capsys):
    ask, files = own_node(out=str(tmp_path / "model")), {"model.json": b"123"}
    offer(ask, files)
    for place in range(3):
        offer(ask, files, ("model.json", place), files["model.json"][place:][:1])
    assert len(capsys.readouterr().out.splitlines()) == 2
