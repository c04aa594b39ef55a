import json
import shutil

import pytest

from absa_fl.config.manifest import (
    FORMAT_VERSION,
    Manifest,
    lineage_of_encoder,
    unaccounted_training,
)
from absa_fl.core.errors import AbsaError
from tests.support.runs import ROOT, command

RELEASES = ROOT / "tests/release"


@pytest.mark.parametrize(
    "change", [{"max_length": 0}, {"max_length": 10**9}, {"sha256": {}}, {"sha256": {"../x": ""}}]
)
def test_a_model_json_that_cannot_be_right_is_named(change, reference, tmp_path):
    file = shutil.copytree(reference / "model", tmp_path / "model") / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    done = command("predict", file.parent, "--text", "Hot soup.", "--aspect", "soup")
    assert (done.returncode, "damaged" in done.stderr) == (1, True)


def test_the_newest_version_takes_no_default_for_a_fact_that_is_missing(reference, tmp_path):
    stored = json.loads((reference / "model/model.json").read_text())
    del stored["hold_out"]
    (tmp_path / "model.json").write_text(json.dumps(stored))
    with pytest.raises(AbsaError, match=r"damaged \(hold_out"):
        Manifest.read(tmp_path)


@pytest.mark.parametrize("model", ["v1/finished", "v2/student", "v2/private", "v2/finder"])
def test_an_earlier_version_is_written_as_the_newest_and_loses_nothing(model, tmp_path):
    manifest = Manifest.read(RELEASES / model / "model")
    manifest.write(tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["version"] == FORMAT_VERSION
    assert Manifest.read(tmp_path) == manifest
    assert manifest.student_word_tables == (model == "v2/student")


def test_a_model_of_the_first_release_claims_nothing_that_it_does_not_record():
    model = RELEASES / "v1/finished/model"
    manifest = Manifest.read(model)
    assert (manifest.hold_out, manifest.learnt_from, manifest.lineage) == ("by-count", None, [None])
    assert "does not record" in unaccounted_training(lineage_of_encoder(str(model)), deployed=False)
