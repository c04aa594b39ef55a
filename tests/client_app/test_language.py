"""A node whose texts the encoder cannot read is stopped before it trains."""

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.federation import kinds
from tests.support.files import as_csv
from tests.support.machines import new_federation
from tests.support.owned import own_node
from tests.support.runs import command, simulate


@pytest.fixture
def spanish(tmp_path):
    rows = [
        (f"La comida estaba fría y el servicio fue lento el día {n}.", "comida", "negative")
        for n in range(40)
    ]
    (file := tmp_path / "madrid.csv").write_text(
        as_csv([("text", "aspect", "label"), *rows]), "utf-8"
    )
    return file


@pytest.mark.parametrize("settings", ["exact", "secure", "private"])
def test_a_simulation_stops(settings, spanish, request, tmp_path):
    with pytest.raises(AbsaError, match=r"Most texts of madrid are in Spanish.*multilingual"):
        simulate(request.getfixturevalue(settings), data=[spanish], nodes=3, out=tmp_path / "run")
    assert not (tmp_path / "run/checkpoint.safetensors").exists()


def test_a_node_that_names_its_encoder_stops_before_it_connects(spanish, encoder, tmp_path):
    invitation = new_federation(tmp_path / "federation", ["north"]).invitation("north")
    flags = "--encoder", encoder, "--out", tmp_path / "model", "--wait", 0
    done = command("node", invitation, "--data", spanish, *flags)
    assert "in Spanish" in done.stderr
    assert "Cannot reach" not in done.stderr


@pytest.mark.usefixtures("own_state")
@pytest.mark.parametrize("epsilon", [None, 3])
def test_any_other_is_ready_only_for_an_encoder_that_reads_its_language(epsilon, spanish, capsys):
    ask = own_node(data=str(spanish), mode="secure", epsilon=epsilon)
    assert all(ask(kinds.HELLO, {"languages": codes}).has_content() for codes in ([], ["es"]))
    assert "Spanish" not in ask(kinds.HELLO, {"languages": ["en"]}).error.reason
    assert "are in Spanish" in " ".join(capsys.readouterr().out.split())
