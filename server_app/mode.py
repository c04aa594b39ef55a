"""What a run needs from its mode. split/mode.py and secure/mode.py are the two that exist."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from absa_fl.config.settings import Settings
from absa_fl.model.bundle import ModelBundle
from absa_fl.protocol.components import Components
from absa_fl.protocol.messages import NodeInfo
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.schema import Metrics
from absa_fl.training.self_check import CheckedDevice
from server_app.federation import Federation
from server_app.loop import Training
from server_app.nodes.rules import NodeRules

# The advice when the topics make a mode's first message too large.
FEWER_WORDS = "Make topics with a lower --vocab-size, and name them with --topics."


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

    def baselines_left(self, metrics: Metrics) -> list[str]:
        """Return the data sets that are still to be trained alone, for comparison."""
        return []

    def train_baselines(self, federation: Federation, folder: RunFolder) -> None:  # noqa: B027
        """Train those models, and add their scores to the finished run's."""
