"""`--track`: turns a run's events into a tracker's values."""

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
from absa_fl.runs.metrics import figures
from absa_fl.runs.trackers import Outcome, Tracker
from absa_fl.tasks.metrics import Scores

# MERGED absa_fl.tracking.values:
# All that a tracker is told. None of it is a path, an example or the name of anyone's data.

# Settings are listed one by one, so that a new one is private until it is added here.
_SHARED = (
    "preset mode engine nodes seed find_aspects pooling max_length memory dropout epochs patience "
    "max_steps batch_size learning_rate layer_decay warmup weight_decay clip_norm rank round_steps "
    "server_rate proximal_mu benchmark dev_share partition redact label_epsilon device precision "
    "update_bits epsilon delta private_steps sampling_rate private_rate aspect_segment "
    "frozen_layers frozen_a public_start train_word_tables epsilon_runs"
).split()


def parameters(settings: Settings) -> dict[str, str]:
    """Return the settings that are numbers or fixed choices, and an encoder on the hub."""
    shared = _SHARED + ["encoder"] * (not Path(settings.model.encoder).is_absolute())
    values = FlatSettings.of(settings).model_dump(include={*shared}, exclude_none=True)
    return {"absa-fl": __version__} | {key_of(name): str(one) for name, one in values.items()}


def shown_names(settings: Settings, source: str, datasets: Iterable[str]) -> dict[str, str]:
    """Return the name under which each data set's scores are tracked.

    A user's own data sets are numbered in the order of their names. On a server they belong to
    other owners, so they get no name and only their mean is tracked.
    """
    if settings.federation.deployed:
        return {}
    numbered = enumerate(sorted(datasets), start=1)
    return {name: f"dataset-{number}" if source == "own" else name for number, name in numbered}


def score_values(
    group: str, scores: Mapping[str, Scores | None], names: Mapping[str, str]
) -> dict[str, float]:
    """Return the data sets' scores under keys such as dev/LAP14/macro_f1, and their mean F1."""
    scored = {name: one for name, one in scores.items() if one}
    values = {f"{group}/mean_f1": fmean(one.f1 for one in scored.values())} if scored else {}
    for name in scored.keys() & names.keys():
        values |= {
            f"{group}/{names[name]}/{key}": one for key, one in figures(scored[name]).items()
        }
    return values


# MERGED absa_fl.tracking.main_training:
# Tells a run's own training from those that follow it for `--compare-alone` and `--folds`.


def of_main_training(listener: Listener) -> Listener:
    """Return a listener that passes on every event but the steps and epochs of other models."""
    under_way = False

    def listen(event: Event) -> None:
        nonlocal under_way
        if isinstance(event, TrainingStarted | TrainingEnded):
            under_way = isinstance(event, TrainingStarted)
        if under_way or not isinstance(event, StepFinished | EpochFinished):
            listener(event)

    return listen


# MERGED absa_fl.tracking.recorder:
# (the docstring above is this part's)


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
        from absa_fl.runs.trackers import TensorBoardTracker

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


# MERGED absa_fl.tracking.callback:
# Passes a run's events to a program's `on_event`, in their public form.

OnEvent = Callable[[public.Event], object]


@contextmanager
def calling(on_event: OnEvent | None) -> Iterator[None]:
    """Call `on_event` while the block runs.

    If it raises, the run is stopped as by Ctrl-C, so that it saves a checkpoint. The exception is
    raised again once the block has ended.
    """
    if on_event is not None and not callable(on_event):
        raise AbsaError(f"Give on_event a function of one event, not {type(on_event).__name__}.")
    raised: list[Exception] = []

    def listen(event: events.Event) -> None:
        if on_event is not None and not raised and (told := _public_form(event)):
            try:
                on_event(told)
            except Exception as error:
                raised.append(error)
                interrupt.request()

    try:
        with events.listening(of_main_training(listen)):
            yield
    except Interrupted as stop:
        if not raised:
            raise
        raised[0].add_note(str(stop))
    if raised:
        raise raised[0]


def _public_form(event: events.Event) -> public.Event | None:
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
                dev_f1={name: scores.f1 for name, scores in epoch.dev.items()},
                mean_dev_f1=epoch.mean_dev_f1,
            )
        case events.Warned(text):
            return public.Warned(text=text)
    return None


def _loss(loss: float | None) -> float:
    return math.nan if loss is None else float(loss)
