"""What Flower's FedAvg over the whole encoder adds to its nodes' own training, in each round."""

import time

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from absa_fl.federation.flower_private import quiet
from absa_fl.simulation.engines import EmbeddedGrid
from benchmarks.speed.pacing import Job
from benchmarks.speed.peer_transformers import classifier


def exchange(job: Job, rounds: int) -> tuple[list[float], int]:
    """Each round's seconds and bytes, in one process and so with no network."""
    model, _ = classifier(job)
    app, sizes = ClientApp(), []

    @app.train()
    def train(message: Message, context: Context) -> Message:
        given = message.content.array_records["arrays"]
        model.load_state_dict(given.to_torch_state_dict())
        trained = ArrayRecord(model.state_dict())
        sizes.extend([given.count_bytes(), trained.count_bytes()])
        metrics = MetricRecord({"num-examples": 1})
        return Message(RecordDict({"arrays": trained, "metrics": metrics}), reply_to=message)

    grid, seconds = EmbeddedGrid(app, job.settings["nodes"], {}), []
    for _ in range(rounds):
        weights, began = ArrayRecord(model.state_dict()), time.perf_counter()
        with quiet():
            FedAvg(fraction_evaluate=0).start(grid, weights, num_rounds=1)
        seconds.append(time.perf_counter() - began)
    return seconds, sum(sizes) // rounds
