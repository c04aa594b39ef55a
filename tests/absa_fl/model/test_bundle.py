import json
import shutil

import pytest
import safetensors.torch

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from tests.support.runs import metrics


@pytest.fixture
def moved(reference, tmp_path):
    return shutil.copytree(reference / "model", tmp_path / "elsewhere")


def test_a_moved_model_gives_the_reported_scores(moved, reference, encoder):
    model = absa_fl.load(moved, precision="fp32")
    for name, expected in metrics(reference)["datasets"].items():
        for split in ("dev", "test"):
            scored = model.evaluate(SAMPLE / name, split=split)
            assert scored["confusion"] == expected[split]["confusion"]
    assert not any(str(encoder) in file.read_text() for file in moved.rglob("*.json"))


@pytest.mark.parametrize(
    "name", ["head.safetensors", "topics.safetensors", "encoder/tokenizer.json", "model.json"]
)
@pytest.mark.parametrize("fault", ["missing", "cut short"])
def test_a_damaged_folder_names_the_file(moved, name, fault):
    if fault == "missing":
        (moved / name).unlink()
    else:
        (moved / name).write_bytes((moved / name).read_bytes()[:-9])
    with pytest.raises(AbsaError, match=name):
        ModelBundle.load(moved)


def test_saving_replaces_a_model_and_removes_what_a_killed_save_left(moved):
    (moved.parent / f"{moved.name}.12345678.partial" / moved.name).mkdir(parents=True)
    ModelBundle.load(moved).save(moved, "quick", "pretrained", lambda manifest: b"A new card.")
    assert list(moved.parent.iterdir()) == [moved]
    assert (moved / "README.md").read_bytes() == b"A new card."


def test_a_later_format_asks_for_an_upgrade(moved):
    (moved / "model.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(AbsaError, match=r"version 99\. Upgrade"):
        ModelBundle.load(moved)


def test_an_encoder_without_its_tokenizer_is_refused(encoder, tmp_path):
    shutil.copytree(encoder, tmp_path / "e", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(AbsaError, match="tokenizer"):
        load_encoder(str(tmp_path / "e"))


def test_an_encoder_is_never_filled_up_with_random_weights(encoder, tmp_path):
    file = shutil.copytree(encoder, tmp_path / "e") / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    del weights["encoder.layer.1.output.dense.weight"]
    safetensors.torch.save_file(weights, file)
    with pytest.raises(AbsaError, match=r"lack encoder\.layer\.1\.output"):
        load_encoder(str(file.parent))


def test_an_encoder_takes_no_kernels_from_the_hub(encoder):
    assert not load_encoder(str(encoder))[0].train().use_kernels
