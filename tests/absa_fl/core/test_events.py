import pytest

from absa_fl.core import events
from absa_fl.core.events import Warned
from absa_fl.runs.events import (
    EpochFinished,
    ModelReady,
    NodeJoined,
    RunFinished,
    RunStarted,
    StepFinished,
    TrainingEnded,
    TrainingStarted,
)
from absa_fl.runs.printing import printing_events
from tests.support.runs import metrics, simulate


@pytest.mark.parametrize(("mode", "steps"), [("exact", [1, 2]), ("secure", [2, 4])])
def test_a_run_tells_its_listeners_what_happens_in_order(mode, steps, request, tmp_path):
    with events.listening((heard := []).append):
        simulate(request.getfixturevalue(mode), max_steps=steps[-1], out=tmp_path)
    of_the_run = [event for event in heard if type(event).__module__ == RunStarted.__module__]
    assert [type(event) for event in of_the_run] == [
        *[NodeJoined] * 3,
        RunStarted,
        ModelReady,
        TrainingStarted,
        *[StepFinished] * len(steps),
        EpochFinished,
        TrainingEnded,
        RunFinished,
    ]
    assert [event.step for event in heard if isinstance(event, StepFinished)] == steps
    assert of_the_run[-1].metrics.to_json() == metrics(tmp_path)
    assert any("bundled sample" in event.text for event in heard if isinstance(event, Warned))


def test_nothing_is_printed_but_by_the_terminals_listener(exact, tmp_path, capfd):
    with events.muted():
        simulate(exact, max_steps=1, out=tmp_path)
    events.warn("Nobody listens.")
    assert capfd.readouterr() == ("", "")
    with printing_events(), printing_events():
        events.warn("Said once.")
    assert capfd.readouterr().out == "Warning: Said once.\n"
