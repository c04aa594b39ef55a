"""A server chooses its task by what the nodes mark, and begins once they are ready for it."""

import shutil

import pytest

from absa_fl.config.manifest import Manifest
from absa_fl.config.resolve import settings_if_finding
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds, records
from client_app.app import app
from server_app.nodes.transport import NodeFailure
from tests.support.files import CASES, as_csv, site_folder
from tests.support.owned import own_node
from tests.support.runs import ROOT, SITES, metrics, write_config
from tests.support.sites import Sites, serve
from tests.support.trades import write_trade

pytestmark = pytest.mark.usefixtures("own_state")


@pytest.fixture
def undecided(encoder):
    return {"preset": "quick", "encoder": str(encoder), "memory": "off", "max_steps": 2}


def said(capsys):
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("file", "plainly", "with_an_epsilon"),
    [
        (SAMPLE / "films", False, False),
        (ROOT / "examples/restaurants.csv", False, False),
        (ROOT / "examples/laptops.csv", True, True),
        (ROOT / "examples/hotels.csv", True, True),
        ("category.csv", True, True),
        ("aste.txt", True, True),
        ("doccano-crlf.jsonl", True, None),
        ("entity-and-aspect.json", False, None),
    ],
)
def test_a_node_says_what_it_marks(file, plainly, with_an_epsilon):
    file = next(CASES.rglob(file)) if isinstance(file, str) else file
    for epsilon, expected in ((None, plainly), (3, with_an_epsilon)):
        reply = own_node(data=str(file), mode="secure", epsilon=epsilon)(kinds.MARKS)
        assert records.unpack(reply.content).fields == {"opinions": expected, "can_find": True}


@pytest.mark.usefixtures("base")
@pytest.mark.parametrize(
    ("marking", "noisy", "finds"),
    [([], [], False), (["films"], [], True), (SITES, ["films"], False)],
)
def test_the_run_finds_opinions_if_a_site_marks_them(marking, noisy, finds, undecided, tmp_path):
    data = {name: site_folder(name, spans=True) for name in marking}
    sites = Sites(data=data, config=lambda name: {"label-epsilon": 2} if name in noisy else {})
    manifest = Manifest.read(serve(sites, undecided, out=tmp_path / "run") / "model")
    assert (bool(manifest.extraction), bool(manifest.lineage[0].base_data)) == (finds, finds)


def test_the_coordinator_can_decide(undecided, reference, tmp_path):
    assert settings_if_finding(undecided, None, 3).model.from_base == "yes"
    assert settings_if_finding({"start_from": "none"}, None, 3).model.from_base == "no"
    assert not settings_if_finding({}, write_config(tmp_path, {"find-aspects": False}), 3)
    for decided in (
        {"find_aspects": False},
        {"resume": True},
        {"start_from": reference},
        {"pooling": "sentence"},
    ):
        assert not settings_if_finding(decided, None, 3)


@pytest.fixture
def one_mark_each(tmp_path):
    """Its other aspects may be unmarked, so a finder cannot learn from it without a flag."""
    text = "The soup of table {} was cold, and the waiter who brought it to us at last was rude."
    rows = [(text.format(number), "soup", "negative") for number in range(60)]
    (file := tmp_path / "site.csv").write_text(as_csv([("text", "aspect", "polarity"), *rows]))
    return file


def test_only_its_owner_learns_why_a_node_is_not_ready_and_it_is_taken_once_mended(
    finding, one_mark_each, tmp_path, capsys
):
    replies = []

    def tap(message, context):
        replies.append(reply := app(message, context))
        return reply

    def mend(sites, *now):
        if now == ("films", kinds.SHUTDOWN, 1):
            sites.context_of("films").node_config["incomplete-marks"] = True
            sites.restart("films")

    sites = Sites(mend, data={"films": one_mark_each}, apps={"films": tap})
    run = serve(sites, finding, max_steps=1, out=tmp_path / "run")
    assert replies[0].error.reason == "It is not ready. Its own output has the details."
    output = said(capsys)
    assert "add --incomplete-marks" in output
    assert "films is not ready for this run" in output
    assert [*metrics(run)["nodes"]] == SITES


def test_no_base_is_trained_until_enough_nodes_are_ready(
    undecided, encoder, one_mark_each, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = {"films": one_mark_each, "laptops": site_folder("laptops", spans=True)}
    sites = Sites(data=data, config=lambda _: {"mode": "secure"})
    with pytest.raises(NodeFailure, match="for films to join"):
        serve(sites, undecided, mode="secure", wait=0.2, out=tmp_path / "run")
    assert not (tmp_path / "cache/absa-fl/bases").exists()


def test_an_owner_is_warned_of_few_rows_and_of_categories_that_are_not_taught(tmp_path, capsys):
    site = write_trade(tmp_path, "airline")

    def warnings(data):
        ask = own_node(data=str(data), mode="secure", epsilon=3)
        assert ask(kinds.HELLO, {"find_aspects": True}).has_content()
        return said(capsys)

    with_list = warnings(site)
    assert "its verdict will be unsure" in with_list
    assert "will not be taught" not in with_list
    assert "will not be taught: " in warnings(shutil.copy(site / "train.csv", tmp_path))
