"""The events of a training run, in the order in which its server emits them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from absa_fl.config.settings import Settings
from absa_fl.core.events import Event
from absa_fl.federation.messages import NodeInfo
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Epoch, Metrics, RunTopics


@dataclass(frozen=True)
class NodeJoined(Event):
    """A node has introduced itself. `joined` counts the nodes. `invited` is 0 in a simulation."""

    name: str
    joined: int
    invited: int


@dataclass(frozen=True)
class RunStarted(Event):
    """The run has its nodes. `skipped` holds the rows that each data set's readers left out."""

    settings: Settings
    nodes: Mapping[str, NodeInfo]
    skipped: Mapping[str, Mapping[str, int]]
    min_nodes: int | None  # The fewest that the run goes on with, if it can lose any.
    server_sees: str


@dataclass(frozen=True)
class ModelReady(Event):
    """The model is built, and the nodes have encoded their data for it."""

    settings: Settings
    memory_class: str | None
    parameters: int
    device: str
    packed: bool
    topics: RunTopics | None


@dataclass(frozen=True)
class TrainingStarted(Event):
    """The run's own model trains from here on, after the `step` steps that it has taken before."""

    settings: Settings
    source: str  # Of the data, as in metrics.json.
    datasets: Sequence[str]
    step: int
    total_steps: int
    epochs: int


@dataclass(frozen=True)
class StepFinished(Event):
    """The model has taken `step` steps, and `loss` is the mean over this epoch so far."""

    step: int
    total_steps: int
    loss: float | None  # A private run has none.


@dataclass(frozen=True)
class EpochFinished(Event):
    """One of the `epochs` has been trained, and scored on dev data."""

    epoch: Epoch
    epochs: int


@dataclass(frozen=True)
class TrainingEnded(Event):
    """Any further steps and epochs are those of models that are trained for comparison."""


@dataclass(frozen=True)
class RunFinished(Event):
    """The model and the results are in the run's folder."""

    metrics: Metrics
    folder: RunFolder


@dataclass(frozen=True)
class FoldsFinished(Event):
    """The cross-validation that follows a run with `--folds` has been added to its results."""

    metrics: Metrics
