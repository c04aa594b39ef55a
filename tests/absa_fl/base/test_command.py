"""`absa-fl base`. The fixture `short_bases` ends each base after two steps."""

import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock
from safetensors.numpy import load_file

from absa_fl.base.run import train_in_cache
from absa_fl.config import presets
from absa_fl.config.manifest import Manifest
from absa_fl.config.model_names import find_model
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import events, interrupt
from absa_fl.data.base_data import CORPUS, PUBLIC_SETS, public_files
from absa_fl.data.pinned import credits_of
from absa_fl.runs.card import card
from absa_fl.runs.events import StepFinished
from absa_fl.training.base_cache import available_data, cached_settings
from tests.support.runs import command, json_of, metrics


def same_weights(first, second):
    files = "head.safetensors", "encoder/model.safetensors"
    pairs = [(load_file(first / file), load_file(second / file)) for file in files]
    return all((ours[name] == theirs[name]).all() for ours, theirs in pairs for name in ours)


def test_it_is_a_federated_run_that_remembers_no_categories(base):
    result, manifest = metrics(base.parent), Manifest.read(base)
    assert (len(result["nodes"]), result["data"]["source"], result["topics"]) == (3, "base", None)
    assert manifest.extraction.reads_categories
    assert manifest.extraction.categories == ()
    assert (base.parent / "report.html").exists()
    assert "corpus, which is model-written and model-labelled" in (base / "README.md").read_text()


def test_a_second_call_trains_nothing_and_shows_an_example_that_runs(base, encoder):
    said = command("base", "--encoder", encoder).stdout
    assert "already been trained" in said
    assert "Epoch" not in said
    example = shlex.split(said.splitlines()[-1])
    assert example[:4] == ["absa-fl", "extract", "base", "--categories"]
    assert command(*example[1:]).returncode == 0


def test_a_stopped_base_goes_on_by_itself_to_the_same_model(base, encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with events.listening(lambda event: isinstance(event, StepFinished) and interrupt.request()):
        stopped = command("base", "--encoder", encoder)
    assert (stopped.returncode, "same command again" in stopped.stderr) == (130, True)
    assert "Run `absa-fl base`" in command("extract", "base", "--text", "Hot soup.").stderr
    assert "Resuming after step 1" in command("base", "--encoder", encoder).stdout
    assert find_model("base") != base
    assert same_weights(find_model("base"), base)


def test_its_settings_repeat_it(base, tmp_path):
    json_of("simulate", "--config", base.parent / "settings.toml", "--out", tmp_path)
    assert same_weights(tmp_path / "model", base)
    said = command("base", "--resume", "--out", tmp_path).stdout
    assert "already finished" in said
    assert f"extract {tmp_path / 'model'} --categories" in said


def test_a_second_command_waits_for_the_first_and_takes_its_base(base, encoder):
    settings, said = cached_settings({"base_data": "corpus", "encoder": str(encoder)}), []
    lock = FileLock(base.parent.with_suffix(".lock"), thread_local=False)

    def finish_the_first(event):
        said.append(event.text)
        lock.release()

    with lock, events.listening(finish_the_first), ThreadPoolExecutor() as threads:
        threads.submit(train_in_cache, settings).result()
    assert ("Waiting" in said[0], "already been trained" in said[1]) == (True, True)


def test_only_the_multilingual_base_keeps_its_lower_layers():
    multilingual = {"encoder": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"}
    bases = (resolve_settings({"base_data": "corpus"} | given) for given in ({}, multilingual))
    assert [settings.mode.frozen_layers for settings in bases] == [0, 6]


def test_the_key_covers_the_encoder_the_data_and_the_recipe(encoder, tmp_path, monkeypatch):
    def place(**changes):
        given = {"base_data": "corpus", "encoder": str(encoder)} | changes
        return cached_settings(given).output.out

    copy = shutil.copytree(encoder, tmp_path / "copy")
    assert place(encoder=str(copy), device="cpu") == place()
    (copy / "config.json").write_text((copy / "config.json").read_text() + " ")
    places = [place(), place(encoder=str(copy)), place(seed=1), place(max_steps=3)]
    monkeypatch.setitem(presets._BASE, "batch_size", 8)
    places.append(place())
    corpus = shutil.copytree(CORPUS, tmp_path / "corpus")
    monkeypatch.setattr("absa_fl.data.base_data.CORPUS", corpus)
    assert place() == places[-1]
    for file in (corpus / "train.csv", next(corpus.glob("trades/*.toml"))):
        file.write_text(file.read_text() + ("\n" if file.suffix == ".csv" else 'More = "more"\n'))
        places.append(place())
    assert len(set(places)) == len(places)


def test_the_card_credits_each_public_set_with_its_terms(base):
    manifest = Manifest.read(base)
    manifest.lineage[0].base_data += PUBLIC_SETS
    text = card(manifest, None).decode()
    for name, public in PUBLIC_SETS.items():
        ((made_by, repository, terms),) = credits_of([public.train])
        assert f"| `{name}` | {made_by} | {repository} | {terms} |" in text


def test_download_fetches_the_public_sets_alone_and_they_can_be_left_out(
    base,
    encoder,
    mirror,
    real_data,
    tmp_path,
    monkeypatch,
):
    served, host = mirror
    for file in public_files():  # To ask for any other would fail.
        (served / file.address).parent.mkdir(parents=True, exist_ok=True)
        (served / file.address).symlink_to(real_data.resolve() / file.name)
    monkeypatch.setenv("ABSA_FL_MIRROR", host)
    monkeypatch.setenv("ABSA_FL_DATA", str(tmp_path / "data"))
    # The run is refused its folder, once the data is there.
    (tmp_path / "file").touch()
    assert "is a file" in command("base", "--download", "--out", tmp_path / "file").stderr
    assert available_data() == "public"
    assert "already been" in command("base", "--encoder", encoder, "--corpus-only").stdout


@pytest.mark.parametrize(
    ("flags", "fault"),
    [("--download --corpus-only", "exclude each other"), ("--overwrite", "Give --out")],
)
def test_flags_that_contradict_each_other_are_refused(flags, fault):
    assert fault in command("base", *flags.split()).stderr


def test_another_run_is_not_resumed_as_a_base(reference):
    assert "is no base" in command("base", "--resume", "--out", reference).stderr
