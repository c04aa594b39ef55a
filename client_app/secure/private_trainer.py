"""A private run's model on a node: the run's start, of which a small subspace is trained."""

from absa_fl.arrays import Floats, Ints
from absa_fl.config.choices import Precision
from absa_fl.model.hardware import place
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.model.subspace import PrivateStart, Subspace
from absa_fl.protocol.records import Arrays, ProtocolError
from absa_fl.protocol.secure import ModelSpec
from absa_fl.runtime import events
from absa_fl.training.clipping import PersonalData, clipped_sum
from client_app.data.encoded import EncodedSplit
from client_app.node import Node
from client_app.secure.node_model import MORE_MEMORY, OTHER_WEIGHTS, NodeModel


class PrivateTrainer(NodeModel):
    """It never computes in bf16, whose rounding lets one text change the gradients of others."""

    @out_of_memory_advice(MORE_MEMORY)
    def __init__(self, spec: ModelSpec, arrays: Arrays, node: Node) -> None:
        super().__init__(spec, arrays.get("w_phi"), node)
        precision: Precision = "fp64" if spec.precision == "fp64" else "fp32"
        place(self._model, self.device, precision)
        try:
            start = PrivateStart.from_arrays({k: v for k, v in arrays.items() if k != "w_phi"})
            start.apply_to(self._model)
        except (ValueError, KeyError, RuntimeError):
            raise ProtocolError(OTHER_WEIGHTS) from None
        if list(spec.shapes.items()) != list(start.shapes.items()):
            raise ProtocolError(OTHER_WEIGHTS)
        self._subspace = Subspace(self._model, start)
        if node.has_owner:
            events.log(
                f"The encoder matches the server's. This run is private, and trains {spec.size:,} "
                f"weights ({self.device.type}, {precision})."
            )

    def load(self, weights: Floats) -> None:
        self._subspace.write(weights)

    def clipped_sum(self, data: EncodedSplit, persons: Ints, sample: Ints) -> Floats:
        """Return the sum of the clipped gradients of the `persons` that are in the `sample`."""
        personal = PersonalData(data.inputs, data.labels, persons, data.noise_rate)
        return clipped_sum(self._subspace, personal, sample)
