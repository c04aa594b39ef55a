"""The time and the memory of whole processes: for one sentence, and for very many rows."""

import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

from absa_fl.core import console
from absa_fl.core.files import sha256_of
from absa_fl.data.options import ReadOptions
from absa_fl.data.reviews import corpus_texts
from absa_fl.data.sentences import windows
from benchmarks.commands import ABSA_FL

_SENTENCE = "The soup was lovely, but we waited an hour for it."
_LONGEST = 60  # Characters of a short row.
_WRITE_PARQUET = """
import sys, pyarrow as pa, pyarrow.parquet as pq
texts, count = sys.stdin.read().splitlines(), int(sys.argv[2])
rows = [f"{texts[row % len(texts)]} {row // len(texts)}" for row in range(count)]
pq.write_table(pa.table({"id": range(count), "text": rows}), sys.argv[1])
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def start(model: Path, rounds: int = 9) -> None:
    """Time a new process up to its answer for one sentence."""
    program = f"import absa_fl; print(absa_fl.load({str(model)!r}).extract({_SENTENCE!r}))"
    ways: dict[str, Callable[[], Cost]] = {
        "absa-fl extract": lambda: _cost([*ABSA_FL, "extract", model, "--text", _SENTENCE]),
        "Model.extract": lambda: _cost([sys.executable, "-c", program]),
        "absa-fl serve": lambda: _first_answer(model),
    }
    costs = {name: [way() for _ in range(rounds)] for name, way in ways.items()}
    medians = {
        name: Cost(*map(statistics.median, zip(*own, strict=True))) for name, own in costs.items()
    }
    rows = [
        [name, f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}"] for name, cost in medians.items()
    ]
    console.show_table(["median", "seconds", "peak MB"], rows)


def scale(model: Path, reviews: Path, rows: int = 100_000, ray: bool = True) -> None:
    """Take short sentences of the REVIEWS, each with a number, from Parquet to Parquet."""
    texts = corpus_texts(reviews, ReadOptions())
    sentences = (" ".join(text[slice(*w.span)].split()) for text in texts for w in windows(text))
    short = "\n".join(dict.fromkeys(text for text in sentences if len(text) <= _LONGEST))
    table = []
    with TemporaryDirectory() as scratch:

        def command(count: int, out: str, *flags: str) -> list[object]:
            files = f"{scratch}/{count}.parquet", f"--out={scratch}/{out}.parquet"
            return [*ABSA_FL, "extract", model, *files, *flags]

        def report(name: str, count: int, cost: Cost, out: str, unbroken: str) -> None:
            digests = {sha256_of(Path(scratch, f"{file}.parquet")) for file in (out, unbroken)}
            same = "" if out == unbroken else "yes" if len(digests) == 1 else "NO"
            figures = count, cost.seconds, count / cost.seconds, cost.megabytes
            table.append([name, *(f"{figure:,.0f}" for figure in figures), same])

        for count in (rows, 10 * rows):
            arguments = [f"{scratch}/{count}.parquet", str(count)]
            subprocess.run(
                [sys.executable, "-c", _WRITE_PARQUET, *arguments], input=short.encode(), check=True
            )
        report("Plain", rows, small := _cost(command(rows, "small")), "small", "small")
        with subprocess.Popen(
            [*map(str, command(rows, "resumed"))], stdout=subprocess.DEVNULL
        ) as run:
            time.sleep(small.seconds / 2)
            run.kill()
        cost = _cost(command(rows, "resumed", "--resume"))
        report(
            "Killed halfway",
            rows,
            cost._replace(seconds=cost.seconds + small.seconds / 2),
            "resumed",
            "small",
        )
        if ray:
            report("Ray", rows, _cost(command(rows, "ray", "--engine=ray")), "ray", "small")
        report("Plain", 10 * rows, _cost(command(10 * rows, "large")), "large", "large")
    console.show_table(["", "rows", "seconds", "rows/s", "peak MB", "same file"], table)


def _cost(command: Sequence[object]) -> Cost:
    began = time.perf_counter()
    with subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {command}")
    return Cost(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6)


def _first_answer(model: Path) -> Cost:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    body, headers = f'{{"texts": ["{_SENTENCE}"]}}'.encode(), {"Content-Type": "application/json"}
    request, opener = (
        Request(f"http://127.0.0.1:{port}/extract", body, headers),
        build_opener(ProxyHandler({})),
    )
    began, command = time.perf_counter(), [*ABSA_FL, "serve", str(model), f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        while server.poll() is None:
            with suppress(OSError), opener.open(request):
                seconds = time.perf_counter() - began
                server.kill()
                return Cost(seconds, os.wait4(server.pid, 0)[2].ru_maxrss * 1024 / 1e6)
            time.sleep(0.005)
    sys.exit("The service did not start.")
