"""Runs the queue's batches on the model's thread, and hands each request its own results."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor
from contextlib import asynccontextmanager, suppress
from itertools import chain, islice

from absa_fl.service.fair_queue import Batch, FairQueue, Job
from absa_fl.service.limits import Limits
from absa_fl.service.metrics import Metrics
from absa_fl.service.refusal import Refusal, report_fault
from absa_fl.service.served_model import Item, Result

Outcome = list[Result] | Refusal

# The wait for more requests takes at most this share of the last batch's time, and this long.
_GATHER_SHARE, _GATHER_SECONDS = 0.25, 0.05


class Batcher:
    """`answer` is the model. All else happens on the event loop, and so needs no lock.

    `failed` says whether the model failed on the last items that it was given.
    """

    def __init__(
        self, answer: Callable[[Sequence[Item]], list[Result]], limits: Limits, metrics: Metrics
    ) -> None:
        self.queue, self.failed = FairQueue(limits), False
        self._answer, self._metrics = answer, metrics
        self._outcomes: dict[Job, asyncio.Future[Outcome]] = {}
        self._arrived = asyncio.Event()
        metrics.queued_requests.set_function(lambda: len(self.queue))

    @asynccontextmanager
    async def running(self, worker: Executor) -> AsyncIterator[None]:
        """Have the `worker` compute batches, one at a time, while the block runs."""
        task = asyncio.create_task(self._run(worker))
        try:
            yield
        finally:
            task.cancel()

    async def results(self, items: Sequence[Item]) -> list[Result]:
        """Return a result for each item. If the call is cancelled, its items leave the queue."""
        if not items:
            return []
        job = self.queue.add(items)
        self._outcomes[job] = asyncio.get_running_loop().create_future()
        self._arrived.set()
        try:
            outcome = await self._outcomes[job]
        finally:
            self._forget(job)
        if isinstance(outcome, Refusal):
            raise Refusal(outcome.status, outcome.detail)
        return outcome

    async def _run(self, worker: Executor) -> None:
        while True:
            self._arrived.clear()
            if not (batch := self.queue.next_batch()):
                await self._arrived.wait()
                continue
            began = time.perf_counter()
            outcomes = await asyncio.wrap_future(worker.submit(self._compute, batch))
            clients = len(self.queue)
            self._hand_out(batch, outcomes)
            took = time.perf_counter() - began
            await self._gather(clients, min(_GATHER_SHARE * took, _GATHER_SECONDS))

    def _hand_out(self, batch: Batch, outcomes: Sequence[Outcome]) -> None:
        self.failed = all(isinstance(one, Refusal) for one in outcomes)
        for job, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, Refusal):
                self._finish(job, outcome)
                continue
            job.results += outcome
            if len(job.results) == len(job.items):
                self._finish(job, job.results)

    async def _gather(self, clients: int, seconds: float) -> None:
        """Wait at most `seconds` for a full batch, or for as many requests as there were `clients`.

        A client that has just been answered often sends its next request at once. Without this
        wait, such clients fall into two groups that take turns, in batches of half the size.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while len(self.queue) < clients and not self.queue.fills_a_batch():
                    self._arrived.clear()
                    await self._arrived.wait()

    def _finish(self, job: Job, outcome: Outcome) -> None:
        if (future := self._forget(job)) and not future.cancelled():
            future.set_result(outcome)

    def _forget(self, job: Job) -> asyncio.Future[Outcome] | None:
        """Take a job out of the queue, and return its future, unless that has been done."""
        if future := self._outcomes.pop(job, None):
            self.queue.remove(job)
        return future

    def _compute(self, batch: Batch) -> list[Outcome]:
        """Return each job's outcome. After a fault each is tried alone, so that it fails alone."""
        items, began = [*chain.from_iterable(batch.values())], time.perf_counter()
        try:
            results = iter(self._answer(items))
        except BaseException as error:  # A panic in a library written in Rust is no Exception.
            if len(batch) == 1:
                return [report_fault(error)]
        else:
            self._metrics.batch_items.observe(len(items))
            self._metrics.batch_seconds.observe(time.perf_counter() - began)
            return [[*islice(results, len(own))] for own in batch.values()]
        return [self._compute({job: own})[0] for job, own in batch.items()]
