"""A node's own key, its enrolment with a real server, and the code of the members."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.deployment.connection import http_client, temporary_cause
from absa_fl.deployment.folder import FederationFolder
from absa_fl.deployment.invitation import Invitation
from absa_fl.deployment.levels import Level
from absa_fl.deployment.members import Members, PinnedMembers, read_code, read_members
from absa_fl.deployment.node import take_part
from absa_fl.federation import keys, kinds, records
from absa_fl.federation.flower_private.supernode import SuperNode
from absa_fl.federation.records import ProtocolError
from server_app.nodes.transport import Transport
from tests.absa_fl.deployment.clients import eventually, joined, refusal
from tests.support.machines import PATIENCE, new_federation, node_arguments
from tests.support.runs import command, json_of

USED = "The invitation of north has already been used"


@pytest.fixture
def federation(own_state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return new_federation(tmp_path / "federation", ["north", "south"], level=Level())


def connect(invitation):
    """Join and leave, or raise the error that a node would."""
    with http_client(invitation, "this process") as http:
        try:
            with SuperNode(f"https://{invitation.address}", http, invitation.key):
                pass
        except httpx.HTTPStatusError as error:
            temporary_cause(error, invitation)
            raise


def as_a_plain_supernode(federation):
    folder = federation.invitation("north")
    return Invitation.read(folder, folder / "node.key")


def shown(federation, name):
    done = command("node", federation.invitation(name), "--peer-code", "show", "--wait", 0)
    assert done.returncode == 0, done.stderr
    return done.stdout


def code_in(output):
    return re.search(r"^Code +(\S+):", output, re.MULTILINE)[1]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_an_invitation_enrols_one_key_that_stays_with_the_node(federation, serve, monkeypatch):
    link, folder = serve(), federation.invitation("north")
    before = contents(folder)
    with joined(federation, "north"):
        assert [node.name for node in link.grid.get_nodes()] == ["north"]
    invitation = Invitation.read(folder)
    assert contents(folder) == before  # So it may be read-only.
    assert invitation.key_file.stat().st_mode & 0o777 == 0o600
    assert federation.roster().nodes["north"] == keys.public_text(invitation.key.public_key())
    assert invitation.key_file.read_bytes() not in contents(federation.path).values()
    assert json_of("federation", "list", federation.path)["awaited"] == ["south"]

    with pytest.raises(AbsaError, match=USED), events.listening((heard := []).append):
        connect(as_a_plain_supernode(federation))
    assert any(USED in event.text for event in heard)  # The coordinator sees it too.
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("XDG_STATE_HOME", str(federation.path.with_name("another machine")))
        assert "revoke north and to add it again" in refusal(federation)
    (folder / "node.key").unlink()
    connect(Invitation.read(folder))


def test_a_plain_supernode_uses_the_invitation_up(federation, serve):
    serve()
    connect(as_a_plain_supernode(federation))
    connect(as_a_plain_supernode(federation))
    assert USED in refusal(federation)


def test_either_side_may_fail_at_its_write(federation, serve, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    serve()
    for write in ("federation.keys.write_text", "deployment.folder.write_json"):
        with monkeypatch.context() as patch:
            patch.setattr(f"absa_fl.{write}", fail)
            assert re.search("No space left|was not enrolled", refusal(federation))
        assert federation.roster().awaited == ["north", "south"]

    # The server has stored the key, and has stopped before it could answer.
    invitation = Invitation.read(federation.invitation("north"))
    own_key = keys.public_text(invitation.key.public_key())
    assert FederationFolder(federation.path).enrol(invitation.voucher.invited_key, own_key)
    connect(Invitation.read(federation.invitation("north")))


def test_a_voucher_serves_only_its_key_and_only_while_invited(federation, serve, tmp_path):
    serve()
    invitation = Invitation.read(federation.invitation("north"))
    with pytest.raises(AbsaError, match="unknown to this federation"):
        connect(replace(invitation, key=keys.new_key()))
    earlier = shutil.copytree(invitation.folder, tmp_path / "earlier")
    federation.revoke("north")
    federation.add("north", keys.new_key())
    with pytest.raises(AbsaError, match="has been revoked"):
        connect(Invitation.read(earlier))
    command("federation", "key", tmp_path / "mine")
    connect(Invitation.read(federation.invitation("north"), tmp_path / "mine"))
    assert federation.roster().nodes["north"] == (tmp_path / "mine.pub").read_text().strip()


def test_owners_see_one_code_and_are_told_when_it_changes(federation, serve):
    serve()
    federation.add("shop", keys.new_key(), receive_only=True)
    assert "north. Not yet there: south." in shown(federation, "north")
    code = code_in(shown(federation, "south"))
    assert "south is new" in (again := shown(federation, "north"))
    assert code_in(again) == code
    assert "changed" not in shown(federation, "north")

    federation.revoke("south")
    federation.add("south", keys.new_key())
    assert code_in(shown(federation, "south")) != code
    assert "south has another key" in shown(federation, "north")


def test_an_owner_can_insist_on_a_code(federation, serve):
    link = serve()
    shown(federation, "north")
    code = code_in(shown(federation, "south"))
    invitation, config = (
        Invitation.read(federation.invitation("south")),
        {"data": str(SAMPLE / "films")},
    )
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(take_part, invitation, config, 0, code)
        assert eventually(lambda: running.done() or link.grid.get_node_ids()) is not True
        farewell = records.pack({"finished": True, "text": "Done."})
        Transport(link.grid).ask(*link.grid.get_node_ids(), kinds.SHUTDOWN, farewell)
        running.result(PATIENCE)

    federation.add("west", keys.new_key().public_key())
    done = command(*node_arguments(federation, "north", "--peer-code", code, mode="secure"))
    assert "names north, south, west as the members" in done.stderr
    assert "Connected" not in done.stdout


def test_a_running_node_keeps_to_its_first_members(federation):
    invitation, pins = Invitation.read(federation.invitation("north")), []
    first, later = (Members(keys={"north": "a", "south": key}) for key in "bc")
    typed = first.code(invitation).lower().replace("-", " ").replace("o", "0")
    pinned = PinnedMembers(invitation, read_code(typed), lambda members, _: pins.append(members))
    with events.listening((heard := []).append):
        for members in (first, first, later, later):
            pinned.take(members)
    assert pins == [first]
    assert ["south has another key" in event.text for event in heard] == [False, False, True]
    with pytest.raises(AbsaError, match="takes the 20 letters and digits"):
        read_code(typed[:-1])


def test_a_code_covers_the_authority_and_a_list_must_have_the_node(federation, tmp_path):
    other = new_federation(tmp_path / "other", ["north"], level=Level())
    ours, theirs = (Invitation.read(each.invitation("north")) for each in (federation, other))
    own_key = keys.public_text(ours.key.public_key())
    members = Members(keys={"north": own_key})
    assert members.code(ours) != members.code(theirs)
    with pytest.raises(ProtocolError, match="without this node's own key"):
        read_members(members.model_dump_json(), theirs)
    with pytest.raises(ProtocolError, match="two have one key"):
        read_members(Members(keys={"north": own_key, "south": own_key}).model_dump_json(), ours)
