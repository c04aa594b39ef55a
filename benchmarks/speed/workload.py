"""The examples, and their division into turns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers
import typer
from transformers.trainer_pt_utils import get_length_grouped_indices

from absa_fl.api import Model, load
from absa_fl.config.flat import FlatSettings
from absa_fl.config.resolve import resolve_settings
from absa_fl.config.settings import Settings
from absa_fl.core import console
from absa_fl.core.arrays import Ints
from absa_fl.core.environment import data_folder
from absa_fl.data.datasets import DataSet, find_datasets, node_part
from absa_fl.data.document import Document, Example, polarity_examples
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import choose_device
from absa_fl.training.topics import topics_for
from benchmarks.speed import limit
from benchmarks.speed.contest import Turn
from benchmarks.speed.pacing import Job, JobExample


@dataclass(frozen=True)
class Workload:
    settings: Settings
    config: Any  # The encoder's.
    examples: list[JobExample]  # For training, in the order in which the server numbers them.
    lengths: Ints

    def training_job(self, turns: int, steps: int, grouped: bool = False) -> Job:
        """Each turn has a batch from each of `steps` bands of length, so it is like an epoch."""
        size, source = self.settings.schedule.batch_size, np.random.default_rng(0)
        order = source.permutation(len(self.examples)).tolist()
        if grouped:
            seeded = torch.Generator().manual_seed(0)
            order = get_length_grouped_indices(self.lengths.tolist(), size, generator=seeded)
        batches = [order[first : first + size] for first in range(0, len(order) - size + 1, size)]
        if steps > len(batches):
            raise typer.BadParameter(f"The data has {len(batches)} batches. Ask for fewer steps.")
        batches.sort(key=lambda batch: self.lengths[batch].max())
        bands = np.array_split(np.array(batches), steps)
        picks = [source.choice(band, turns, replace=len(band) < turns) for band in bands]
        return self._job([source.permutation(turn).tolist() for turn in np.stack(picks, axis=1)])

    def epochs_job(self, turns: int, nodes: int) -> Job:
        """Each turn is an epoch that is grouped by length, in batches of one node's size."""
        size, seeded = self.settings.schedule.batch_size // nodes, torch.Generator().manual_seed(0)
        lengths = self.lengths.tolist()
        orders = (get_length_grouped_indices(lengths, size, generator=seeded) for _ in range(turns))
        firsts = range(0, len(lengths) - size + 1, size)  # `Trainer` takes only whole batches.
        return self._job([[order[first : first + size] for first in firsts] for order in orders])

    def prediction_job(self, turns: int, examples: int) -> Job:
        source, count = np.random.default_rng(0), len(self.examples)
        again = examples > count
        return self._job([[source.choice(count, examples, again).tolist()] for _ in range(turns)])

    def limit(self, job: Job, passes: int) -> Turn:
        turns, device = iter(job.turns), choose_device(self.settings.hardware.device)

        def turn() -> tuple[float, None, str]:
            work = passes * limit.operations(self.config, self.lengths[np.ravel(next(turns))])
            rate = limit.product_rate(self.config, device, self.settings.hardware.precision)
            return work / rate, None, f"lastly {rate / 1e9:,.0f} GFLOP/s"

        return turn

    def announce(self, data: str) -> None:
        hardware = self.settings.hardware
        console.say(
            f"{self.settings.model.encoder} on {data}, {self.lengths.mean():.1f} tokens an "
            f"example, {hardware.precision}; {machine(choose_device(hardware.device))}"
        )

    def _job(self, turns: list[list[list[int]]]) -> Job:
        return Job(FlatSettings.of(self.settings).model_dump(mode="json"), self.examples, turns)


def sizes(job: Job) -> Sequence[int]:
    return [sum(map(len, turn)) for turn in job.turns]


def pooled_examples(nodes: int = 3) -> list[Example]:
    return polarity_examples(pooled_documents(find_datasets((), data_folder()).datasets, nodes))


def pooled_documents(datasets: Sequence[DataSet], nodes: int) -> list[Document]:
    """Return the nodes' training rows, in the order in which the server numbers them."""
    parts = [node_part(datasets, node, nodes) for node in range(nodes)]
    splits = (splits for part in parts for splits in part.values())
    return [row for held in splits for row in held["train"]]


def machine(device: torch.device) -> str:
    name = torch.cpu.get_capabilities().get("cpu_name")
    return (
        f"{torch.cuda.get_device_name() if device.type == 'cuda' else name}, "
        f"{torch.get_num_threads()} threads, torch {torch.__version__}, "
        f"transformers {transformers.__version__}"
    )


@contextmanager
def workload(given: dict[str, Any]) -> Iterator[Workload]:
    with TemporaryDirectory() as folder:
        # A random W_phi costs the same as a pretrained one, and needs no training first.
        settings = resolve_settings(given | {"memory": "random", "out": folder})
        topics = topics_for(settings.model, settings.seed)
        assert topics
        topics.save(file := Path(folder, "topics.safetensors"))
        settings = settings.updated(topics=file)
        bundle = ModelBundle.start(load_encoder(settings.model.encoder), topics, settings.model, 0)
        examples = pooled_examples(settings.federation.nodes)
        config, lengths = (
            bundle.classifier.encoder.config,
            bundle.featurizer().encode(examples).lengths,
        )
        del bundle
        rows = [(one.text, one.aspect, one.start, one.label) for one in examples]
        work = Workload(settings, config, rows, lengths)
        work.announce(f"the {find_datasets((), data_folder()).source}")
        yield work


@contextmanager
def saved(bundle: ModelBundle) -> Iterator[Path]:
    """Yield a folder that holds the model, with its graph."""
    with TemporaryDirectory() as scratch:
        bundle.save(folder := Path(scratch, "model"), "quick", "random", card=lambda _: b"")
        yield folder


def as_loaded(bundle: ModelBundle, device: str, precision: str) -> Model:
    """Return the model as a user would get it from its folder."""
    with saved(bundle) as folder:
        return load(folder, device=device, precision=precision)
