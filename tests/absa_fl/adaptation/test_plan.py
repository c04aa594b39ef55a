"""What training alone begins with, so that the verdict is on joining only."""

import shutil

import pytest

from absa_fl.adaptation.plan import plan
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from tests.absa_fl.adaptation.lineage import after_a_private_run, with_lineage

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
