"""`--track`: turns a run's events into a tracker's values."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from absa_fl.config.settings import OutputSettings, Settings
from absa_fl.errors import AbsaError, Interrupted, first_line
from absa_fl.runs.events import EpochFinished, RunFinished, StepFinished, TrainingStarted
from absa_fl.runtime import events
from absa_fl.tracking.main_training import of_main_training
from absa_fl.tracking.tracker import Outcome, Tracker
from absa_fl.tracking.values import parameters, score_values, shown_names


def check_tracker(output: OutputSettings) -> None:
    """Refuse a tracker that is not installed. Its extra and its module both have its name."""
    if output.track != "off" and not find_spec(output.track):
        raise AbsaError(
            f"Tracking needs the {output.track} extra. In the clone, run: pip install "
            f"'.[{output.track}]'. Or go without it, with --track off."
        )


@contextmanager
def tracking(settings: Settings) -> Iterator[None]:
    """Track the run in the block, if its settings ask for that."""
    if settings.output.track == "off":
        yield
        return
    recorder = _Recorder(_open_tracker(settings.output), settings)
    outcome: Outcome = "FAILED"
    try:
        with events.listening(of_main_training(recorder.listen)):
            yield
        outcome = "FINISHED"
    except (Interrupted, KeyboardInterrupt):
        outcome = "KILLED"
        raise
    finally:
        recorder.close(outcome)


def _open_tracker(output: OutputSettings) -> Tracker:
    check_tracker(output)
    if output.track == "tensorboard":
        from absa_fl.tracking.tensorboard import TensorBoardTracker

        return TensorBoardTracker(output.out)
    from absa_fl.tracking.mlflow import MlflowTracker

    try:
        return MlflowTracker(output.out, output.resume)
    except AbsaError:
        raise
    except Exception as error:  # MLflow's stores and their drivers share no base class.
        raise AbsaError(
            f"MLflow's store cannot be used ({first_line(error)}). Check MLFLOW_TRACKING_URI, or "
            "go without it, with --track off."
        ) from error


class _Recorder:
    """A tracker that fails during a run is given up with a warning, and the run goes on."""

    def __init__(self, tracker: Tracker, settings: Settings) -> None:
        self._tracker, self._settings = tracker, settings
        self._names: dict[str, str] = {}
        self._started = self._failed = False

    def listen(self, event: events.Event) -> None:
        self._attempt(lambda: self._record(event))

    def close(self, outcome: Outcome) -> None:
        if self._started:
            self._attempt(lambda: self._tracker.close(outcome))

    def _attempt(self, action: Callable[[], None]) -> None:
        if self._failed:
            return
        try:
            action()
        except Exception as error:
            self._failed = True
            events.warn(
                f"Tracking has failed ({first_line(error)}). The run goes on without it, and "
                "metrics.json will have every score."
            )

    def _record(self, event: events.Event) -> None:
        match event:
            case TrainingStarted(settings=settings, source=source, datasets=datasets, step=step):
                self._start(settings, source, datasets, step)
            case StepFinished(step, _, loss) if loss is not None:
                self._tracker.log({"train/loss": loss}, step)
            case EpochFinished(epoch):
                values = score_values("dev", epoch.dev, self._names)
                self._tracker.log({"train/epoch": epoch.epoch} | values, epoch.step)
            case RunFinished(metrics):
                results, step = metrics.datasets, metrics.training.steps
                if not self._started:  # The run had finished before it was resumed.
                    self._start(self._settings, metrics.data.source, results, step)
                tested = {name: one.test for name, one in results.items()}
                alone = {name: one.alone.test for name, one in results.items() if one.alone}
                values = score_values("test", tested, self._names)
                self._tracker.log(values | score_values("test-alone", alone, self._names), step)

    def _start(self, settings: Settings, source: str, datasets: Iterable[str], step: int) -> None:
        self._names = shown_names(settings, source, datasets)
        self._tracker.start(parameters(settings), step)
        self._started = True
