"""What a run needs from its mode, and the epoch loop that both modes share.

split/mode.py and secure/mode.py each have a `Mode`, which builds the model and starts a `Training`.
"""

import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from absa_fl.config.settings import Settings
from absa_fl.core import events, interrupt
from absa_fl.core.errors import Interrupted
from absa_fl.data.document import Split
from absa_fl.federation.components import Components
from absa_fl.federation.messages import NodeInfo
from absa_fl.federation.records import Arrays
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs.events import EpochFinished, StepFinished
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics, RunPrivacy
from absa_fl.tasks.calibration import Calibration
from absa_fl.tasks.comparison import Paired
from absa_fl.training.self_check import CheckedDevice
from server_app.evaluation import Evaluation
from server_app.federation import Federation
from server_app.nodes.members import NodeRules
from server_app.nodes.transport import Diverged, NodeFailure
from server_app.schedule import Schedule
from server_app.state import RunState

DATA_DIFFERS = (
    "This release reads some of the data otherwise than the one that began the run, or the data "
    "has changed. The run has gone on with the examples as they are now. Dev and test may now hold "
    "rows that were trained on, so their scores may be too high."
)
# The advice when the topics make a mode's first message too large.
FEWER_WORDS = "Make topics with a lower --vocab-size, and name them with --topics."


@dataclass(frozen=True)
class Update:
    """One change of the model's weights: a step in split mode, or a round in secure mode."""

    steps: int
    examples: int
    summed_loss: float  # The mean loss, times `examples`.
    missed: Mapping[str, int]  # The examples that were left out, by the node that was away.


class Training(ABC):
    """One model's training. A mode supplies the updates and the scores."""

    device: str  # Where the steps are computed.
    has_public_start = False  # Whether the mode itself has trained the model before step 0.

    def __init__(
        self, federation: Federation, state: RunState, schedule: Schedule, exchanges: str
    ) -> None:
        """`exchanges` tells the user how the mode divides the steps among its messages."""
        self.federation, self.state, self.schedule = federation, state, schedule
        self._exchanges = exchanges

    @abstractmethod
    def updates(self, epoch: int) -> Iterator[Sequence[Update]]:
        """Train what is left of an epoch, and yield the new updates whenever the run may pause."""

    @abstractmethod
    def score_dev(self) -> Evaluation:
        """Score the present weights on the nodes' dev data."""

    @abstractmethod
    def calibrate(self) -> Calibration | None:
        """Fit the temperature on the nodes' dev data. Return None if that cannot be done safely."""

    @abstractmethod
    def test(self) -> Evaluation:
        """Score the present weights on the nodes' test data."""

    @abstractmethod
    def against_start(self, threshold: float) -> dict[str, Paired]:
        """Pair the model at step 0 with the present weights, on each data set's test data.

        `threshold` is the earlier model's.
        """

    def finish(self) -> None:  # noqa: B027
        """Put the trained weights into the model, if the mode keeps them elsewhere."""

    def privacy(self) -> RunPrivacy | None:
        """Return what the nodes have spent, if any has an epsilon."""
        return None

    def new_evaluation(self, split: Split) -> Evaluation:
        """Dev data chooses its own threshold, and test data gets that of the best epoch."""
        threshold = self.state.history.threshold if split == "test" else None
        return Evaluation(self.federation, split, threshold)

    def run(self) -> None:
        """Train to the last step, and then go back to the weights of the best epoch."""
        state, schedule = self.state, self.schedule
        events.info(f"Plan     {schedule}; {self._exchanges}\n")
        with events.stage("Training"):
            for epoch in state.epochs_left(schedule):
                self.record(self.updates(epoch))
                closed = state.close_epoch(self.score_dev().by_dataset())
                events.emit(EpochFinished(closed, schedule.epochs))
        state.save()
        state.model.load_weights(state.best_weights)

    def record(self, groups: Iterable[Sequence[Update]]) -> None:
        """Add each group of updates to the history, as it comes."""
        history, model, began = self.state.history, self.state.model, time.monotonic()
        for updates in groups:
            history.train_seconds += time.monotonic() - began
            step = model.step - sum(update.steps for update in updates)
            for update in updates:
                steps = range(step, step := step + update.steps)
                history.add(steps, model.total_steps, update.summed_loss, update.examples)
                history.missed.update(update.missed)
            events.emit(StepFinished(model.step, model.total_steps, history.mean_epoch_loss))
            self.pause()
            began = time.monotonic()

    def pause(self) -> None:
        """Stop if the user has asked to, save if that is due, and take in the nodes' replies."""
        interrupt.check()
        self.state.save_if_due()
        self.federation.manager.poll()

    def resume(self) -> None:
        self.state.load(self.schedule)
        events.info(f"Resuming after step {self.state.model.step:,}")
        if self.state.history.has_differed:
            events.warn(DATA_DIFFERS)

    @contextmanager
    def saving_when_stopped(self, folder: RunFolder) -> Iterator[None]:
        """Save a checkpoint if the user or a node stops the run. Both happen between updates."""
        with interrupt.deferred():
            try:
                yield
            except Diverged:  # A resumed run would diverge again at the same step.
                raise
            except (Interrupted, NodeFailure) as error:
                self.state.save()
                command = self.federation.manager.command
                raise type(error)(
                    f"{error}\nThe run is saved after step {self.state.model.step:,}. To "
                    f"continue: {command} --resume --out {shlex.quote(str(folder.path))}"
                ) from error


class Mode(ABC):
    """A way to train on the nodes' data.

    A run calls `check_device`, `build_model` and `start_training`, in that order.
    """

    rules: NodeRules  # Which nodes may take part, and how few.
    server_sees: str  # What the server can learn, as the run tells its user.
    also_when_finding: str  # What it learns beyond that with `--find-aspects`.
    also_when_sharing = ""  # And from the nodes, {who}, that share their scores.
    may_exceed_a_message: bool  # Whether these settings can make a message too large.

    def __init__(self, settings: Settings, components: Components) -> None:
        # `build_model` fills in the encoder's revision and the precision that `auto` chose.
        self.settings, self.components = settings, components
        self.task = components.task_for(settings.model.find_aspects)

    @abstractmethod
    def check_device(self) -> CheckedDevice:
        """Return the device on which this machine trains, once it has passed its self-check."""

    @abstractmethod
    def build_model(self, folder: RunFolder) -> ModelBundle:
        """Build the untrained model, and check that its messages fit. That needs no node."""

    @abstractmethod
    def start_training(
        self, bundle: ModelBundle, federation: Federation, checkpoint: Path
    ) -> Training:
        """Have the nodes encode their data for this model, and return its training at step 0."""

    def check_federation(self, federation: Federation) -> None:  # noqa: B027
        """Refuse nodes that have joined, but that cannot give what the settings ask for."""

    def warnings(self, nodes: Mapping[str, NodeInfo]) -> list[str]:
        """Return what the user should know about these nodes in this mode."""
        return []

    def final_weights(self) -> list[Arrays]:
        """Return the forms, shortest first, from which a node can put the model together itself."""
        return []

    def baselines_left(self, metrics: Metrics) -> list[str]:
        """Return the data sets that are still to be trained alone, for comparison."""
        return []

    def train_baselines(self, federation: Federation, folder: RunFolder) -> None:  # noqa: B027
        """Train those models, and add their scores to the finished run's."""
