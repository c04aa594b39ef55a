"""One model's training in split mode: the server computes logits, and nodes compare them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from absa_fl.config.own_code import load_memory_class
from absa_fl.config.settings import Settings, SplitPrecision, SplitSettings
from absa_fl.core import events
from absa_fl.core.arrays import Floats
from absa_fl.core.events import Event, Progress
from absa_fl.data.document import Split
from absa_fl.federation import kinds
from absa_fl.model.adapters import Adapters
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.hardware import place_as_trained
from absa_fl.tasks import calibration
from absa_fl.tasks.calibration import TEMPERATURES, Calibration
from absa_fl.tasks.comparison import Paired
from absa_fl.tasks.inputs import Inputs
from absa_fl.training.cuda_trainer import create_trainer
from server_app.evaluation import Evaluation, Pairing
from server_app.federation import Federation
from server_app.loop import Training, Update
from server_app.schedule import Schedule
from server_app.split.exchange import BatchRequest
from server_app.split.steps import TrainingSteps
from server_app.split.strategy import SplitStrategy
from server_app.state import RunState

# A step sends a message to each node in its batch. With more nodes than this, that begins to cost
# time even in one process.
_FEW_NODES = 8
_SCORED_AT_ONCE = 8192  # Examples in memory at a time.


class _Inferred(NamedTuple):
    request: BatchRequest  # With the model's output.
    attention: Floats | None  # [U, topics]
    inputs: Inputs


class SplitTraining(Training):
    """The server takes the steps, and scores a split in parts, with the nodes' help."""

    def __init__(
        self,
        bundle: ModelBundle,
        adapters: Adapters | None,
        federation: Federation,
        settings: Settings,
        graphs: bool,
        checkpoint: Path,
    ) -> None:
        assert isinstance(settings.mode, SplitSettings)
        self._adapters = adapters
        schedule = Schedule.plan(federation.count("train"), settings.schedule, settings.seed)
        self._trainer = trainer = create_trainer(
            bundle.classifier,
            settings.optimizer,
            settings.seed,
            schedule.total_steps,
            schedule.batch_size,
            graphs,
        )
        cheap = settings.federation.engine == "embedded" and len(federation.nodes) <= _FEW_NODES
        window = settings.mode.window or (1 if cheap and trainer.steps_at_once == 1 else None)
        state = RunState(trainer, federation, checkpoint, settings.output.checkpoint_seconds)
        super().__init__(federation, state, schedule, f"window {window or 'set by the round trip'}")
        self.device, self._settings = bundle.classifier.device.type, settings
        self._strategy = SplitStrategy(federation, bundle.limits())
        self.steps = TrainingSteps(self._strategy, federation, trainer, window, schedule.batch_size)

    @property
    def _precision(self) -> SplitPrecision:
        return cast(SplitPrecision, self._settings.hardware.precision)

    def run(self) -> None:
        super().run()
        if self._adapters:  # So the test scores are those of the model as it is saved.
            self._adapters.merge()
            place_as_trained(self._trainer.model, self._trainer.model.device, self._precision)

    def updates(self, epoch: int) -> Iterator[Sequence[Update]]:
        return self.steps.train(self.schedule.batches(epoch, self._trainer.step))

    def score_dev(self) -> Evaluation:
        step, steps = self._trainer.step, self.schedule.total_steps
        return self._score(
            "dev", lambda done, of: Progress(step, steps, f"scoring dev {done}/{of}")
        )

    def test(self) -> Evaluation:
        with events.stage("Scoring test"):
            return self._score("test", Progress)

    def against_start(self, threshold: float) -> dict[str, Paired]:
        assert self._settings.model.start_from
        return self.against(self._settings.model.start_from, threshold)

    def against(self, folder: Path, threshold: float) -> dict[str, Paired]:
        """Pair the model in `folder`, as the baseline, with the present weights."""
        model = self._trainer.model
        memory_class = load_memory_class(self._settings.model.memory_class)
        other = ModelBundle.load(folder, memory_class, task=model.task)
        place_as_trained(other.classifier, model.device, self._precision)
        pairing = Pairing(self.federation)
        thresholds = np.array([threshold, self.state.history.threshold])
        with events.stage("Comparing"):
            for request, _, inputs in self._infer("test", Progress):
                (logits, _), found = other.classifier.assess(inputs, lambda _: self.pause())
                baseline = request._replace(logits=logits, found=found)
                exchange = self._strategy.exchange(kinds.COMPARE, request)
                for node, paired in exchange.paired(baseline, thresholds).items():
                    pairing.add(node, paired, exchange.count_of(node))
        return pairing.by_dataset()

    def calibrate(self) -> Calibration:
        losses, units, answered = np.zeros_like(TEMPERATURES), 0, False
        with events.stage("Calibrating"):
            while not answered:  # It starts again if every node that sent inputs has then left.
                for request, _, inputs in self._infer("dev", Progress):
                    main, only_logits = inputs.main_units, request._replace(found=None)
                    exchange = self._strategy.exchange(kinds.CALIBRATE, only_logits)
                    for node, summed in exchange.calibration_losses().items():
                        losses, answered = losses + summed, True
                        units += int(main[exchange.units_of(node)].sum())
        return calibration.fit(losses, max(units, 1))

    def _score(self, split: Split, progress: Callable[[int, int], Event]) -> Evaluation:
        while True:  # It starts again if no node stayed from first to last.
            evaluation = self.new_evaluation(split)
            for request, attention, inputs in self._infer(split, progress):
                shares = self.federation.locate(split, request.loss_examples)
                main = inputs.main_units
                for node, statistics in self._strategy.evaluate(request).items():
                    evaluation.add(node, statistics, len(shares[node].rows))
                    if attention is not None:
                        units = request.units_at(shares[node].places)
                        evaluation.add_attention(node, attention[units[main[units]]])
            evaluation.drop_incomplete()
            if evaluation.is_done:
                return evaluation

    def _infer(self, split: Split, progress: Callable[[int, int], Event]) -> Iterator[_Inferred]:
        """Run the model on a split, a part at a time."""
        done, count = 0, self.federation.count(split)
        at_once = min(_SCORED_AT_ONCE, self.federation.task.most_examples)

        def after_batch(examples: int) -> None:
            nonlocal done
            events.emit(progress(done := done + examples, count))
            self.pause()

        for first in range(0, count, at_once):
            wanted = np.arange(first, min(first + at_once, count))
            examples, inputs = self._strategy.fetch(split, wanted)
            done += len(wanted) - len(examples)
            (logits, attention), found = self._trainer.model.assess(inputs, after_batch)
            self._trainer.require_finite(logits)
            request = BatchRequest(split, examples, logits, inputs.unit_counts, found=found)
            yield _Inferred(request, attention, inputs)
