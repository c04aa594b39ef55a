"""`train(on_event=...)`. The trackers have their own file."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import absa_fl
from absa_fl.core import interrupt
from absa_fl.events import EpochFinished, StepFinished, TrainingStarted, Warned
from tests.absa_fl.core.outputs import modes, usual_umask  # noqa: F401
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
    assert [event.step for event in of_kind(StepFinished, events)] == [*range(1, steps + 1)]
    for event, stored in zip(of_kind(EpochFinished, events), expected["history"], strict=True):
        assert (event.epoch, event.step) == (stored["epoch"], stored["step"])
        assert event.loss == pytest.approx(stored["loss"])
        assert event.dev_f1 == {name: dev["macro_f1"] for name, dev in stored["dev"].items()}
    assert "bundled sample" in of_kind(Warned, events)[0].text


@pytest.mark.usefixtures("usual_umask")
def test_the_folds_send_no_steps_and_keep_the_run_private(exact, tmp_path):
    """TensorBoard's test shows that models which are trained alone send none either."""
    (data := shutil.copyfile(ROOT / "examples/films.csv", tmp_path / "films.csv")).chmod(0o600)
    events, out = [], tmp_path / "run"
    results = absa_fl.train(
        **exact, data=data, folds=2, max_steps=1, on_event=events.append, out=out
    )
    assert results["datasets"]["films"]["folds"]
    assert [event.step for event in of_kind(StepFinished, events)] == [1]
    assert len(of_kind(TrainingStarted, events)) == len(of_kind(EpochFinished, events)) == 1
    assert modes(out) == {0o600}


def test_it_has_to_be_a_function(exact, tmp_path):
    with pytest.raises(absa_fl.AbsaError, match="a function of one event, not list"):
        absa_fl.train(**exact, out=tmp_path, on_event=[])
