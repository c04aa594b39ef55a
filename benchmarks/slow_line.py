"""Trains the three benchmarks in secure mode, each node behind a slow line of its own.

    python -m benchmarks.slow_line runs/slow --megabits 2

The server and the nodes are real processes on this machine. The same command resumes a stopped run.
"""

import json
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import typer

from absa_fl.config.datasets import benchmarks
from absa_fl.core import console
from absa_fl.core.address import Address
from absa_fl.core.console import duration
from absa_fl.deployment.folder import FederationFolder
from absa_fl.deployment.invitation import INVITATION_FILE
from benchmarks.commands import ABSA_FL, link_node_data
from benchmarks.relay import Relay


def route_through(relay: Relay, invitation: Path) -> None:
    file = invitation / INVITATION_FILE
    stored = json.loads(file.read_bytes()) | {"address": f"127.0.0.1:{relay.port}"}
    file.write_text(json.dumps(stored), encoding="utf-8")


def main(
    folder: Path,
    megabits: float = 2,
    preset: str = "quick",
    epochs: int | None = None,
    port: int = 9092,
) -> None:
    datasets, federation = benchmarks(), FederationFolder(folder / "federation")
    if not federation.file.exists():
        federation.create(Address("127.0.0.1", port), [dataset.name for dataset in datasets])
        for dataset in datasets:
            link_node_data(dataset, folder)
    began, relays = time.monotonic(), {}
    with ExitStack() as stack:
        for name in (dataset.name for dataset in datasets):
            line = Relay(federation.address().port, megabits * 1e6)
            relays[name] = stack.enter_context(line.running())
            route_through(line, federation.invitation(name))
            node = [*ABSA_FL, "node", str(federation.invitation(name)), "--mode=secure"]
            node += [f"--data={folder / name}", f"--secret={folder / name}.secret"]
            node += [] if (folder / f"{name}-model").exists() else [f"--out={folder / name}-model"]
            log = stack.enter_context((folder / f"{name}.log").open("a"))
            process = stack.enter_context(subprocess.Popen(node, stdout=log, stderr=log))
            stack.callback(process.terminate)
        server = [*ABSA_FL, "server", str(federation.path), "--mode=secure", f"--preset={preset}"]
        server += [f"--epochs={epochs}"] if epochs else []
        resume = ["--resume"] * (folder / "run" / "settings.toml").exists()
        subprocess.run([*server, f"--out={folder / 'run'}", *resume], check=True)
    console.say(f"{duration(time.monotonic() - began)} at {megabits:g} Mbit/s each way")
    console.show_table(
        ["node", "MB up", "MB down"],
        [
            [name, *(f"{way.carried / 1e6:.0f}" for way in (relay.up, relay.down))]
            for name, relay in relays.items()
        ],
    )


if __name__ == "__main__":
    typer.run(main)
