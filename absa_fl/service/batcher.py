"""Collects the waiting requests into batches, and has the model compute them."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from weakref import WeakKeyDictionary

from absa_fl.core.threads import usable_cores
from absa_fl.data.categories import Categories
from absa_fl.data.rows import Row
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import ExtractedText, Prediction
from absa_fl.service.limits import Limits, busy, failed, log_fault
from absa_fl.service.mentions import JudgedMentions, NamedAspects, judge_mentions
from absa_fl.service.middleware import Metrics
from absa_fl.service.schema import RequestedList, Review

Item = Row | NamedAspects | Review  # Of /predict, of /mentions, or of /extract.
Result = Prediction | JudgedMentions | ExtractedText

PROBE = Row(1, "The soup was hot.", "soup")  # Any model that works can answer it.

# A larger batch is no faster on a CPU, and a new request has to wait for its end.
BATCH_CHARACTERS = 8000
# A request up to this size needs only a place, so that large ones cannot shut it out.
SMALL_REQUEST = 4000
_ITEM_COST = 16  # In characters. Even an empty text takes some time.
# The wait for more requests takes at most this share of the last batch's time, and this long.
_GATHER_SHARE, _GATHER_SECONDS = 0.25, 0.05
_CACHED_LISTS = 8  # A client usually sends the same categories with each request.


@dataclass(eq=False)
class Job:
    """A request in the queue. Its first `taken` items have been put into batches."""

    items: Sequence[Item]
    characters: int
    due: int  # Of its next item.
    taken: int = 0
    results: list[Result] = field(default_factory=list)
    failed: bool = False
    done: asyncio.Event = field(default_factory=asyncio.Event)


Batch = dict[Job, list[Item]]


class Batcher:
    """Has the queue's batches computed by `answer`, and hands each request its own results.

    Only `answer` runs on the model's threads. All else happens on the event loop, and so needs no
    lock. `failed` says whether the model failed on the last items that it was given.
    """

    def __init__(
        self, answer: Callable[[Sequence[Item]], list[Result]], limits: Limits, metrics: Metrics
    ) -> None:
        self.queue, self.failed = FairQueue(limits), False
        self._answer, self._metrics = answer, metrics
        self._arrived = asyncio.Event()
        self._last_handed_out: asyncio.Event | None = None
        metrics.queued_requests.set_function(lambda: len(self.queue))

    @asynccontextmanager
    async def running(self, worker: Executor, at_once: int) -> AsyncIterator[None]:
        """Have the `worker` compute so many batches `at_once`, while the block runs."""
        tasks = [asyncio.create_task(self._run(worker)) for _ in range(at_once)]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()

    async def results(self, items: Sequence[Item]) -> list[Result]:
        """Return a result for each item. If the call is cancelled, its items leave the queue."""
        if not items:
            return []
        job = self.queue.add(items)
        self._arrived.set()
        try:
            await job.done.wait()
        finally:
            self.queue.discard(job)
        if job.failed:
            raise failed()
        return job.results

    async def _run(self, worker: Executor) -> None:
        while True:
            self._arrived.clear()
            if not (batch := self.queue.next_batch()):
                await self._arrived.wait()
                continue
            began, earlier = time.perf_counter(), self._last_handed_out
            self._last_handed_out = handed_out = asyncio.Event()
            outcomes = await asyncio.wrap_future(worker.submit(self._compute, batch))
            if earlier:  # A request may have items in both batches, which must stay in order.
                await earlier.wait()
            clients = len(self.queue)
            self._hand_out(batch, outcomes)
            handed_out.set()
            took = time.perf_counter() - began
            await self._gather(clients, min(_GATHER_SHARE * took, _GATHER_SECONDS))

    def _hand_out(self, batch: Batch, outcomes: Sequence[list[Result] | None]) -> None:
        self.failed = not any(outcomes)
        for job, results in zip(batch, outcomes, strict=True):
            job.failed |= results is None
            job.results += results or []
            if job.failed or len(job.results) == len(job.items):
                self.queue.discard(job)
                job.done.set()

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

    def _compute(self, batch: Batch) -> list[list[Result] | None]:
        """Return each job's results, or None if it failed. After a fault, each is tried alone."""
        items, began = [*chain.from_iterable(batch.values())], time.perf_counter()
        try:
            results = iter(self._answer(items))
        except BaseException as error:  # A panic in a library written in Rust is no Exception.
            if len(batch) == 1:
                log_fault(error)
                return [None]
        else:
            self._metrics.batch_items.observe(len(items))
            self._metrics.batch_seconds.observe(time.perf_counter() - began)
            return [[*islice(results, len(part))] for part in batch.values()]
        return [self._compute({job: part})[0] for job, part in batch.items()]


class FairQueue:
    """The requests that wait for the model, and the choice of each batch from them.

    Two rules take turns. One batch takes the items of the oldest requests, so that a long request
    is finished however many short ones keep coming. In the next, all requests share the model
    equally, so that a short request need not wait for a long one.

    Equal shares are counted in characters (self-clocked fair queuing). A clock says how many each
    request has been served. An item is due when the clock has advanced by its own length and that
    of the items before it in its request, and the batch takes the items that are due first.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._jobs: dict[Job, None] = {}  # In the order of their arrival.
        self._characters = self._clock = 0
        self._shares_next = False

    def __len__(self) -> int:
        return len(self._jobs)

    def check_room(self, size: int = 0) -> None:
        """Refuse a request of `size` characters, if the queue cannot take it."""
        if len(self) >= self._limits.queued_requests:
            raise busy("The queue is full.")
        if size > SMALL_REQUEST and self._characters + size > self._limits.queued_characters:
            raise busy("The queue has no room for a request of this size.")

    def add(self, items: Sequence[Item]) -> Job:
        """Queue a request of at least one item. It keeps its place until it is discarded."""
        self.check_room(size := sum(map(_characters, items)))
        job = Job(items, size, due=self._clock + _cost(items[0]))
        self._jobs[job] = None
        self._characters += size
        return job

    def discard(self, job: Job) -> None:
        if job in self._jobs:
            del self._jobs[job]
            self._characters -= job.characters

    def fills_a_batch(self) -> bool:
        """Return whether the queued requests, counted whole, are enough for a batch."""
        return self._characters >= BATCH_CHARACTERS

    def next_batch(self) -> Batch:
        """Take the next items out of their jobs. A text longer than a batch is one by itself."""
        shares = self._shares_next
        waiting = [
            (job.due if shares else 0, arrival, job)
            for arrival, job in enumerate(self._jobs)
            if job.taken < len(job.items)
        ]
        heapq.heapify(waiting)
        batch: Batch = {}
        room = BATCH_CHARACTERS
        while waiting:
            due, arrival, job = heapq.heappop(waiting)
            room -= _cost(item := job.items[job.taken])
            if batch and room < 0:
                break
            batch.setdefault(job, []).append(item)
            self._clock, job.taken = max(self._clock, due), job.taken + 1
            if job.taken < len(job.items):
                job.due += _cost(job.items[job.taken])
                heapq.heappush(waiting, (job.due if shares else 0, arrival, job))
        if batch:
            self._shares_next = not shares
        return batch


class ServedModel:
    """Answers a batch of items of any route. The other arguments are those of `AspectFinder`."""

    def __init__(
        self,
        predictor: Predictor,
        threshold: float | None = None,
        categories: Categories | None = None,
    ) -> None:
        model, self._predictor = predictor.model, predictor
        self._finder = AspectFinder(model, threshold, categories) if model.extraction else None
        self.extraction = model.extraction
        # With two, the encoder has work while the other batch is decoded and its clients answered.
        self.batches_at_once = min(usable_cores(), 2) if model.runtime.is_thread_safe else 1
        if self._finder:
            self._with_categories = lru_cache(_CACHED_LISTS)(self._finder.with_categories)
        # A request of several batches has its list read once, however many others come between.
        self._of_requests = WeakKeyDictionary[RequestedList, AspectFinder]()

    def answer(self, items: Sequence[Item]) -> list[Result]:
        """Return a result for each item, in order."""
        rows = iter(self._answer_rows([row for row in items if not isinstance(row, NamedAspects)]))
        return [
            judge_mentions(self._predictor, item) if isinstance(item, NamedAspects) else next(rows)
            for item in items
        ]

    def _answer_rows(self, items: Sequence[Item]) -> list[Result]:
        """Answer items of /predict and /extract. Reviews with the same list are read together."""
        finders = [self._finder_of(item) if isinstance(item, Review) else None for item in items]
        by_finder: dict[AspectFinder | None, list[Item]] = {}
        for finder, item in zip(finders, items, strict=True):
            by_finder.setdefault(finder, []).append(item)
        results: dict[AspectFinder | None, Iterator[Result]] = {
            finder: finder.extract(rows) if finder else self._predictor.predict(rows)
            for finder, rows in by_finder.items()
        }
        return [next(results[finder]) for finder in finders]

    def _finder_of(self, review: Review) -> AspectFinder | None:
        if not (listed := review.listed):
            return self._finder
        if listed not in self._of_requests:
            self._of_requests[listed] = self._with_categories(listed.categories)
        return self._of_requests[listed]


def result_characters(result: Result) -> int:
    """Return how much text a result's JSON would hold, without building it."""
    if isinstance(result, JudgedMentions):
        return sum(len(name) for name, _ in result.judged)
    if isinstance(result, Prediction):
        return len(result.text) + len(result.aspect)
    spans = chain(
        *((term.span, term.sentence, *term.opinions) for term in result.aspects),
        *((opinion.aspect, opinion.words, opinion.sentence) for opinion in result.opinions),
    )
    names = sum(len(opinion.category or "") for opinion in result.opinions)
    return len(result.review.text) + names + sum(end - start for start, end in filter(None, spans))


def _characters(item: Item) -> int:
    """Return the item's length, which stands for the time that the model needs for it.

    The first review of a request also pays for the request's categories, and a text with named
    aspects pays once for each spelling.
    """
    if isinstance(item, NamedAspects):
        return len(item.text) * sum(map(len, item.spellings))
    listed = item.listed if isinstance(item, Review) and item.line == 1 else None
    return len(item.text) + len(item.aspect) + (listed.characters if listed else 0)


def _cost(item: Item) -> int:
    return _characters(item) + _ITEM_COST
