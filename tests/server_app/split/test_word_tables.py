"""A model of users' own texts has no table whose changed rows would list their words."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from absa_fl.data.pinned import SAMPLE
from tests.support.runs import ROOT, command, simulate
from tests.support.sites import Sites, serve
from topic_model.topics import Topics

WORDS = "embeddings.word_embeddings.weight"


def changed(run, encoder, topic_file):
    """Return whether the embeddings, W_phi and the lowest layer have changed."""
    before, after = (
        load_file(one / "model.safetensors") for one in (encoder, run / "model/encoder")
    )
    w_phi = load_file(run / "model/head.safetensors").get("memory.w_phi")
    layer = "encoder.layer.0.output.dense.weight"
    return [
        not np.array_equal(before[WORDS], after[WORDS]),
        w_phi is not None and not np.array_equal(w_phi, Topics.load(topic_file).w_phi),
        not np.array_equal(before[layer], after[layer]),
    ]


@pytest.mark.parametrize("more", [{}, {"find_aspects": True}, {"rank": 2}])
def test_a_simulation_of_own_files(more, exact, encoder, topic_file, tmp_path):
    data = [SAMPLE / "spans/films"]
    run = simulate(exact | more, data=data, max_steps=3, out=tmp_path)
    assert changed(run, encoder, topic_file) == [False, False, True]
    assert "the weights show which tokens" not in (run / "model/README.md").read_text()


def test_a_server_and_its_models_student(exact, encoder, topic_file, tmp_path):
    run = serve(Sites(), exact, train_word_tables=None, max_steps=3, out=tmp_path / "run")
    assert changed(run, encoder, topic_file) == [False, False, True]
    text = "--text", ROOT / "examples/laptops.csv", "--encoder", encoder, "--epochs", 1
    assert command("distill", run, *text, "--out", tmp_path / "student").returncode == 0
    assert changed(tmp_path / "student", encoder, topic_file) == [False, False, True]


def test_public_data_trains_them_as_the_paper_does(reference, encoder, topic_file):
    assert changed(reference, encoder, topic_file) == [True, True, True]
