"""One model's training in secure mode."""

from pathlib import Path

from absa_fl import protocol, terminal
from absa_fl.settings import Settings
from server_app.averager import Averager
from server_app.federation import Federation
from server_app.first_model import training_device
from server_app.schedule import Schedule
from server_app.scoring import Evaluation
from server_app.secure_strategy import SecureStrategy
from server_app.training import Training


class SecureTraining(Training):
    def __init__(
        self, federation: Federation, averager: Averager, settings: Settings, checkpoint: Path
    ) -> None:
        assert settings.round_steps
        shards = federation.prepare(protocol.PREPARE, averager.blueprint)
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
        terminal.say("Calibrating")
        return self._strategy.calibrate()

    def test(self) -> Evaluation:
        terminal.say("Scoring test")
        return self._strategy.score("test")

    def finish(self) -> None:
        self._averager.merge()
