"""What `absa-fl node --epsilon` checks and says before it connects."""

import hashlib
import json
import os
import shutil

import pytest
from flwr.app import Context, RecordDict

from absa_fl.data.document import Document
from absa_fl.data.pinned import SAMPLE
from absa_fl.data.splits import short_digest
from absa_fl.federation.components import Components
from absa_fl.privacy.ledger import Ledger
from absa_fl.privacy.options import PrivacyLimit
from absa_fl.privacy.spending import Plan
from client_app.node import OwnedNode
from client_app.own_ledger import persons_in
from tests.support.machines import new_federation
from tests.support.runs import command


@pytest.fixture
def node(tmp_path, own_state):
    """Starts a node that finds no server, and returns all that it has said."""
    invitation = new_federation(tmp_path / "federation").invitation("films")

    def node(data, *more):
        done = command("node", invitation, "--data", data, "--wait", 0, *more)
        assert done.returncode == 1
        return " ".join((done.stdout + done.stderr).split())

    return node


def dishes(file, numbers):
    rows = "".join(f"Dish {n} is hot,Dish,positive,{'a' * (n % 3)}\n" for n in numbers)
    file.write_text(f"text,aspect,polarity,user\n{rows}")
    return file


def spend(state, numbers, steps, runs=1):
    persons, _ = persons_in([Document(f"Dish {n} is hot") for n in numbers])
    limit = PrivacyLimit(epsilon=3, delta=1e-5, unit="text")
    with Ledger(state / "ledger.json").changing() as entries:
        plan = Plan.make(entries, persons, limit, runs, 0.25, 3)
        for _ in range(steps):
            plan.spend(entries, persons)


def test_an_owner_is_told_what_a_run_takes_and_leaves(node, own_state, tmp_path):
    file = dishes(tmp_path / "a.csv", range(200))
    said = node(file, "--epsilon", 3)
    assert "differential privacy for each text with its aspects and its copies" in said
    assert "epsilon 0.00 of 3 is spent. Keep this file. A whole run takes all that is left" in said
    assert "up to one of 2 equal parts" in node(file, "--epsilon", 3, "--epsilon-runs", 2)
    spend(own_state, range(200), steps=2, runs=2)
    said = node(file, "--epsilon", 3, "--epsilon-runs", 2)
    assert "takes up to 3 of the 4 steps left, and leaves 1" in said


def test_what_is_spent_follows_the_texts(node, own_state, tmp_path):
    spend(own_state, range(200), steps=3)
    file, spent = tmp_path / "a.csv", "This data has spent its epsilon of 3"
    assert spent in node(dishes(file, range(100, 300)), "--epsilon", 3)
    assert spent in node(file, "--epsilon", 3, "--ledger", tmp_path / "new.json", "--redact")
    assert spent not in node(file, "--epsilon", 8)
    by_person = "--epsilon", 8, "--columns", "person=user"
    assert "says nothing about each person" in node(file, *by_person)
    assert "have an empty cell for their person" in node(dishes(file, range(900, 930)), *by_person)
    said = node(dishes(file, range(190, 500)), "--epsilon", 3)
    assert ("epsilon 0.00 of 3" in said, "so they sit out" in said) == (True, True)


def test_a_limit_stays_until_it_is_lifted(node, tmp_path):
    file, refusal = dishes(tmp_path / "a.csv", range(100)), "Add --epsilon 3, in secure mode"
    node(file, "--epsilon", 3, "--ledger", tmp_path / "mine.json")
    assert refusal in node(file)
    assert "an epsilon for 1 of the" in node(dishes(file, range(99, 200)), "--mode", "split")
    assert "no longer have an epsilon" in node(file, "--lift-epsilon")
    assert "Cannot reach the server" in node(file)
    assert refusal in node(dishes(file, range(100)))


def test_a_ledger_is_written_only_when_it_changes_or_is_lost(node, own_state, tmp_path):
    file, ledger, copy = tmp_path / "a.csv", own_state / "ledger.json", tmp_path / "copy.json"
    node(dishes(file, range(100)), "--epsilon", 3, "--ledger", copy)
    content = ledger.read_text()
    os.utime(ledger, (0, 0))
    copy.unlink()
    node(file, "--epsilon", 3, "--ledger", copy)
    assert (ledger.stat().st_mtime, copy.read_text()) == (0, content)
    node(dishes(file, range(101)), "--epsilon", 3, "--ledger", copy)
    assert ledger.read_text() == copy.read_text() != content


def test_redaction_and_the_task_change_no_digest(node, own_state, tmp_path):
    rows = "".join(f"The soup {n} is hot. Call 5551234567 now!,soup,positive\n" for n in range(60))
    (file := tmp_path / "a.csv").write_text(f"text,aspect,polarity\n{rows}")

    def digests(find_aspects):
        config = {"data": str(file), "epsilon": 3, "unmarked": "no-aspect"}
        own = OwnedNode(Context(0, 0, config, RecordDict(), {}), Components())
        own.take_task(find_aspects)
        return {person.digest for person in persons_in(own.read_shard().examples("train"))[0]}

    assert digests(find_aspects=True) == digests(find_aspects=False)
    assert "Add --epsilon 3" in node(file, "--redact")


def version_1(file, numbers):
    limit = {"epsilon": 3.0, "delta": 1e-5, "unit": "text"}
    stage = {"limit": limit, "sampling_rate": 0.25, "noise_multiplier": 1.226, "after": 0}
    texts = sorted(short_digest(f"Dish {n} is hot") for n in numbers)[:500]
    stages = [stage | {"allowed": 4, "taken": 4, "last_step_at": "2027-01-02T11:38:02Z"}]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"version": 1, "stages": stages, "texts": texts}))


def test_a_ledger_of_version_1_holds_for_all_texts_that_it_has_a_sample_of(
    node, own_state, tmp_path
):
    version_1(own_state / "ledgers/elsewhere.json", range(1500))
    file = dishes(tmp_path / "a.csv", range(1500))
    assert "Add --epsilon 3" in node(file)
    assert "has spent its epsilon of 3" in node(file, "--epsilon", 3)
    shutil.rmtree(own_state / "ledgers")
    assert "has spent its epsilon of 3" in node(dishes(file, range(40)), "--epsilon", 3)
    assert "epsilon 0.00 of 3" in node(dishes(file, range(7000, 7100)), "--epsilon", 3)


def test_a_ledger_of_version_1_with_other_texts_at_this_path_is_not_passed_over(
    node, own_state, tmp_path
):
    file = dishes(tmp_path / "a.csv", range(100))
    old = own_state / f"ledgers/{hashlib.sha256(bytes(file)).hexdigest()[:16]}.json"
    version_1(old, range(500, 600))
    assert f"add --ledger {old}" in node(file, "--epsilon", 3)
    assert "has spent its epsilon of 3" in node(file, "--epsilon", 3, "--ledger", old)
    assert "has spent its epsilon of 3" in node(file, "--epsilon", 3)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["--ledger", "a.json"], "ledger has no use without epsilon"),
        (["--epsilon-runs", 2], "epsilon-runs has no use without epsilon"),
        (["--epsilon", 3, "--lift-epsilon"], "exclude each other"),
        (["--epsilon", 3, "--share-scores"], "would not cover the scores"),
        (["--epsilon", 3, "--mode", "split"], "epsilon needs secure mode"),
        (["--epsilon", 3, "--ledger", SAMPLE / "unlabelled"], "is a folder"),
        (["--epsilon", 3, "--delta", 0.01], "A delta of 0.01 is weak"),
        (["--record", __file__], "Give --record a folder"),
    ],
)
def test_what_would_not_work_is_named(arguments, fault, node, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert fault in node(SAMPLE / "films", *arguments)
