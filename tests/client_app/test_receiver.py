"""Nodes that join only for the model, and the flags of those that adapt it."""

import pytest

from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds
from client_app.mode import RECEIVE_INTO
from tests.support.machines import new_federation
from tests.support.runs import SITES, command, json_of, metrics
from tests.support.sites import Sites, serve

FILMS = ["--data", SAMPLE / "films", "--mode", "split"]


def with_a_shop(out):
    return Sites(
        names=[*SITES, "shop"],
        data={"shop": "no such file"},
        config=lambda name: {RECEIVE_INTO: str(out)} if name == "shop" else {},
    )


def test_a_receiver_hears_nothing_but_the_model(exact, tmp_path):
    sites = with_a_shop(tmp_path / "copy")
    run = serve(sites, exact, receivers=["shop"], max_steps=1, out=tmp_path / "run")
    assert {kind for name, kind in sites.seen if name == "shop"} == {kinds.MODEL, kinds.SHUTDOWN}
    assert (tmp_path / "copy/model.json").read_text() == (run / "model/model.json").read_text()
    assert list(metrics(run)["datasets"]) == list(metrics(run)["nodes"]) == SITES


def test_a_node_that_was_invited_to_train_gets_no_model_without_data(exact, tmp_path, capsys):
    serve(with_a_shop(tmp_path / "copy"), exact, nodes=3, max_steps=1, out=tmp_path / "run")
    assert "shop failed: It brings no data" in " ".join(capsys.readouterr().out.split())
    assert not (tmp_path / "copy").exists()


@pytest.fixture
def federation(tmp_path):
    federation = new_federation(tmp_path / "federation")
    assert (
        "--receive-only --out"
        in command("federation", "add", federation.path, "shop", "--receive-only").stdout
    )
    return federation


def test_the_right_to_receive_ends_with_the_invitation(federation):
    assert json_of("federation", "list", federation.path)["receivers"] == ["shop"]
    assert federation.roster().contributors == SITES
    command("federation", "revoke", federation.path, "shop")
    command("federation", "add", federation.path, "shop")
    assert json_of("federation", "list", federation.path)["receivers"] == []


def test_the_flags_must_fit_the_invitation_and_each_other(federation, tmp_path):
    out = ["--out", tmp_path / "model"]
    (tmp_path / "model-adapted").mkdir()
    (tmp_path / "model-adapted/model").write_text("mine")
    for name, flags, said in [
        ("films", ["--receive-only", *out], "is invited to train"),
        ("shop", FILMS, "invited only to receive"),
        ("shop", ["--receive-only"], "needs --out"),
        ("shop", ["--receive-only", *out, *FILMS], "--data has no use"),
        ("shop", ["--receive-only", *out, "--adapt"], "--adapt has no use"),
        ("films", FILMS[2:], "--data"),
        ("films", [*FILMS, "--adapt"], "--adapt needs --out"),
        ("films", [*FILMS, "--adapt", *out], "which `adapt` did not write"),
    ]:
        done = command("node", federation.invitation(name), "--wait", 0, *flags)
        assert done.returncode
        assert said in done.stderr
