"""The requests that wait for the model, and the choice of each batch from them.

Two rules take turns. One batch takes the items of the oldest requests, so that a long request is
finished however many short ones keep coming. In the next, all requests share the model equally, so
that a short request need not wait for a long one.

Equal shares are counted in characters (self-clocked fair queuing). A clock says how many each
request has been served. An item is due when the clock has advanced by its own length and that of
the items before it in its request, and the batch takes the items that are due first.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

from absa_fl.service.limits import Limits
from absa_fl.service.refusal import busy
from absa_fl.service.served_model import Item, Result, characters

# A larger batch is no faster on a CPU, and a new request has to wait for its end.
BATCH_CHARACTERS = 8000
# A request up to this size needs only a place, so that large ones cannot shut it out.
SMALL_REQUEST = 4000
_ITEM_COST = 16  # In characters. Even an empty text takes some time.


@dataclass(eq=False)
class Job:
    """A request in the queue. Its first `taken` items have been put into batches."""

    items: Sequence[Item]
    characters: int
    due: int  # Of its next item.
    taken: int = 0
    results: list[Result] = field(default_factory=list)


Batch = dict[Job, list[Item]]


class FairQueue:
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
        """Queue a request of at least one item. It keeps its place until it is removed."""
        self.check_room(size := sum(map(characters, items)))
        job = Job(items, size, due=self._clock + _cost(items[0]))
        self._jobs[job] = None
        self._characters += size
        return job

    def remove(self, job: Job) -> None:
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


def _cost(item: Item) -> int:
    return characters(item) + _ITEM_COST
