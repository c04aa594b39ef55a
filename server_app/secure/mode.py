"""One model's training in secure mode."""

from pathlib import Path

from absa_fl.config.settings import Settings
from absa_fl.protocol import kinds
from absa_fl.terminal import console
from server_app.evaluation import Evaluation
from server_app.federation import Federation
from server_app.initial_model import training_device
from server_app.loop import Training
from server_app.schedule import Schedule
from server_app.secure.aggregator import Aggregator
from server_app.secure.training import SecureStrategy


class SecureTraining(Training):
    def __init__(
        self, federation: Federation, averager: Aggregator, settings: Settings, checkpoint: Path
    ) -> None:
        assert settings.round_steps
        shards = federation.prepare(kinds.PREPARE, averager.blueprint)
        schedule = Schedule.plan(federation.count("train"), settings)
        self._averager, averager.total_steps = averager, schedule.total_steps
        super().__init__(federation, shards, self._averager, settings, checkpoint)
        self.state.tally.vocabulary = averager.vocabulary
        self.device = "nodes" if settings.deployed else training_device(settings).device.type
        self._strategy = SecureStrategy(
            federation, self.state, self._averager, schedule, settings.round_steps
        )

    def train(self) -> None:
        self._strategy.start()

    def calibrate(self) -> dict[str, float] | None:
        console.say("Calibrating")
        return self._strategy.calibrate()

    def test(self) -> Evaluation:
        console.say("Scoring test")
        return self._strategy.score("test")

    def finish(self) -> None:
        self._averager.merge()
