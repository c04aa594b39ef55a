"""A tiny real encoder, topics and settings, shared by all tests. The model hub is switched off."""

import gc
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import absa_fl  # Sets the switches against outside contact before Flower is imported.

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest has two workers, and the models are tiny.
_DATA = os.environ.get("ABSA_FL_DATA")
_USERS_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def pytest_collection_finish():
    """Spare every full garbage collection a visit to all that the tests have imported."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test sees the user's data or cache, unless it asks for `real_data`."""
    os.environ["ABSA_FL_DATA"] = str(tmp_path_factory.mktemp("data"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session", autouse=True)
def short_audits():
    """Each audit has a control with many small sums, of which a few show that it runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("absa_fl.audit.run._SMALL_SUMS", 3)
        yield


@pytest.fixture(scope="session", autouse=True)
def short_bases():
    """Two steps show that a base is trained and used. Most tests start from none."""
    from absa_fl.config import presets

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(presets._BASE, "max_steps", 2)
        yield


@pytest.fixture
def own_state(tmp_path_factory, monkeypatch):
    """For a test that sets an epsilon, which would otherwise stay on its texts for all others."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
    return folder / "absa-fl"


@pytest.fixture(scope="session")
def with_the_hub():
    """The environment for a process that may load a model from the hub or the user's cache."""
    online = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    return {"HF_HOME": str(_USERS_CACHE / "huggingface")} | online


@pytest.fixture
def mirror(tmp_path):
    """A folder, and the address on loopback that serves it."""
    (served := tmp_path / "served").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield served, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def real_data():
    if not _DATA or not Path(_DATA, "benchmarks").is_dir():
        pytest.skip("ABSA_FL_DATA names no folder with the benchmarks")
    return Path(_DATA)


@pytest.fixture(scope="session")
def small_benchmarks(tmp_path_factory):
    """Takes a `MonkeyPatch`, under which the sample's examples pass for the benchmarks."""
    from absa_fl.data.datasets import find_datasets, split_examples
    from absa_fl.data.pinned import BENCHMARKS, SAMPLE

    data = tmp_path_factory.mktemp("small")
    for dataset, files in zip(find_datasets([], SAMPLE).datasets, BENCHMARKS.values(), strict=True):
        splits = split_examples(dataset)
        for name, examples in zip(files, (splits["train"], splits["test"]), strict=True):
            (file := data / "benchmarks" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(
                "".join(
                    f"{one.text.replace(one.aspect, '$T$', 1)}\n{one.aspect}\n{one.label - 1}\n"
                    for one in examples
                )
            )

    def use(patch):
        patch.setenv("ABSA_FL_DATA", str(data))
        patch.setattr("absa_fl.data.datasets.is_present", lambda group, folder: folder == data)

    return use


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    from tests.support.tiny import save_encoder

    return save_encoder(tmp_path_factory.mktemp("encoder"), "bert")


@pytest.fixture(scope="session")
def topic_file(tmp_path_factory):
    from tests.support.tiny import sample_topics

    file = tmp_path_factory.mktemp("topics") / "topics.safetensors"
    sample_topics().save(file)
    return file


@pytest.fixture(scope="session")
def exact(encoder, topic_file):
    """Settings under which two ways of training must agree: float64 and no dropout."""
    return {
        "preset": "quick",
        "mode": "split",
        "start_from": "none",
        "encoder": str(encoder),
        "topics": str(topic_file),
        "device": "cpu",
        "precision": "fp64",
        "dropout": 0.0,
        "batch_size": 16,
        "learning_rate": 3e-3,
        "epochs": 2,
        "seed": 5,
    }


@pytest.fixture(scope="session")
def reference(exact, tmp_path_factory):
    """The folder of an uninterrupted run: embedded engine, three nodes, window 1."""
    from tests.support.runs import simulate

    return simulate(exact, out=tmp_path_factory.mktemp("reference"))


@pytest.fixture(scope="session")
def base(encoder):
    """The model folder of the tiny encoder's base, in the session's cache."""
    from absa_fl.config.model_names import find_model
    from tests.support.runs import json_of

    json_of("base", "--encoder", encoder)
    return find_model("base")


@pytest.fixture(scope="session")
def longer(exact):
    """Long enough for a signal to arrive in mid-run."""
    return exact | {"epochs": 12}


@pytest.fixture(scope="session")
def longer_reference(longer, tmp_path_factory):
    from tests.support.runs import simulate

    return simulate(longer, out=tmp_path_factory.mktemp("longer"))


@pytest.fixture(scope="session")
def secure(exact):
    """Two epochs of three rounds each, whose updates are not rounded."""
    rounds = {"batch_size": 48, "round_steps": 2, "rank": 4, "update_bits": 32}
    return exact | {"mode": "secure", **rounds}


@pytest.fixture(scope="session")
def planned(exact):
    """A server's settings for three private steps. `private` adds what simulated nodes need."""
    return exact | {"mode": "secure", "private_steps": 3, "sampling_rate": 0.25, "rank": 2}


@pytest.fixture(scope="session")
def private(planned):
    return planned | {"epsilon": 3}


@pytest.fixture(scope="session")
def secure_reference(secure, tmp_path_factory):
    from tests.support.runs import simulate

    return simulate(secure, out=tmp_path_factory.mktemp("secure"))


@pytest.fixture(scope="session")
def model(reference):
    return absa_fl.load(reference)


@pytest.fixture
def clone(encoder, tmp_path, monkeypatch):
    """A working folder like the clone, in which the quick preset's encoder is the tiny one."""
    from absa_fl.config.presets import PRESETS
    from tests.support.runs import ROOT

    for name in ("examples", "absa_fl"):
        (tmp_path / name).symlink_to(ROOT / name)
    stand_in = tmp_path / PRESETS["quick"]["encoder"]
    stand_in.parent.mkdir()
    stand_in.symlink_to(encoder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def start():
    """Starts a `Process`, and ends it after the test."""
    from tests.support.machines import Process

    started = []

    def start(*arguments, **options):
        started.append(Process(arguments, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill_group()


@pytest.fixture(scope="session")
def finding(exact):
    return exact | {"find_aspects": True}


@pytest.fixture(scope="session")
def finding_reference(finding, tmp_path_factory):
    from tests.support.runs import simulate

    return simulate(finding, window=1, out=tmp_path_factory.mktemp("finding"))


@pytest.fixture(scope="session")
def lexicon(tmp_path_factory):
    """The settings under which a tiny encoder learns `tests.support.spans.LEXICON`."""
    from tests.support.spans import save_lexicon_encoder

    return {
        "find_aspects": True,
        "preset": "quick",
        "start_from": "none",
        "train_word_tables": True,  # Its embeddings are random.
        "encoder": str(save_lexicon_encoder(tmp_path_factory.mktemp("lexicon"))),
        "memory": "random",
        "precision": "fp32",
        "dropout": 0.0,
        "batch_size": 16,
        "learning_rate": 1e-2,
        "epochs": 6,
    }


@pytest.fixture(scope="session")
def lexicon_run(lexicon, tmp_path_factory):
    from tests.support.runs import simulate
    from tests.support.spans import write_lexicon_file

    folder = tmp_path_factory.mktemp("lexicon-run")
    file = write_lexicon_file(folder / "site.csv", 450, seed=0)
    # The last epoch is kept, which is surer than the first that gets all of its dev data right.
    return simulate(lexicon, data=[file], dev_share=0, out=folder / "run")


@pytest.fixture(scope="session")
def opinion_run(lexicon, tmp_path_factory):
    """A run whose model has learnt `tests.support.opinions.OPINIONS`, and remembers their list."""
    from tests.support.opinions import write_opinion_file
    from tests.support.runs import simulate

    folder = tmp_path_factory.mktemp("opinion-run")
    file = write_opinion_file(folder / "site.csv", 600, seed=0)
    return simulate(lexicon, data=[file], dev_share=0, memory="off", out=folder / "run")
