"""A node whose texts the encoder cannot read is stopped before it trains."""

import pytest

from absa_fl.core.errors import AbsaError
from tests.support.files import as_csv
from tests.support.machines import new_federation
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


@pytest.mark.parametrize("names_its_encoder", [True, False])
def test_a_node_with_an_epsilon_stops_before_it_connects(
    names_its_encoder, spanish, encoder, tmp_path
):
    invitation = new_federation(tmp_path / "federation", ["north"]).invitation("north")
    flags = [
        "--mode",
        "secure",
        "--epsilon",
        3,
        "--wait",
        0,
        *["--encoder", encoder] * names_its_encoder,
    ]
    done = command("node", invitation, "--data", spanish, *flags)
    assert ("in Spanish" if names_its_encoder else "not in English") in done.stderr
    assert "Cannot reach" not in done.stderr
