"""Compares the rates of the service, of `extract` on a file and of plain FastAPI handlers."""

import asyncio
import gc
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import absa_fl
from absa_fl.core import console
from absa_fl.model.hardware import choose_device
from benchmarks.commands import ABSA_FL
from benchmarks.service.client import Reply, connected, extract_request, started
from benchmarks.speed.contest import spread
from benchmarks.speed.workload import machine

_OURS = "absa-fl serve"
_PEERS = {"Pipelines, async def": "--no-threads", "Pipelines, def": "--threads"}


class Turn(NamedTuple):
    rate: float  # Texts a second.
    aspects: int
    latencies: Sequence[float] = ()


def compare_rates(
    model: Path, rounds: Sequence[list[str]], clients: int, peers: bool, together: int
) -> None:
    """`rounds` has each round's texts. The first round warms up and is not counted."""
    turns: dict[str, list[Turn]] = defaultdict(list)
    with ExitStack() as stack:
        commands = {_OURS: [*ABSA_FL, "serve", model]}
        for name, flag in _PEERS.items() if peers else ():
            commands[name] = [sys.executable, "-m", "benchmarks.service.peer", model, flag]
        contenders: dict[str, Callable[[list[str]], Turn]] = {
            "extract, on a file": partial(_from_a_file, absa_fl.load(model))
        }
        for name, command in commands.items():
            contenders[name] = partial(
                over_http, stack.enter_context(started(*command)), clients, together=together
            )
        gc.freeze()  # A full collection here would count as the servers' latency.
        for texts in rounds:
            for name, take in contenders.items():
                turns[name].append(take(texts))
    length = np.mean([len(text) for texts in rounds for text in texts])
    console.say(f"Texts of {length:.0f} characters on average; {machine(choose_device('auto'))}")
    console.show_table(
        ["", "texts/s", "serve / this", "median ms", "99% ms", "aspects"],
        [[name, *_cells(turns[name][1:], turns[_OURS][1:])] for name in turns],
    )


def _cells(turns: Sequence[Turn], ours: Sequence[Turn]) -> Iterator[str]:
    """Yield a contender's figures. A ratio is taken within each round."""
    yield spread([turn.rate for turn in turns], 1)
    yield spread([served.rate / turn.rate for served, turn in zip(ours, turns, strict=True)])
    latencies = [1000 * seconds for turn in turns for seconds in turn.latencies]
    yield from (f"{np.percentile(latencies, q):,.0f}" if latencies else "" for q in (50, 99))
    yield f"{sum(turn.aspects for turn in turns):,}"


def _from_a_file(model: absa_fl.Model, texts: list[str]) -> Turn:
    """Time what the command does once its model is loaded: read, extract, and write JSON lines."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "reviews.jsonl")
        file.write_text("\n".join(json.dumps({"text": text}) for text in texts))
        began = time.perf_counter()
        results = model.extract(file)
        Path(folder, "results.jsonl").write_text("\n".join(map(json.dumps, results)))
        seconds = time.perf_counter() - began
    return Turn(len(results) / seconds, sum(len(result["aspects"]) for result in results))


def over_http(port: int, clients: int, texts: list[str], together: int = 1) -> Turn:
    """Each client sends so many texts `together`, and its next as soon as it has the answer."""
    requests = iter(
        [extract_request(texts[at : at + together]) for at in range(0, len(texts), together)]
    )
    replies: list[Reply] = []

    async def send_some() -> None:
        async with connected(port) as client:
            for request in requests:
                replies.append(await client.send(request))

    async def send_all() -> None:
        await asyncio.gather(*(send_some() for _ in range(clients)))

    began = time.perf_counter()
    asyncio.run(send_all())
    seconds = time.perf_counter() - began
    if failed := [reply.status for reply in replies if reply.status != 200]:
        sys.exit(f"{len(failed)} requests failed, the first with {failed[0]}.")
    aspects = sum(
        len(one["aspects"]) for reply in replies for one in json.loads(reply.body)["results"]
    )
    return Turn(len(texts) / seconds, aspects, [reply.seconds for reply in replies])
