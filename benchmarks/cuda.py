"""Runs the CUDA tests and timings with one command, offline, in under ten minutes.

    python -m benchmarks.cuda OUT [--encoder FOLDER]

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
from pathlib import Path

import torch
import typer
from transformers import BertConfig, BertModel, BertTokenizer

from absa_fl.core import console
from absa_fl.core.environment import data_folder
from absa_fl.data.datasets import find_datasets, split_examples

_TOTAL_SECONDS, _STEP_SECONDS = 570, 240
_TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}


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


def steps(encoder: Path, runs: Path, rehearse: bool) -> dict[str, list[str]]:
    """Each step's arguments to Python, the most telling first."""
    device, batches = ("auto", 2) if rehearse else ("cuda", 300)
    run = ["-m", "absa_fl", "simulate", f"--encoder={encoder}", f"--device={device}", "--json"]
    run += ["--memory=random", "--epochs=20"]
    speed = [f"--encoder={encoder}", "--precision=bf16", f"--rounds={1 if rehearse else 3}"]
    return {
        "doctor": ["-m", "absa_fl", "doctor", f"--encoder={encoder}", f"--device={device}"],
        "tests": ["-m", "pytest", "-n0", "tests/absa_fl/training/test_cuda.py"],
        **{
            name: [*run, *flags, f"--max-steps={batches // fewer or 1}", f"--out={runs / name}"]
            for name, flags, fewer in (
                ("graphs", [], 1),
                ("plain-steps", ["--window=1"], 3),
                ("secure", ["--mode=secure"], 10),
            )
        },
        "prediction": [
            *("-m", "benchmarks.speed", "prediction", *speed, "--only=Sorted"),
            f"--examples={8 if rehearse else 4096}",
        ],
        "training": [
            *("-m", "benchmarks.speed", "training", *speed, "--only=grouped"),
            f"--steps={1 if rehearse else 50}",
        ],
    }


def take_step(arguments: list[str], log: Path, seconds: float) -> tuple[bool, str]:
    """Return whether the step passed, and its result in a few words."""
    with log.open("w") as errors:
        try:
            done = subprocess.run(
                [sys.executable, *arguments],
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                timeout=max(seconds, 0),
                cwd=Path(__file__).parent.parent,
                env=os.environ | {"HF_HUB_OFFLINE": "1"},
            )
        except subprocess.TimeoutExpired:
            return False, "out of time"
        errors.write(done.stdout)
    if done.returncode:
        return False, f"failed with status {done.returncode}"
    if "--json" not in arguments:
        console.say(done.stdout)
        return True, "passed"
    training = json.loads(done.stdout)["training"]
    return True, "{examples_per_second:,.0f} examples/s ({device}, {precision})".format_map(
        training
    )


def main(out: Path, encoder: Path | None = None, rehearse: bool = False) -> None:
    if not (rehearse or torch.cuda.is_available()):
        raise typer.BadParameter("torch finds no CUDA device. --rehearse needs none.")
    deadline, rows, all_passed = time.monotonic() + _TOTAL_SECONDS, [], True
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        encoder = encoder or save_random_encoder(Path(scratch, "encoder"), tiny=rehearse)
        for name, arguments in steps(encoder.absolute(), Path(scratch), rehearse).items():
            console.log(f"Running {name}")
            began = time.monotonic()
            seconds = min(_STEP_SECONDS, deadline - began)
            passed, result = take_step(arguments, out / f"{name}.log", seconds)
            rows.append([name, result, f"{time.monotonic() - began:.0f}"])
            all_passed &= passed
    console.show_table(["step", "result", "seconds"], rows, text_columns=(0, 1))
    raise typer.Exit(0 if all_passed else 1)


if __name__ == "__main__":
    typer.run(main)
