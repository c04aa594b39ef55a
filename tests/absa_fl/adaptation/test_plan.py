"""What training alone begins with, so that the verdict is on joining only."""

import shutil

import pytest

from absa_fl.adaptation.plan import plan
from absa_fl.adaptation.run import adapt
from absa_fl.adaptation.start import keep_if_base
from absa_fl.config.manifest import Manifest
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from tests.absa_fl.adaptation.lineage import after_a_private_run, with_lineage
from tests.support.runs import simulate
from tests.support.spans import write_lexicon_file

FILMS = SAMPLE / "films"


def test_a_model_away_from_its_run_needs_the_encoder_named(reference, encoder, clone, tmp_path):
    """In the `clone`, the preset's encoder has the same shape, which proves nothing."""
    model, values = shutil.copytree(reference / "model", tmp_path / "model"), {"data": [FILMS]}
    assert plan(reference, values).alone.model.encoder == str(encoder)
    assert plan(model, values).alone is None
    assert plan(model, values, encoder=str(encoder)).alone.model.encoder == str(encoder)
    with pytest.raises(AbsaError, match="add --download"):
        plan(model, values, encoder="no/such")


def test_training_alone_has_a_private_runs_public_start(
    reference, encoder, real_data, tmp_path, monkeypatch
):
    model = with_lineage(reference / "model", tmp_path, after_a_private_run("public"))
    given = model, {"data": [FILMS]}, None, str(encoder)
    assert "Add --download" in plan(*given).why_not_alone
    monkeypatch.setenv("ABSA_FL_DATA", str(real_data))
    assert plan(*given).alone.public_start


def test_the_benchmarks_gain_does_not_pass_for_that_of_joining(reference, encoder, tmp_path):
    def began_with_them(run):
        return [run.model_copy(update={"benchmarks": ["LAP14"], "sample": False}), run]

    model = with_lineage(reference / "model", tmp_path, began_with_them)
    assert plan(model, {"data": [FILMS]}, None, str(encoder)).alone is None
    assert plan(model, {"data": [FILMS]}, None, str(reference)).alone


def test_training_alone_starts_from_the_very_base_of_the_run(base, encoder, tmp_path, monkeypatch):
    values = {"data": [write_lexicon_file(tmp_path / "site.csv", 60, seed=0)]}
    from_base = {"preset": "quick", "encoder": str(encoder), "find_aspects": True, "max_steps": 2}
    run = simulate(from_base | values, out=tmp_path / "run")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    alone = plan(run, values).alone
    assert (alone.model.start_from, alone.schedule.min_steps >= 200) == (run / "start-model", True)

    # An owner has only the model. A base that it names is used whole, and not as a bare encoder.
    model = shutil.copytree(run / "model", tmp_path / "model")
    assert plan(model, values, encoder=str(base)).alone.model.start_from == base

    # Its node has kept the base that the server sent, and no start that other sites have taught.
    for start, is_kept in ((model, False), (base, True)):
        keep_if_base(
            received := shutil.copytree(start, tmp_path / "received"), Manifest.read(model)
        )
        assert (bool(plan(model, values).alone), received.exists()) == (is_kept, False)
    assert Manifest.read(plan(model, values).alone.model.start_from) == Manifest.read(base)
    result = adapt(plan(model, values | {"max_steps": 2}), None, tmp_path / "out")
    assert result.scores["alone"] is not None


def test_a_few_dev_texts_do_not_choose_the_threshold_of_a_site_alone(lexicon_run, tmp_path):
    def dev_share(texts, **values):
        file = write_lexicon_file(tmp_path / f"{texts}.csv", texts, seed=0)
        return plan(lexicon_run, {"data": [file], **values}).alone.datasets.dev_share

    assert [dev_share(300), dev_share(3000), dev_share(300, dev_share=0.2)] == [0, 0.1, 0.2]
