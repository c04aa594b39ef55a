"""Times federated training beside a plain Hugging Face loop.

    python benchmarks/train_speed.py [--preset quick] [--rounds 8] [--steps 5]

Each contender lives in its own process. They take turns on the same batches, with the same encoder,
precision and threads. The first round warms up and is not counted.
"""

import multiprocessing
import platform
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import torch
import transformers
import typer

from absa_fl import terminal
from absa_fl.allocator import tune_allocator
from absa_fl.data.datasets import find_datasets, node_part
from absa_fl.data.example import POLARITIES, Example
from absa_fl.environment import data_folder
from absa_fl.inputs import Ints
from absa_fl.launch.embedded import EmbeddedGrid
from absa_fl.model.hardware import choose_device
from absa_fl.model.trainer import Trainer
from absa_fl.run_folder import RunFolder
from absa_fl.settings import Settings, resolve_settings, to_run_config
from client_app.app import app as client_app
from server_app.federation import Federation
from server_app.schedule import Schedule
from server_app.state import RunState
from server_app.strategy import SplitStrategy
from server_app.training import build_model

Loop = Callable[[list[Ints]], None]


def federated(settings: Settings) -> Loop:
    """The product's own path: nodes, Flower messages, the strategy and the topic memory."""
    tune_allocator()
    grid = EmbeddedGrid(client_app, settings.nodes, to_run_config(settings))
    federation = Federation(grid, settings)
    federation.meet()
    folder = RunFolder(settings.out)
    bundle, settings = build_model(settings, folder)
    federation.encode(bundle)
    schedule = Schedule.plan(federation.count("train"), settings)
    trainer = Trainer(bundle.classifier, settings, schedule.total_steps)
    state = RunState(trainer, [], federation.traffic, folder.checkpoint, every=float("inf"))
    strategy = SplitStrategy(federation, state, trainer, schedule, window=1)
    return lambda batches: strategy.train(batches, show=lambda *_: None)


def plain(settings: Settings) -> Loop:
    """Pooled data, tokenised beforehand; dynamic padding, fused AdamW, and no memory."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = choose_device(settings.device)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(settings.encoder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        settings.encoder, num_labels=len(POLARITIES), dtype=torch.float32, use_kernels=False
    )
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=settings.learning_rate, fused=True)
    rows = [
        {"labels": example.label}
        | dict(
            tokenizer(example.text, example.aspect, truncation=True, max_length=settings.max_length)
        )
        for example in pooled_examples(settings)
    ]

    def loop(batches: list[Ints]) -> None:
        for batch in batches:
            padded = tokenizer.pad([rows[row] for row in batch], return_tensors="pt").to(device)
            with torch.autocast(device.type, torch.bfloat16, enabled=settings.precision == "bf16"):
                loss = model(**padded).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
            optimizer.step()
            optimizer.zero_grad()

    return loop


def plain_with_our_allocator(settings: Settings) -> Loop:
    tune_allocator()
    return plain(settings)


CONTENDERS = {
    "absa-fl": federated,
    "plain loop": plain,
    "plain, our allocator": plain_with_our_allocator,
}


def pooled_examples(settings: Settings) -> list[Example]:
    """In the order in which the server numbers them."""
    _, datasets = find_datasets(settings.data, data_folder())
    parts = [node_part(datasets, node, settings.nodes) for node in range(settings.nodes)]
    return [example for part in parts for splits in part.values() for example in splits["train"]]


_loops: dict[str, Loop] = {}


def take_turn(name: str, settings: Settings, batches: list[Ints]) -> tuple[float, float]:
    """The seconds taken, and the process's peak memory in GiB."""
    if name not in _loops:
        _loops[name] = CONTENDERS[name](settings)
    began = time.perf_counter()
    _loops[name](batches)
    if choose_device(settings.device).type != "cpu":
        torch.accelerator.synchronize()
    taken = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return taken, peak / (2**30 if sys.platform == "darwin" else 2**20)


def main(
    preset: str = "paper",
    encoder: str | None = None,
    rounds: Annotated[int, typer.Option(min=1)] = 8,
    steps: Annotated[int, typer.Option(min=1, help="Batches in each turn.")] = 5,
    bf16: bool = False,
) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    peaks: dict[str, float] = {}
    with ExitStack() as stack:
        # A random W_phi costs the same as a pretrained one, and needs no training first.
        given = {"preset": preset, "memory": "random", "precision": "bf16" if bf16 else "fp32"}
        given["out"] = str(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        settings = resolve_settings(given | ({"encoder": encoder} if encoder else {}))
        batches = Schedule.plan(len(pooled_examples(settings)), settings).batches(epoch=0)
        if (rounds + 1) * steps > len(batches):
            raise typer.BadParameter(f"The data has {len(batches)} batches. Ask for fewer.")
        terminal.say(
            f"{settings.encoder} on the {find_datasets((), data_folder())[0]}, batch "
            f"{settings.batch_size}, {settings.precision}, {choose_device(settings.device)}, "
            f"{torch.get_num_threads()} threads, {platform.machine()}, torch {torch.__version__}"
        )
        spawn = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in CONTENDERS}
        for turn in range(rounds + 1):
            same = batches[turn * steps : (turn + 1) * steps]
            for name, pool in pools.items():
                taken, peaks[name] = pool.submit(take_turn, name, settings, same).result()
                if turn:
                    seconds[name].append(taken)

    examples = sum(map(len, batches[steps : (rounds + 1) * steps]))
    rows, ours = [], seconds["absa-fl"]
    for name, theirs in seconds.items():
        ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
        speed, ratio = f"{examples / sum(theirs):.2f}", f"{sum(theirs) / sum(ours):.2f}"
        by_round = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        rows.append([name, speed, ratio, by_round, f"{peaks[name]:.2f}"])
    header = ["", "examples/s", "our speed-up", "by round: median (range)", "peak GiB"]
    terminal.show_table(header, rows)


if __name__ == "__main__":
    typer.run(main)
