"""One model's training, from its first weights to those of its best epoch."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from absa_fl.config.settings import Settings
from absa_fl.errors import Interrupted
from absa_fl.model.bundle import ModelBundle
from absa_fl.protocol.messages import ShardSummary
from absa_fl.runs.folder import RunFolder
from absa_fl.runtime import interrupt
from absa_fl.terminal import console
from absa_fl.training.cuda_trainer import CudaTrainer, can_queue
from absa_fl.training.trainer import Trainer
from server_app.evaluation import Evaluation, calibrate
from server_app.federation import Federation
from server_app.initial_model import training_device
from server_app.nodes.deadline import Diverged, NodeFailure
from server_app.schedule import Schedule
from server_app.split.strategy import SplitStrategy
from server_app.state import LocalTrainer, RunState

# A step sends a message to each node in its batch. With more nodes than this, that begins to cost
# time even in one process.
_FEW_NODES = 8


class Training(ABC):
    """What the modes have in common. Making one has the nodes encode their shards."""

    device: str

    def __init__(
        self,
        federation: Federation,
        shards: list[ShardSummary],
        learner: LocalTrainer,
        settings: Settings,
        checkpoint: Path,
    ) -> None:
        self.shards, self._command = shards, federation.command
        fingerprints = [shard.fingerprint for shard in shards]
        self.state = RunState(
            learner, fingerprints, federation.traffic, checkpoint, settings.checkpoint_seconds
        )

    def resume(self) -> None:
        self.state.load()
        console.say(f"Resuming after step {self.state.learner.step:,}")

    def run(self) -> None:
        """Trains to the last step, then goes back to the best epoch's weights."""
        self.train()
        self.state.save()
        self.state.learner.load_weights(self.state.best_weights)

    @abstractmethod
    def train(self) -> None: ...

    @abstractmethod
    def calibrate(self) -> dict[str, float] | None: ...

    @abstractmethod
    def test(self) -> Evaluation: ...

    def finish(self) -> None:  # noqa: B027
        """Leaves the trained weights in the bundle, if they are kept elsewhere."""

    @contextmanager
    def saving_when_stopped(self, folder: RunFolder) -> Iterator[None]:
        """Both faults arise between two updates, so the state is whole."""
        with interrupt.deferred():
            try:
                yield
            except Diverged:  # A resumed run would diverge again at the same step.
                raise
            except (Interrupted, NodeFailure) as error:
                self.state.save()
                raise type(error)(
                    f"{error}\nThe run is saved after step {self.state.learner.step:,}. To "
                    f"continue: {self._command} --resume --out {shlex.quote(str(folder.path))}"
                ) from error


class SplitTraining(Training):
    def __init__(
        self, federation: Federation, bundle: ModelBundle, settings: Settings, checkpoint: Path
    ) -> None:
        shards = federation.encode(bundle)
        schedule = Schedule.plan(federation.count("train"), settings)
        graphs = settings.window != 1 and training_device(settings).graphs
        queued = graphs and can_queue(bundle.classifier)
        kind = CudaTrainer if queued else Trainer
        self._trainer = kind(bundle.classifier, settings, schedule.total_steps)
        super().__init__(federation, shards, self._trainer, settings, checkpoint)
        self.device = bundle.classifier.head.weight.device.type
        cheap = settings.engine == "embedded" and len(federation.nodes) <= _FEW_NODES
        window = settings.window or (1 if cheap and not queued else None)
        self.strategy = SplitStrategy(federation, self.state, self._trainer, schedule, window)
        self._federation = federation

    def train(self) -> None:
        self.strategy.start(self._federation.grid)

    def calibrate(self) -> dict[str, float]:
        with console.progress("Calibrating") as show:
            return calibrate(self._federation, self._trainer, self.strategy.pausing(show))

    def test(self) -> Evaluation:
        with console.progress("Scoring test") as show:
            return self.strategy.score("test", show)
