"""Whole commands: their start-up, and how a server grows with the data."""

import csv
import json
import os
import random
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from absa_fl.core import console
from absa_fl.data.document import POLARITIES, Example
from benchmarks.commands import ABSA_FL
from benchmarks.speed.contest import spread
from benchmarks.speed.pacing import peak_gib
from benchmarks.speed.workload import pooled_examples

_NODES = "north", "south", "west"


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak GiB of one `absa-fl` process."""
    began = time.perf_counter()
    with subprocess.Popen([*ABSA_FL, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"absa-fl {arguments[0]} failed.")
    return time.perf_counter() - began, peak_gib(usage)


def start_up(rounds: int) -> None:
    file = Path(__file__).parents[2] / "examples" / "laptops.csv"
    commands = {"--help": ["--help"], f"data check {file.name}": ["data", "check", str(file)]}
    rows = [
        [name, spread([measure(*command)[0] for _ in range(rounds)])]
        for name, command in commands.items()
    ]
    console.show_table(["absa-fl", "seconds"], rows)


def scale(rows: int, flags: list[str]) -> None:
    examples = pooled_examples()
    small, large = (_serve(examples, count, flags) for count in (rows, 10 * rows))
    ratios = [more / less for less, more in zip(small, large, strict=True)]
    table = {f"{rows:,}": small, f"{10 * rows:,}": large, "ratio": ratios}
    console.show_table(
        ["rows", "training, s", "whole server, s", "server's peak GiB"],
        [[name, *(f"{value:.2f}" for value in values)] for name, values in table.items()],
    )


def _serve(examples: list[Example], rows: int, flags: list[str]) -> list[float]:
    """One epoch. The nodes have processes of their own, so the memory is the server's alone."""
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        federation, run = Path(scratch, "federation"), Path(scratch, "run")
        invited = [f"--node={name}" for name in _NODES]
        measure("federation", "init", federation, "--address", address, *invited)
        for name in _NODES:
            _write(file := Path(scratch, f"{name}.csv"), examples, rows // len(_NODES))
            command = ["node", f"{federation}/invitations/{name}", f"--data={file}", "--mode=split"]
            quiet = subprocess.DEVNULL
            node = subprocess.Popen([*ABSA_FL, *command], stdout=quiet, stderr=quiet)
            stack.enter_context(node)
            stack.callback(node.terminate)
        whole = measure("server", federation, "--mode=split", "--epochs=1", "--out", run, *flags)
        return [json.loads((run / "metrics.json").read_bytes())["training"]["seconds"], *whole]


def _write(file: Path, examples: list[Example], rows: int) -> None:
    """A random number makes each sentence a new one."""
    source = random.Random(file.name)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "aspect", "label"])
        for one in source.choices(examples, k=rows):
            text = f"{one.text} {source.randrange(10**6):06}"
            writer.writerow([text, one.aspect, POLARITIES[one.label]])
