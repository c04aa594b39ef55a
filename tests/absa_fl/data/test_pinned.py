import hashlib

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import PinnedFile, fetch, is_present, pinned_files
from tests.support.runs import absa_fl, metrics, write_config

FILE = PinnedFile("benchmarks/a.txt", "a.txt", hashlib.sha256(b"good").hexdigest())


def test_only_the_pinned_content_is_kept(mirror, tmp_path):
    (served, host), folder = mirror, tmp_path / "data"
    with pytest.raises(AbsaError, match=r"Could not download.*404"):
        fetch([FILE], folder, host)
    (served / "a.txt").write_bytes(b"other")
    with pytest.raises(AbsaError, match="did not give the pinned file"):
        fetch([FILE], folder, host)
    assert list((folder / "benchmarks").iterdir()) == []

    (served / "a.txt").write_bytes(b"good")
    (folder / FILE.name).write_bytes(b"damaged")
    fetch([FILE], folder, host)
    (served / "a.txt").unlink()
    fetch([FILE], folder, host)  # An intact file is not fetched again.
    assert (folder / FILE.name).read_bytes() == b"good"


def test_a_partial_data_folder_is_not_mistaken_for_an_empty_one(tmp_path):
    assert not is_present("benchmarks", tmp_path)
    file = tmp_path / pinned_files("benchmarks")[0].name
    file.parent.mkdir(parents=True)
    file.write_text("cut short")
    with pytest.raises(AbsaError, match=r"is damaged; .* is missing.*--download"):
        is_present("benchmarks", tmp_path)


@pytest.mark.slow
def test_download_then_train(mirror, real_data, exact, tmp_path, monkeypatch):
    served, host = mirror
    # The mirror has only what this run needs, so to ask for more would fail.
    for file in pinned_files("benchmarks") + pinned_files("topic_corpus") + pinned_files("spans"):
        (served / file.address).parent.mkdir(parents=True, exist_ok=True)
        (served / file.address).symlink_to(real_data.resolve() / file.name)
    monkeypatch.setenv("ABSA_FL_MIRROR", host)
    monkeypatch.setenv("ABSA_FL_DATA", str(tmp_path / "data"))
    config = write_config(tmp_path, exact, max_steps=1, find_aspects=True, benchmark="LAP14")
    done = absa_fl("simulate", "--download", "--config", config, "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    assert metrics(tmp_path / "run")["datasets"]["LAP14"]["test"]["triplets"]["gold"] == 541
    assert is_present("topic_corpus", tmp_path / "data")
