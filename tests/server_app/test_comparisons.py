"""The comparisons that a run makes: with the earlier model, and with training alone."""

import numpy as np
import pytest

from absa_fl.config.resolve import resolve_settings
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds, records
from absa_fl.simulation.trials import load_to_score, score
from absa_fl.tasks.comparison import Paired, compare
from client_app.app import app
from server_app.nodes.transport import NodeFailure
from tests.support.nodes import altering
from tests.support.opinions import write_opinion_file
from tests.support.runs import SITES, metrics, simulate
from tests.support.sites import Sites, dying, serve
from tests.support.spans import write_lexicon_file

LATER = {"precision": "fp64", "dropout": 0.0, "learning_rate": 1e-2, "max_steps": 2}
SECURE = {"mode": "secure", "rank": 2}


def paired_by_an_owner(baseline, run):
    """What someone with both models and all files would find."""
    settings = resolve_settings({"out": run, "resume": True})
    first, second = (
        score(load_to_score(model, settings), settings).outcomes for model in (baseline, run)
    )
    classes = metrics(run)["polarities"]
    return {name: compare(Paired.of(first[name], second[name]), classes) for name in first}


@pytest.mark.parametrize("mode", [{}, SECURE], ids=["split", "secure"])
@pytest.mark.parametrize("earlier", ["reference", "finding_reference"])
def test_the_earlier_model_is_scored_on_the_same_rows(earlier, mode, request, tmp_path, capsys):
    earlier = request.getfixturevalue(earlier)
    run = simulate(LATER | mode, start_from=earlier, out=tmp_path)
    expected = paired_by_an_owner(earlier, run)
    for name, result in metrics(run)["datasets"].items():
        assert result["earlier"]["test"] == metrics(earlier)["datasets"][name]["test"]
        assert result["earlier"]["comparison"] == expected[name].to_json()
    assert ("not which texts" in metrics(run)["server_sees"]) == bool(mode)
    assert "Is the new model better?" in capsys.readouterr().out
    assert "Is the new model better?" in (run / "report.html").read_text()


def test_nodes_that_share_data_sets_add_up_to_the_same_comparison(reference, tmp_path):
    runs = [
        metrics(simulate(LATER, start_from=reference, out=tmp_path / name, **spread))["datasets"]
        for name, spread in {"one": {"nodes": 1}, "many": {"nodes": 5, "partition": "iid"}}.items()
    ]
    for name in SITES:
        assert runs[0][name]["earlier"]["test"] == runs[1][name]["earlier"]["test"]
        assert runs[1][name]["earlier"]["comparison"]["rows"] == runs[1][name]["examples"]["test"]


def test_a_model_that_has_forgotten_is_called_worse(lexicon_run, tmp_path):
    file = write_lexicon_file(tmp_path / "site.csv", 400, seed=1)
    given = {"data": [file], "learning_rate": 0.5, "max_steps": 5, "precision": "fp32"}
    result = metrics(simulate(given, start_from=lexicon_run, out=tmp_path / "run"))
    comparison = result["datasets"]["site"]["earlier"]["comparison"]
    assert (comparison["measure"], comparison["verdict"]) == ("pair F1", "worse")


@pytest.mark.parametrize("mode", [{"mode": "split"}, SECURE], ids=["split", "secure"])
def test_an_earlier_model_has_no_scores_from_heads_that_it_lacks(mode, lexicon_run, tmp_path):
    file = write_opinion_file(tmp_path / "site.csv", 200, seed=1)
    given = {"data": [file], "nodes": 3, "start_from": lexicon_run, "out": tmp_path / "run"}
    result = metrics(simulate(LATER | mode, **given))["datasets"]["site"]
    assert result["earlier"]["test"]["pairs"]
    for kind in ("complaints", "categories", "quads"):
        assert (result["earlier"]["test"][kind], bool(result["test"][kind])) == (None, True)


def test_an_earlier_model_of_the_other_task_is_not_compared(reference, tmp_path):
    result = metrics(simulate(LATER, start_from=reference, find_aspects=True, out=tmp_path))
    assert "earlier" not in result["datasets"]["films"]
    assert any("does not find aspects" in warning for warning in result["warnings"])


def test_each_owner_is_told_and_one_that_was_away_is_left_out(reference, tmp_path, capsys):
    sites = Sites(dying("films", kinds.COMPARE, 1))
    result = metrics(serve(sites, LATER, start_from=reference, out=tmp_path))
    assert ["earlier" in one for one in result["datasets"].values()] == [False, True, True]
    assert "films missed the comparison with the earlier model." in result["warnings"]
    assert capsys.readouterr().out.count("Against the earlier model: too few rows to tell") == 2


@pytest.mark.parametrize("name", ["totals", "differences", "texts"])
def test_a_comparison_that_does_not_add_up_is_refused(name, reference, tmp_path):
    def spoil(array):
        array = array.copy()
        array.flat[0] += 500 if name == "texts" else 1
        return array

    with pytest.raises(NodeFailure, match=r"node-1 sent `(differences|texts)`"):
        simulate(LATER, altering(name, spoil), start_from=reference, max_steps=1, out=tmp_path)


def test_a_secure_node_does_not_say_which_text_differs(reference, tmp_path):
    answers = []

    def tap(message, context):
        reply = app(message, context)
        if message.metadata.message_type == kinds.COMPARE_WEIGHTS:
            answers.append(records.unpack(reply.content).arrays)
        return reply

    simulate(LATER | SECURE, tap, start_from=reference, dev_share=0, out=tmp_path)
    assert len(answers) == 3
    for answer in answers:
        assert np.array_equal(np.unique(answer["differences"], axis=0), answer["differences"])


def test_alone_is_paired_with_the_federation_and_gets_enough_steps(finding, tmp_path, capsys):
    files = [SAMPLE / "spans" / name for name in SITES[:2]]
    given = finding | {"epochs": 1, "min_steps": 1, "max_steps": 4, "batch_size": 96}
    run = simulate(given, data=files, compare_alone=True, out=tmp_path / "both")
    assert metrics(run)["training"]["steps"] < 4
    said = capsys.readouterr().out
    assert said.count("Plan     4 steps") == 2
    alone = simulate(given, data=files[:1], min_steps=200, out=tmp_path / "alone")
    settings = resolve_settings({"out": alone, "resume": True})
    paired = Paired.of(
        *(score(load_to_score(model, settings), settings).only() for model in (alone, run))
    )
    result = metrics(run)["datasets"]["films"]["alone"]
    assert result["test"] == metrics(alone)["datasets"]["films"]["test"]
    assert result["comparison"] == compare(paired, SITES).to_json()
    assert 0 < result["margin"] == result["comparison"]["margin"] < 1
    assert f"{100 * result['test']['pairs']['f1']:.2f}" in said.partition("federated")[2]


def test_secure_nodes_with_next_to_nothing_train_score_and_compare(finding_reference, tmp_path):
    spread = {"nodes": 8, "partition": "dirichlet:0.01", "max_steps": 1}
    result = metrics(simulate(LATER | SECURE | spread, start_from=finding_reference, out=tmp_path))
    for name, earlier in metrics(finding_reference)["datasets"].items():
        assert result["datasets"][name]["earlier"]["test"] == earlier["test"]
        assert result["datasets"][name]["test"]
    held = (node["examples"].values() for node in result["nodes"].values())
    assert min(sum(counts["test"] for counts in datasets) for datasets in held) == 0
    assert not [warning for warning in result["warnings"] if "was away" in warning]
