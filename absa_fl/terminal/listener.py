"""The listener that prints events. Commands, the Python interface and both apps switch it on."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from absa_fl.runs.events import (
    EpochFinished,
    FoldsFinished,
    ModelReady,
    NodeJoined,
    RunFinished,
    RunStarted,
    StepFinished,
)
from absa_fl.runtime import events
from absa_fl.runtime.events import Activity, Event, Info, Progress, StageEnded, StageStarted, Warned
from absa_fl.terminal import console, run

# One bar for each stage that is under way, with the function that updates it.
_bars: list[tuple[ExitStack, Callable[[int, int, str], None]]] = []


def printing_events() -> AbstractContextManager[None]:
    """Print every event while the block runs."""
    return events.listening(_show)


def _show(event: Event) -> None:
    match event:
        case Info(text):
            console.say(text)
        case Activity(text):
            console.log(text)
        case Warned(text):
            console.warn(text)
        case StageStarted(title):
            _bars.append((bar := ExitStack(), bar.enter_context(console.progress(title))))
        case Progress(done, total, note) if _bars:
            _bars[-1][1](done, total, note)
        case StepFinished(step, total_steps, loss) if _bars:
            _bars[-1][1](step, total_steps, "" if loss is None else f"loss {loss:.3f}")
        case StageEnded() if _bars:
            _bars.pop()[0].close()
        case NodeJoined(name, joined, invited) if invited:
            console.log(f"{name} has joined ({joined} of {invited}).")
        case RunStarted():
            run.show_start(event)
        case ModelReady():
            run.show_model(event)
        case EpochFinished(epoch, epochs):
            run.show_epoch(epoch, epochs)
        case RunFinished(metrics, folder):
            run.show_results(metrics, folder)
        case FoldsFinished(metrics):
            console.say()
            run.show_comparisons(metrics)
