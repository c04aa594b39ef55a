"""The programs of the pages on data frames, events and the model card, with fewer steps."""

import shutil

from tests.support.runs import code_blocks, metrics


def run(page):
    program = "".join(code_blocks(page, "python")).replace("epochs=3", "max_steps=2")
    exec(program, {"__name__": "notebook"})


def test_the_page_on_data_frames(clone, capsys):
    run("docs/frames.md")
    assert [*metrics(clone / "runs/frames")["datasets"]] == ["hotels", "laptops"]
    assert "already finished" in " ".join(capsys.readouterr().out.split())


def test_the_page_on_events(clone, capsys):
    run("docs/tracking.md")
    assert "epoch 2 of 2: dev F1 0." in capsys.readouterr().out


def test_the_page_on_the_model_card(clone, reference, capsys):
    shutil.copytree(reference / "model", clone / "runs/quick/model")
    run("docs/model-card.md")
    assert "('films', 'macro_f1', 0." in capsys.readouterr().out
