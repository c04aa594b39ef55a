"""Times a private step beside a plain secure one and stock Opacus, on the same sample of texts.

python -m benchmarks.private_step [--preset quick] [--texts 400] [--repeats 3]
"""

import copy
import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer

from absa_fl.config.presets import secure_rank
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import console
from absa_fl.core.environment import tune_allocator
from absa_fl.data.splits import sentence_key
from absa_fl.model.adapters import Adapters, freeze_word_tables, usual_frozen_layers
from absa_fl.model.hardware import choose_precision, place
from absa_fl.model.subspace import Subspace
from absa_fl.privacy.accountant import gaussian_noise
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.printing import printing_events
from absa_fl.tasks.base import POLARITY
from absa_fl.training.clipping import PersonalData, clip_length, clipped_sum
from absa_fl.training.trainer import Trainer
from benchmarks.search.dev import Pool
from benchmarks.stock_opacus import StockOpacus
from server_app.initial_model import load_model
from server_app.secure.private_start import start_for

_BATCH = 32  # A node's part of a plain step, and the batch in which Opacus gets a large sample.


def main(preset: str = "quick", texts: int = 400, repeats: int = 3) -> None:
    tune_allocator()
    cpu = torch.device("cpu")
    with TemporaryDirectory() as out, printing_events():
        settings = resolve_settings({"preset": preset, "mode": "secure", "out": out})
        bundle, settings, _ = load_model(settings, RunFolder(Path(out)), POLARITY)
        start = start_for(bundle, settings, cpu).model
    pool, plain = Pool.of("train", bundle), copy.deepcopy(bundle.classifier)
    persons = np.unique([sentence_key(one.text) for one in pool.examples], return_inverse=True)[1]
    data, random = PersonalData(pool.inputs, pool.labels, persons), np.random.default_rng(0)
    sample = random.choice(data.count, texts, replace=False)
    rows = random.permutation(np.flatnonzero(np.isin(persons, sample)))

    freeze_word_tables(plain, bundle.limits().words)
    Adapters(
        plain, secure_rank(len(pool.labels)), usual_frozen_layers(plain.encoder), frozen_a=True
    )
    place(plain, cpu, choose_precision(cpu, plain.encoder.config))
    trainer = Trainer(plain, settings.optimizer, 0, 10**6, momentum=0.0)
    place(bundle.classifier, cpu, "fp32")
    start.apply_to(bundle.classifier)
    subspace = Subspace(bundle.classifier, start)
    opacus = StockOpacus(subspace)

    def batches(order: np.ndarray) -> list[np.ndarray]:
        return np.array_split(order, -(-len(order) // _BATCH))

    def plain_steps() -> None:
        for batch in batches(rows):
            logits = trainer.forward(pool.inputs.take(batch))
            trainer.backward(POLARITY.loss(logits, pool.labels[batch]).gradient)

    def ours() -> None:
        subspace.write(np.zeros(subspace.size))
        total = clipped_sum(subspace, data, sample)
        total += gaussian_noise(len(total), 1, os.urandom)

    def stock(order: np.ndarray) -> Callable[[], None]:
        def step() -> None:
            """Clip each example, as Opacus does. That is a little less work than each text."""
            total = torch.randn(subspace.size)
            for batch in batches(order):
                gradients = opacus.example_gradients(data, batch)
                total += (1 / gradients.norm(dim=1).clamp(min=clip_length(POLARITY))) @ gradients

        return step

    contenders = {
        "private step": ours,
        "plain secure steps": plain_steps,
        "stock Opacus": stock(rows),
        "Opacus, sorted by length": stock(rows[np.argsort(pool.inputs.lengths[rows])]),
    }
    seconds = dict.fromkeys(contenders, np.inf)
    for _ in range(repeats):
        for name, run in contenders.items():
            began = time.perf_counter()
            run()
            seconds[name] = min(seconds[name], time.perf_counter() - began)
    own = seconds["private step"]
    table = [[name, f"{one:.2f}", f"{own / one:.2f}"] for name, one in seconds.items()]
    console.say(f"{texts} texts, {len(rows)} examples, {torch.get_num_threads()} threads")
    console.show_table(["", "seconds", "the private step takes, times as long"], table)


if __name__ == "__main__":
    typer.run(main)
