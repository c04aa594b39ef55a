import numpy as np
import pytest

from absa_fl.config.resolve import resolve_settings
from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.core.events import StageStarted
from absa_fl.core.files import replacing
from absa_fl.core.versioned import TensorFormat
from absa_fl.training.topics import topics_for
from topic_model.topics import Topics, TopicSettings, cache_key


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fail_halfway():
        with replacing(tmp_path / "file") as partial:
            partial.write_text("ne")
            raise OSError

    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError):  # noqa: PT011
        fail_halfway()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]


@pytest.mark.parametrize(
    ("name", "version", "message"),
    [("topic file", 2, r"version 2\. Upgrade"), ("checkpoint", 1, "not a topic file")],
)
def test_another_format_or_version_is_named(name, version, message, tmp_path):
    TensorFormat(name, version, "").write(tmp_path / "file", {}, {"W_phi": np.zeros(2)})
    with pytest.raises(AbsaError, match=message):
        Topics.load(tmp_path / "file")


def test_the_cache_key_follows_content_and_settings_and_not_the_path(tmp_path):
    for name, text in [("a", "same"), ("b", "same"), ("c", "other")]:
        (tmp_path / name).write_text(text)
    a, b, c = (cache_key([[tmp_path / name]], TopicSettings()) for name in "abc")
    assert a == b != c
    assert a != cache_key([[tmp_path / "a"]], TopicSettings(topics=9))


def test_topics_are_trained_once_and_again_if_the_cache_is_damaged(tmp_path, monkeypatch):
    def trains():
        with events.listening((heard := []).append):
            assert topics_for(resolve_settings({}).model, seed=0).w_phi.shape[1] == 50
        return StageStarted("Topic model") in heard

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("absa_fl.training.topics.TopicSettings", lambda: TopicSettings(min_steps=5))
    assert [trains(), trains()] == [True, False]
    next(tmp_path.rglob("*.safetensors")).write_bytes(b"junk")
    assert trains()
