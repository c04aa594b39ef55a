"""Sends more requests than the service's queue holds, from clients of which some leave early."""

import asyncio
import json
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from absa_fl.core import console
from benchmarks.commands import ABSA_FL
from benchmarks.service.client import Client, connected, extract_request, get, started

_SAMPLES = 10
_LARGE_SHARE, _LARGE_TEXTS = 0.01, 64
_LEAVING_SHARE = 0.02
_RETRY_SECONDS = 0.25  # Sooner than Retry-After asks.
_PATIENCE_SECONDS = 120


class Load:
    """`seconds` has the time of each reply, by its status. `lost` counts all other endings."""

    def __init__(self, port: int, texts: Sequence[str], seconds: float) -> None:
        self._port, self._texts, self._random = port, texts, random.Random(0)
        self._end = time.monotonic() + seconds
        self.seconds: dict[int, list[float]] = defaultdict(list)
        self.lost: Counter[str] = Counter()
        self.left = 0

    async def keep_sending(self) -> None:
        while time.monotonic() < self._end:
            try:
                async with connected(self._port) as client:
                    await self._until_leaving(client)
            except (OSError, EOFError) as error:
                self.lost[type(error).__name__] += 1

    async def _until_leaving(self, client: Client) -> None:
        while time.monotonic() < self._end:
            size = _LARGE_TEXTS if self._random.random() < _LARGE_SHARE else 1
            request = extract_request(texts := self._random.choices(self._texts, k=size))
            if self._random.random() < _LEAVING_SHARE:  # In mid-body, or before its answer.
                client.writer.write(request[: self._random.choice([-5, None])])
                await asyncio.sleep(0.1)
                self.left += 1
                return
            reply = await asyncio.wait_for(client.send(request), _PATIENCE_SECONDS)
            self.seconds[reply.status].append(reply.seconds)
            if reply.status != 200:
                await asyncio.sleep(_RETRY_SECONDS)
            elif [result["text"] for result in json.loads(reply.body)["results"]] != texts:
                self.lost["the results of other texts"] += 1


def measure_overload(model: Path, texts: Sequence[str], seconds: float, clients: int) -> None:
    rows = []

    async def follow(port: int, load: Load) -> None:
        senders = asyncio.gather(*(load.keep_sending() for _ in range(clients)))
        for sample in range(1, _SAMPLES + 1):
            await asyncio.sleep(seconds / _SAMPLES)
            memory = await asyncio.to_thread(_metric, port, "process_resident_memory_bytes")
            counts = (f"{len(load.seconds[status]):,}" for status in (200, 503))
            rows.append([f"{sample * seconds / _SAMPLES:g}", f"{memory / 2**20:.0f}", *counts])
        await senders

    with started(*ABSA_FL, "serve", model) as port:
        asyncio.run(follow(port, load := Load(port, texts, seconds)))
        queued = _metric(port, "absa_fl_queued_requests")
    console.show_table(["seconds", "the service's MiB", "answered", "refused"], rows)
    for status, times in sorted(load.seconds.items()):
        if times:
            median, slow = 1000 * np.percentile(times, [50, 99])
            console.say(f"{status}: {len(times):,}, median {median:,.0f} ms, 99% {slow:,.0f} ms")
    console.say(f"Clients left {load.left:,} times. {queued:g} requests stayed in the queue.")
    if load.lost or queued or load.seconds.keys() - {200, 503}:
        sys.exit(f"Not every request was answered or refused. Lost: {dict(load.lost)}")
    console.say("Every request was answered or refused.")


def _metric(port: int, name: str) -> float:
    families = text_string_to_metric_families(get(port, "/metrics"))
    return next(family.samples[0].value for family in families if family.name == name)
