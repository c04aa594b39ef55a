"""`train(on_event=...)`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import absa_fl
from absa_fl.core import interrupt
from absa_fl.events import EpochFinished, StepFinished, TrainingStarted, Warned
from tests.support.runs import ROOT, assert_same_run, metrics


def of_kind(kind, events):
    return [event for event in events if isinstance(event, kind)]


def test_an_exception_saves_the_run_and_the_events_go_on_from_there(exact, reference, tmp_path):
    events, expected = [], metrics(reference)

    def stop(event):
        events.append(event)
        if isinstance(event, StepFinished) and event.step == 3:
            raise LookupError("enough")

    with ThreadPoolExecutor() as threads, pytest.raises(LookupError, match="saved after step 3"):
        threads.submit(absa_fl.train, **exact, out=tmp_path, on_event=stop).result()
    assert not interrupt.requested()
    absa_fl.train(resume=True, out=tmp_path, on_event=events.append)
    assert_same_run(tmp_path, reference)

    steps = expected["training"]["steps"]
    assert of_kind(TrainingStarted, events) == [
        TrainingStarted(step=step, total_steps=steps, epochs=2) for step in (0, 3)
    ]
    assert [one.step for one in of_kind(StepFinished, events)] == [*range(1, steps + 1)]
    for told, stored in zip(of_kind(EpochFinished, events), expected["history"], strict=True):
        assert (told.epoch, told.step) == (stored["epoch"], stored["step"])
        assert told.loss == pytest.approx(stored["loss"])
        assert told.dev_f1 == {name: one["macro_f1"] for name, one in stored["dev"].items()}
    assert "bundled sample" in of_kind(Warned, events)[0].text


@pytest.mark.parametrize(
    ("key", "more"),
    [
        ("alone", {"compare_alone": True}),
        ("folds", {"folds": 2, "data": ROOT / "examples/films.csv"}),
    ],
)
def test_models_that_are_trained_for_comparison_tell_no_steps(key, more, exact, tmp_path):
    events = []
    results = absa_fl.train(**exact, **more, max_steps=2, on_event=events.append, out=tmp_path)
    assert results["datasets"]["films"][key]
    assert [one.step for one in of_kind(StepFinished, events)] == [1, 2]
    assert len(of_kind(TrainingStarted, events)) == len(of_kind(EpochFinished, events)) == 1


def test_it_has_to_be_a_function(exact, tmp_path):
    with pytest.raises(absa_fl.AbsaError, match="a function of one event, not list"):
        absa_fl.train(**exact, out=tmp_path, on_event=[])
