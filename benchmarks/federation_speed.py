"""Times whole runs on the three benchmarks, beside the embedded engine with three nodes.

    python -m benchmarks.federation_speed deployed [--max-steps N] [--rounds N]
    python -m benchmarks.federation_speed window-1 plain-supernodes 100-nodes --max-steps N

The deployed contenders run on four hosts of benchmarks/hosts.py, which share this machine's cores,
and need root. Contenders take turns, and each round is compared with its own embedded run.
"""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from absa_fl.core import console
from absa_fl.core.environment import data_folder
from absa_fl.data.datasets import find_datasets
from benchmarks.commands import ABSA_FL, link_node_data
from benchmarks.hosts import Hosts

DELAY_SECONDS = 0.05  # Each way.


def simulated(nodes: int, flags: list[str], folder: Path) -> None:
    command = [*ABSA_FL, "simulate", "--nodes", str(nodes), *flags]
    subprocess.run(command, check=True, stdout=sys.stderr)


def deployed(extra: list[str], plain: bool, flags: list[str], folder: Path) -> None:
    _, datasets = find_datasets([], data_folder())
    names, federation = [dataset.name for dataset in datasets], folder / "federation"
    with Hosts(["server", *names], DELAY_SECONDS).running() as hosts:
        address = f"{hosts.ips['server']}:9092"
        init = ["federation", "init", str(federation), "--address", address]
        invite = [f"--node={name}" for name in names]
        subprocess.run([*ABSA_FL, *init, *invite], check=True, stdout=subprocess.DEVNULL)
        nodes = []
        try:
            for dataset in datasets:
                data = link_node_data(dataset, folder)
                invitation = federation / "invitations" / dataset.name
                command = [*ABSA_FL, "node", str(invitation), "--data", str(data), "--mode=split"]
                if plain:
                    command = _plain_supernode(invitation, address, data)
                quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                nodes.append(subprocess.Popen([*hosts.on(dataset.name), *command], **quiet))
            server = [
                *hosts.on("server"),
                *ABSA_FL,
                "server",
                str(federation),
                "--mode=split",
                *flags,
                *extra,
            ]
            offline = os.environ | {"HF_HUB_OFFLINE": "1"}  # The embedded run fetched the encoder.
            subprocess.run(server, check=True, stdout=sys.stderr, env=offline)
        finally:
            for node in nodes:
                node.terminate()
                node.wait()


def _plain_supernode(invitation: Path, address: str, data: Path) -> list[str]:
    return [
        *("env", f"FLWR_HOME={data.with_suffix('.flwr')}", "flower-supernode"),
        f"--superlink={address}",
        f"--root-certificates={invitation / 'ca.pem'}",
        f"--auth-supernode-private-key={invitation / 'node.key'}",
        f'--node-config=data="{data}" mode="split"',
    ]


CONTENDERS: dict[str, Callable[[list[str], Path], None]] = {
    "embedded": partial(simulated, 3),
    "100-nodes": partial(simulated, 100),
    "deployed": partial(deployed, [], False),
    "window-1": partial(deployed, ["--window", "1"], False),
    "plain-supernodes": partial(deployed, [], True),
}


def measure(name: str, flags: list[str]) -> tuple[float, float]:
    """Examples a second while training, and the seconds from the first command to the last exit."""
    with tempfile.TemporaryDirectory() as scratch:
        out, began = Path(scratch, "run"), time.monotonic()
        CONTENDERS[name]([*flags, "--out", str(out)], Path(scratch))
        training = json.loads((out / "metrics.json").read_bytes())["training"]
        return training["examples_per_second"], time.monotonic() - began


def main(
    contenders: list[str],
    preset: str = "quick",
    max_steps: int | None = None,
    rounds: Annotated[int, typer.Option(min=1)] = 1,
) -> None:
    if not set(contenders) <= CONTENDERS.keys():
        raise typer.BadParameter(f"Choose from {', '.join(CONTENDERS)}.")
    flags = ["--preset", preset, "--precision", "fp32"]
    flags += ["--max-steps", str(max_steps)] if max_steps else []
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in ["embedded", *contenders]}
    for _ in range(rounds):
        for name, taken in runs.items():
            taken.append(measure(name, flags))
    rows = []
    for name, taken in runs.items():
        ratios = [own[0] / base[0] for own, base in zip(taken, runs["embedded"], strict=True)]
        speed, seconds = map(statistics.median, zip(*taken, strict=True))
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        rows.append([name, f"{speed:.1f}", ratio, f"{seconds:.0f}"])
    source = find_datasets([], data_folder()).source
    console.say(f"{' '.join(flags)}, on the {source}, {platform.machine()}; medians of {rounds}")
    console.show_table(["", "examples/s", "against embedded (range)", "whole run, s"], rows)


if __name__ == "__main__":
    typer.run(main)
