"""What `absa-fl node --epsilon` checks and says before it connects."""

import shutil

import pytest

from absa_fl.data.pinned import SAMPLE
from absa_fl.privacy.ledger import Ledger, next_stage
from absa_fl.privacy.options import PrivacyLimit
from tests.support.machines import new_federation
from tests.support.runs import command


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Starts a node that finds no server, and returns all that it has said."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    invitation = new_federation(tmp_path / "federation").invitation("films")

    def node(data, *more):
        done = command("node", invitation, "--data", data, "--mode", "secure", "--wait", 0, *more)
        assert done.returncode == 1
        return " ".join((done.stdout + done.stderr).split())

    return node


def test_a_ledger_follows_its_texts_to_another_place(node, tmp_path):
    said = node(SAMPLE / "films", "--epsilon", 3)
    assert "differential privacy for each text with its aspects and its copies" in said
    assert "epsilon 0.00 of 3 is spent" in said
    (file,) = (tmp_path / "state/absa-fl/ledgers").glob("*.json")
    stage = next_stage([], PrivacyLimit(epsilon=3, delta=1e-5, unit="text"), 0.25, 3)
    for _ in range(3):
        Ledger(file).spend(stage)

    assert "This data has spent its epsilon of 3" in node(SAMPLE / "films", "--epsilon", 3)
    assert "epsilon 0.00 of 3" in node(SAMPLE / "laptops", "--epsilon", 3)
    moved = shutil.copytree(SAMPLE / "films", tmp_path / "moved")
    assert f"To go on counting, add --ledger {file}" in node(moved, "--epsilon", 8)
    assert "of 8 is spent" in node(moved, "--epsilon", 8, "--ledger", file)
    by_person = "--epsilon", 8, "--columns", "person=user"
    (table := tmp_path / "a.csv").write_text(
        "text,aspect,polarity,user\n"
        + "".join(f"Dish {n} is hot,Dish,positive,{'a' * (n % 3)}\n" for n in range(30))
    )
    assert "says nothing about each person" in node(table, *by_person, "--ledger", file)
    assert "have an empty cell for their person" in node(table, *by_person)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["--ledger", "a.json"], "ledger has no use without epsilon"),
        (["--epsilon", 3, "--mode", "split"], "epsilon needs secure mode"),
        (["--epsilon", 3, "--data-rules", 1], "epsilon would not hold"),
        (["--epsilon", 3, "--ledger", SAMPLE / "unlabelled"], "is a folder"),
        (["--epsilon", 3, "--delta", 0.01], "A delta of 0.01 is weak"),
        (["--record", __file__], "Give --record a folder"),
    ],
)
def test_what_would_not_work_is_named(arguments, fault, node, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert fault in node(SAMPLE / "films", *arguments)
