"""Passes a run's events on: to the tracker of `--track`, and to a program's `on_event`.

A tracker's store may be shared, so it gets no path, no example and no name of anyone's data.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

from absa_fl import events as public
from absa_fl._version import __version__
from absa_fl.config.flat import FlatSettings
from absa_fl.config.settings import OutputSettings, Settings
from absa_fl.core import events, interrupt
from absa_fl.core.errors import AbsaError, Interrupted, first_line
from absa_fl.core.events import Event, Listener
from absa_fl.core.validation import key_of
from absa_fl.runs.events import (
    EpochFinished,
    RunFinished,
    StepFinished,
    TrainingEnded,
    TrainingStarted,
)
from absa_fl.runs.metrics import named_scores
from absa_fl.runs.trackers import Outcome, TensorBoardTracker, Tracker
from absa_fl.tasks.metrics import Scores

OnEvent = Callable[[public.Event], object]

# Settings are listed one by one, so that a new one is private until it is added here.
_TRACKED_SETTINGS = (
    "preset mode engine nodes seed find_aspects pooling max_length memory dropout epochs patience "
    "max_steps batch_size learning_rate layer_decay warmup weight_decay clip_norm rank round_steps "
    "server_rate proximal_mu benchmark dev_share partition redact label_epsilon device precision "
    "update_bits epsilon delta private_steps sampling_rate private_rate aspect_segment "
    "frozen_layers frozen_a from_base start_data train_word_tables epsilon_runs"
).split()


@contextmanager
def tracking(settings: Settings) -> Iterator[None]:
    """Track the run in the block, if its settings ask for that."""
    if settings.output.track == "off":
        yield
        return
    recorder = _Recorder(_open_tracker(settings.output), settings)
    outcome: Outcome = "FAILED"
    try:
        with events.listening(_of_main_training(recorder.listen)):
            yield
        outcome = "FINISHED"
    except (Interrupted, KeyboardInterrupt):
        outcome = "KILLED"
        raise
    finally:
        recorder.close(outcome)


def check_tracker(output: OutputSettings) -> None:
    """Refuse a tracker that is not installed. Its extra and its module both have its name."""
    if output.track != "off" and not find_spec(output.track):
        raise AbsaError(
            f"Tracking needs the {output.track} extra. In the clone, run: pip install "
            f"'.[{output.track}]'. Or go without it, with --track off."
        )


@contextmanager
def calling_on_event(on_event: OnEvent | None) -> Iterator[None]:
    """Call `on_event` while the block runs.

    If it raises, the run is stopped as by Ctrl-C, so that it saves a checkpoint. The exception is
    raised again once the block has ended.
    """
    if on_event is not None and not callable(on_event):
        raise AbsaError(f"Give on_event a function of one event, not {type(on_event).__name__}.")
    raised: list[Exception] = []

    def listen(event: Event) -> None:
        if on_event is not None and not raised and (public_event := _public_form(event)):
            try:
                on_event(public_event)
            except Exception as error:
                raised.append(error)
                interrupt.request()

    try:
        with events.listening(_of_main_training(listen)):
            yield
    except Interrupted as stop:
        if not raised:
            raise
        raised[0].add_note(str(stop))
    if raised:
        raise raised[0]


class _Recorder:
    """Logs events to a tracker. If the tracker fails, the run warns and goes on without it."""

    def __init__(self, tracker: Tracker, settings: Settings) -> None:
        self._tracker, self._settings = tracker, settings
        self._names: dict[str, str] = {}
        self._started = self._failed = False

    def listen(self, event: Event) -> None:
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

    def _record(self, event: Event) -> None:
        match event:
            case TrainingStarted(settings=settings, source=source, datasets=datasets, step=step):
                self._start(settings, source, datasets, step)
            case StepFinished(step, _, loss) if loss is not None:
                self._tracker.log({"train/loss": loss}, step)
            case EpochFinished(epoch):
                values = _score_values("dev", epoch.dev, self._names)
                self._tracker.log({"train/epoch": epoch.epoch} | values, epoch.step)
            case RunFinished(metrics):
                results, step = metrics.datasets, metrics.training.steps
                if not self._started:  # The run had finished before it was resumed.
                    self._start(self._settings, metrics.data.source, results, step)
                tested = {name: result.test for name, result in results.items()}
                alone = {
                    name: result.alone.test for name, result in results.items() if result.alone
                }
                values = _score_values("test", tested, self._names)
                self._tracker.log(values | _score_values("test-alone", alone, self._names), step)

    def _start(self, settings: Settings, source: str, datasets: Iterable[str], step: int) -> None:
        self._names = _tracked_names(settings, source, datasets)
        self._tracker.start(_parameters(settings), step)
        self._started = True


def _open_tracker(output: OutputSettings) -> Tracker:
    check_tracker(output)
    if output.track == "tensorboard":
        return TensorBoardTracker(output.out)
    from absa_fl.runs.mlflow_tracker import MlflowTracker

    try:
        return MlflowTracker(output.out, output.resume)
    except AbsaError:
        raise
    except Exception as error:  # MLflow's stores and their drivers share no base class.
        raise AbsaError(
            f"MLflow's store cannot be used ({first_line(error)}). Check MLFLOW_TRACKING_URI, or "
            "go without it, with --track off."
        ) from error


def _parameters(settings: Settings) -> dict[str, str]:
    """Return the settings that are numbers or fixed choices, and an encoder on the hub."""
    names = {*_TRACKED_SETTINGS}
    if not Path(settings.model.encoder).is_absolute():
        names.add("encoder")
    values = FlatSettings.of(settings).model_dump(include=names, exclude_none=True)
    return {"absa-fl": __version__} | {key_of(name): str(value) for name, value in values.items()}


def _tracked_names(settings: Settings, source: str, datasets: Iterable[str]) -> dict[str, str]:
    """Return the name under which each data set's scores are tracked.

    A user's own data sets are numbered in the order of their names. On a server they belong to
    other owners, so they get no name and only their mean is tracked.
    """
    if settings.federation.deployed:
        return {}
    numbered = enumerate(sorted(datasets), start=1)
    return {name: f"dataset-{number}" if source == "own" else name for number, name in numbered}


def _score_values(
    group: str, by_dataset: Mapping[str, Scores | None], names: Mapping[str, str]
) -> dict[str, float]:
    """Return the data sets' scores under keys such as dev/LAP14/macro_f1, and their mean F1."""
    scored = {name: scores for name, scores in by_dataset.items() if scores}
    overall = [scores.overall_f1 for scores in scored.values()]
    values = {f"{group}/mean_f1": fmean(overall)} if overall else {}
    for name in scored.keys() & names.keys():
        for key, value in named_scores(scored[name]).items():
            values[f"{group}/{names[name]}/{key}"] = value
    return values


def _of_main_training(listener: Listener) -> Listener:
    """Return a listener that drops the steps and epochs of `--compare-alone` and `--folds`."""
    under_way = False

    def listen(event: Event) -> None:
        nonlocal under_way
        if isinstance(event, TrainingStarted | TrainingEnded):
            under_way = isinstance(event, TrainingStarted)
        if under_way or not isinstance(event, StepFinished | EpochFinished):
            listener(event)

    return listen


def _public_form(event: Event) -> public.Event | None:
    match event:
        case TrainingStarted(step=step, total_steps=total, epochs=epochs):
            return public.TrainingStarted(step=step, total_steps=total, epochs=epochs)
        case StepFinished(step, total, loss):
            return public.StepFinished(step=step, total_steps=total, loss=_loss(loss))
        case EpochFinished(epoch, epochs):
            return public.EpochFinished(
                epoch=epoch.epoch,
                epochs=epochs,
                step=epoch.step,
                loss=_loss(epoch.loss),
                dev_f1={name: scores.overall_f1 for name, scores in epoch.dev.items()},
                mean_dev_f1=epoch.mean_dev_f1,
            )
        case events.Warned(text):
            return public.Warned(text=text)
    return None


def _loss(loss: float | None) -> float:
    return math.nan if loss is None else float(loss)
