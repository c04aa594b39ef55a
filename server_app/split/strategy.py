"""Split mode as a Flower `Strategy`. A round is one exchange of logits and gradients."""

from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from absa_fl.core.arrays import Ints
from absa_fl.data.document import Split
from absa_fl.federation import kinds
from absa_fl.federation.records import Arrays
from absa_fl.tasks.inputs import InputLimits, Inputs
from server_app.federation import Federation
from server_app.nodes.transport import NodeStatistics
from server_app.split.exchange import BatchExchange, BatchReply, BatchRequest


class SplitStrategy(Strategy):
    """Flower's four hooks, and typed calls of them.

    The epoch loop takes the place of Flower's own `start`, which sends weights and waits in every
    round. Here `send` returns at once, so a window can travel while the one before it trains.
    """

    def __init__(self, federation: Federation, limits: InputLimits) -> None:
        self._federation, self._manager, self._limits = federation, federation.manager, limits
        self._round = 0

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        request = BatchRequest.from_arrays("train", _arrays(arrays))
        self._pending = self.exchange(kinds.TRAIN, request)
        return self._pending.messages()

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, None]:
        return _record(self._pending.join(replies).arrays()), None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        request = BatchRequest.from_arrays(cast(Split, config["split"]), _arrays(arrays))
        self._pending = self.exchange(kinds.EVALUATE, request)
        return self._pending.messages()

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        """Return each node's statistics, flattened, as a `MetricRecord` holds only lists."""
        return MetricRecord(
            {
                node: np.ravel([counts for counts in statistics if counts is not None]).tolist()
                for node, statistics in self._pending.statistics(replies).items()
            }
        )

    def summary(self) -> None:
        """Log nothing. The run emits its plan as an event."""

    def send(self, request: BatchRequest) -> None:
        """Begin a training round."""
        self._round += 1
        arrays, grid = _record(request.arrays()), self._manager.grid
        self._manager.push(self.configure_train(self._round, arrays, ConfigRecord(), grid))

    def receive(self) -> BatchReply:
        """Wait for the end of the training round that `send` began."""
        record, _ = self.aggregate_train(self._round, self._manager.pull())
        return BatchReply.from_arrays(_arrays(record))

    def evaluate(self, request: BatchRequest) -> dict[str, NodeStatistics]:
        """Run an evaluation round, and return the statistics of each node that answered."""
        self._round += 1
        arrays, config = _record(request.arrays()), ConfigRecord({"split": request.split})
        self._manager.push(self.configure_evaluate(self._round, arrays, config, self._manager.grid))
        nodes, shape = self._federation.nodes, self._federation.task.statistics_shape
        return {
            node: NodeStatistics(*np.reshape(flat, (-1, len(nodes[node].datasets), *shape)))
            for node, flat in self.aggregate_evaluate(self._round, self._manager.pull()).items()
        }

    def fetch(self, split: Split, examples: Ints) -> tuple[Ints, Inputs]:
        """Return those of the pooled `examples` whose nodes answer, and their inputs."""
        exchange = self.exchange(kinds.INPUTS, BatchRequest(split, input_examples=examples))
        reply = exchange.join(exchange.send_and_wait())
        return examples[reply.input_places], reply.inputs

    def exchange(self, kind: str, request: BatchRequest) -> BatchExchange:
        return BatchExchange(self._federation, self._limits, kind, request)


def _record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def _arrays(record: Mapping[str, Array]) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}
