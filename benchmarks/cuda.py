"""Checks and times all that runs on a GPU with one command, offline, in under ten minutes.

    python -m benchmarks.cuda OUT [--encoder FOLDER] [--only checks]

The checks run side by side: the CUDA tests, the base, both tasks in both modes and with an epsilon,
and then `predict`, `extract` and `serve` on the models that those have trained. The timings follow
one at a time. `--only` takes `checks`, `timings` or a step's name, and can be repeated.

Without --encoder it makes a BERT-base with random weights, which takes as long as the real one. It
uses the benchmarks if the data folder has them, and else the bundled sample. Each step's output is
kept in OUT. `--rehearse` runs the same steps at a tiny size on any machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import typer
from transformers import BertConfig, BertModel, BertTokenizer

from absa_fl.core import console
from absa_fl.core.environment import data_folder
from absa_fl.data.datasets import find_datasets, split_examples

_ROOT = Path(__file__).parent.parent
_TOTAL_SECONDS, _STEP_SECONDS = 570, 240
_TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
_TASKS = {"polarity": [], "finder": ["--find-aspects"]}
_SMALL_PRIVATE_STEPS = "--epsilon=8", "--private-steps=2", "--sampling-rate=0.02"


class Step(NamedTuple):
    name: str
    arguments: list[str]  # To Python.


class Outcome(NamedTuple):
    name: str
    passed: bool
    result: str  # In a few words.
    seconds: float


@dataclass(frozen=True)
class Plan:
    """The steps for one encoder. Their runs are written to `scratch`."""

    encoder: Path
    scratch: Path
    rehearse: bool

    def checks(self) -> list[list[Step]]:
        """Return chains of steps. A step needs only those before it in its own chain."""
        tests = ["-m", "pytest", "-n0", "tests/absa_fl/training/test_cuda.py"]
        chains = [
            [Step("doctor", self._command("doctor", f"--encoder={self.encoder}"))],
            [Step("tests", tests)],
        ]
        for task, flags in _TASKS.items():
            quick = ["--preset=quick", *flags]
            split, secure = [*quick, "--mode=split", "--epochs=1"], [*quick, "--mode=secure"]
            chains += [
                [self._run(f"{task}-split", *split), *self._uses(task)],
                [self._run(f"{task}-secure", *secure, "--epochs=1")],
                [self._run(f"{task}-private", *secure, *_SMALL_PRIVATE_STEPS)],
            ]
        base = [f"--encoder={self.encoder}", f"--out={self.scratch / 'base'}", "--corpus-only"]
        base += [f"--max-steps={2 if self.rehearse else 100}", "--json"]
        return [*chains, [Step("base", self._command("base", *base))]]

    def timings(self) -> list[Step]:
        """Return the contests with the peers, and then whole runs, which include warming up."""
        rounds, steps, examples = (1, 1, 8) if self.rehearse else (5, 50, 8192)
        speed = [f"--encoder={self.encoder}", "--precision=bf16", f"--rounds={rounds}"]
        contests = {
            "training": ["--only=grouped", f"--steps={steps}"],
            "prediction": ["--only=Sorted", f"--examples={examples}"],
            "base": ["--corpus-only", f"--steps={steps}"],
        }
        paper = "--preset=paper", "--epochs=1"
        private = "--preset=paper", "--mode=secure", "--epsilon=8", "--private-steps=1"
        return [
            *(
                Step(f"{name}-contest", ["-m", "benchmarks.speed", name, *speed, *flags])
                for name, flags in contests.items()
            ),
            self._run("epoch", *paper, "--mode=split"),
            self._run("epoch-without-graphs", *paper, "--mode=split", "--window=1"),
            self._run("finder-epoch", *paper, "--mode=split", "--find-aspects"),
            self._serve("serve-rate", self.scratch / "finder-epoch"),
            self._run("secure-epoch", *paper, "--mode=secure"),
            self._run("private-step", *private),
        ]

    def _uses(self, task: str) -> list[Step]:
        """Return the steps that use the model of the task's split run."""
        model = self.scratch / f"{task}-split"
        if task == "polarity":
            return [Step("predict", self._command("predict", str(model), "examples/laptops.csv"))]
        extract = self._command("extract", str(model), "examples/reviews.csv")
        return [Step("extract", extract), self._serve("serve", model)]

    def _serve(self, name: str, model: Path) -> Step:
        """Return a step that sends sentences to `serve`, and gives them to `extract` too."""
        flags = ["--rounds=1", "--texts=8"] if self.rehearse else ["--rounds=3", "--texts=1024"]
        return Step(name, ["-m", "benchmarks.service", "rate", str(model), "--no-peers", *flags])

    def _run(self, name: str, *flags: str) -> Step:
        common = [f"--encoder={self.encoder}", "--memory=random", f"--out={self.scratch / name}"]
        common.append("--start-from=none")  # A private run would train the base first.
        short = ["--max-steps=2"] * self.rehearse
        return Step(name, self._command("simulate", *common, *flags, *short, "--json"))

    def _command(self, *arguments: str) -> list[str]:
        return ["-m", "absa_fl", *arguments, f"--device={'auto' if self.rehearse else 'cuda'}"]


@dataclass(frozen=True)
class Runner:
    """Takes steps until the `deadline`, and keeps their output in the folder `out`."""

    out: Path
    scratch: Path
    deadline: float

    def take_chain(self, chain: Sequence[Step], threads: int | None = None) -> list[Outcome]:
        """Take the steps in order. Each may use so many `threads`, or by default all."""
        outcomes = []
        for step in chain:
            console.log(f"Running {step.name}")
            began = time.monotonic()
            passed, result = self._take(step, min(_STEP_SECONDS, self.deadline - began), threads)
            outcomes.append(Outcome(step.name, passed, result, time.monotonic() - began))
        return outcomes

    def _take(self, step: Step, seconds: float, threads: int | None) -> tuple[bool, str]:
        # A private run must neither spend the user's epsilon nor find its start in the cache.
        own = str(self.scratch / "homes" / step.name)
        changes = {"XDG_STATE_HOME": own, "XDG_CACHE_HOME": own, "HF_HUB_OFFLINE": "1"}
        changes["ABSA_FL_DATA"] = str(data_folder())
        if threads:
            changes["OMP_NUM_THREADS"] = str(threads)
        with (self.out / f"{step.name}.log").open("w") as log:
            try:
                done = subprocess.run(
                    [sys.executable, *step.arguments],
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    timeout=max(seconds, 0),
                    cwd=_ROOT,
                    env=os.environ | changes,
                )
            except subprocess.TimeoutExpired:
                return False, "out of time"
            log.write(done.stdout)
        if done.returncode:
            return False, f"failed with status {done.returncode}"
        if "--json" in step.arguments:
            return True, _summary(json.loads(done.stdout))
        if step.arguments[1].startswith("benchmarks."):
            console.say(done.stdout)
        return True, "passed"


def save_random_encoder(folder: Path, tiny: bool) -> Path:
    datasets = find_datasets((), data_folder()).datasets
    texts = [example.text for one in datasets for example in split_examples(one)["train"]]
    config = BertConfig.from_dict(_TINY if tiny else {})
    tokenizer = BertTokenizer().train_new_from_iterator(
        texts, config.vocab_size, show_progress=False
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    BertModel(config).save_pretrained(folder)
    return folder


def _summary(metrics: dict[str, Any]) -> str:
    """Describe a run's training. A private run has no rate, as it does not count its examples."""
    training = metrics["training"]
    rate = f", {rate:,.0f} examples/s" if (rate := training["examples_per_second"]) else ""
    return "{device}, {precision}: {steps} steps in {seconds:,.1f} s".format_map(training) + rate


def main(
    out: Path, encoder: Path | None = None, only: list[str] | None = None, rehearse: bool = False
) -> None:
    if not (rehearse or torch.cuda.is_available()):
        raise typer.BadParameter("torch finds no CUDA device. --rehearse needs none.")
    out.mkdir(parents=True, exist_ok=True)
    wanted, cores = set(only or ("checks", "timings")), os.cpu_count() or 1
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(out, Path(scratch), time.monotonic() + _TOTAL_SECONDS)
        encoder = encoder or save_random_encoder(Path(scratch, "encoder"), tiny=rehearse)
        plan = Plan(encoder.absolute(), Path(scratch), rehearse)
        chains = [c for c in plan.checks() if wanted & {"checks", *(step.name for step in c)}]
        timings = [step for step in plan.timings() if wanted & {"timings", step.name}]
        if not (chains or timings):
            raise typer.BadParameter("--only takes checks, timings or a step's name.")
        threads = max(cores // max(len(chains), 1), 1)
        with ThreadPoolExecutor(cores) as pool:
            checked = pool.map(lambda chain: runner.take_chain(chain, threads), chains)
            outcomes = [outcome for chain in checked for outcome in chain]
        outcomes += runner.take_chain(timings)
    rows = [[one.name, one.result, f"{one.seconds:.0f}"] for one in outcomes]
    console.show_table(["step", "result", "seconds"], rows, text_columns=(0, 1))
    raise typer.Exit(0 if all(one.passed for one in outcomes) else 1)


if __name__ == "__main__":
    typer.run(main)
