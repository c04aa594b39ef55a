"""Which of a node's texts may take which private steps, given what each has spent.

    plan = Plan.make(entries, persons, limit, runs=1, sampling_rate=0.25, steps=30)
    with ledger.changing() as entries:
        may_take_part = plan.spend(entries, persons)  # Before each step is computed.

The server sees a node's noise, and learns when its steps run out. So neither may follow from a
single text. They follow from the tenth of the texts that has spent most, and the few texts that
have spent yet more sit out, which nobody sees.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate, compress
from typing import NamedTuple, Self

from pydantic import BaseModel

from absa_fl.core.errors import ReportableError
from absa_fl.privacy.accountant import NoisySteps, epsilon_of, least_noise
from absa_fl.privacy.ledger import Digests, Entries, Stage
from absa_fl.privacy.options import PrivacyLimit

_LEADING_SHARE = 0.1


class Person(NamedTuple):
    """Whom a guarantee is for. A text without a known writer is a person of its own."""

    digest: str
    texts: Digests

    def is_in(self, stage: Stage) -> bool:
        """Return whether the steps of `stage` count against this person."""
        by_text = stage.limit.unit == "text" and not self.texts.isdisjoint(stage.digests)
        return by_text or self.digest in stage.digests


def digests_of(persons: Sequence[Person]) -> frozenset[str]:
    return frozenset(digest for person in persons for digest in (person.digest, *person.texts))


class Standing(NamedTuple):
    """What a node counts as spent: the `stages` of the tenth of its persons that has spent most.

    `covered` says for each person whether they have spent no more than that.
    """

    stages: list[Stage]
    covered: list[bool]

    @classmethod
    def of(cls, entries: Entries, persons: Sequence[Person], delta: float) -> Self:
        stages = [stage for stage in entries.stages if stage.taken]
        # Persons who were in the same stages have the same history, named by those stages' places.
        places_by_person = [
            tuple(place for place, stage in enumerate(stages) if person.is_in(stage))
            for person in persons
        ]
        counts = Counter(places_by_person)
        histories = {places: [stages[place] for place in places] for places in counts}
        ranked = sorted(counts, key=lambda places: (-_spent(histories[places], delta), places))
        reached = [*accumulate(counts[places] for places in ranked)]
        leading = histories[ranked[bisect_left(reached, _LEADING_SHARE * len(persons))]]
        most = _steps(leading)
        covered = {places: _steps(history) <= most for places, history in histories.items()}
        return cls(leading, [covered[places] for places in places_by_person])

    @property
    def steps(self) -> int:
        return sum(stage.taken for stage in self.stages)

    def spent(self, delta: float, *more: NoisySteps) -> float:
        """Return the epsilon of the steps that have been taken, and of any `more`."""
        return _spent(self.stages, delta, *more)

    def affords(self, stage: Stage, most: int) -> int:
        """Return how many more steps like those of `stage` keep its limit, up to the `most`."""

        def exceeds(steps: int) -> bool:
            more = NoisySteps(stage.sampling_rate, stage.noise_multiplier, steps)
            return self.spent(stage.limit.delta, more) > stage.limit.epsilon

        unlike = self.other_unit(stage.limit) or self.rests_on_more_than(stage.limit)
        if most < 1 or not stage.noise_multiplier or unlike:
            return 0
        return bisect_left(range(1, most + 1), True, key=exceeds) if exceeds(most) else most

    def other_unit(self, limit: PrivacyLimit) -> str | None:
        """Return the unit of a stage that says nothing about the unit of this `limit`."""
        units = (stage.limit.unit for stage in self.stages)
        return next((unit for unit in units if unit != limit.unit), None)

    def rests_on_more_than(self, limit: PrivacyLimit) -> bool:
        """Return whether a stage had shared noise, and this `limit` is to rest on nobody."""
        return not limit.shared_noise and any(stage.limit.shared_noise for stage in self.stages)

    def last_under(self, limit: PrivacyLimit, runs: int) -> Stage | None:
        """Return the latest stage, if the owner has changed nothing since."""
        last = max(self.stages, key=lambda stage: str(stage.last_step_at), default=None)
        return last if last and (last.limit, last.runs) == (limit, runs) else None


class Plan(BaseModel):
    """A node's `stage` in this run, and the entries as it last saw them."""

    stage: Stage
    remembered: Entries
    taken_before: int = 0  # Since the node started, under the plans that this one has replaced.

    @classmethod
    def make(
        cls,
        entries: Entries,
        persons: Sequence[Person],
        limit: PrivacyLimit,
        runs: int,
        sampling_rate: float,
        steps: int,
    ) -> Self:
        """Choose the noise with which what is left of `limit` lasts for so many whole `runs`.

        The first step under a limit fixes that, so later a server can only use steps up.
        """
        standing = Standing.of(entries, persons, limit.delta)
        if last := standing.last_under(limit, runs):
            sampling_rate, steps = last.sampling_rate, last.run_steps
            noise: float | None = last.noise_multiplier
        else:
            earlier = _history(standing.stages)
            noise = least_noise(earlier, sampling_rate, runs * steps, limit.epsilon, limit.delta)
        stage = Stage(
            digests=digests_of([*compress(persons, standing.covered)]),
            limit=limit,
            runs=runs,
            run_steps=steps,
            sampling_rate=sampling_rate,
            noise_multiplier=noise or 0,
        )
        return cls(stage=stage, remembered=entries)

    @property
    def taken(self) -> int:
        return self.taken_before + self.stage.taken

    def standing(self, entries: Entries, persons: Sequence[Person]) -> Standing:
        return Standing.of(entries.merged(self.remembered), persons, self.stage.limit.delta)

    def steps_left(self, standing: Standing) -> int:
        """Return the steps that the limit allows, and that fit into one whole run."""
        return standing.affords(self.stage, self.stage.run_steps - self.taken)

    def spend(self, entries: Entries, persons: Sequence[Person]) -> list[bool]:
        """Add a step to `entries`, or refuse it. Return whether each person may take part."""
        stage, standing = self.stage, self.standing(entries, persons)
        if not self.steps_left(standing):
            raise ReportableError(
                f"It has spent its epsilon of {stage.limit.epsilon:g}, or this run's part of it, "
                "and takes no more steps."
            )
        stage.taken, stage.last_step_at = stage.taken + 1, datetime.now(UTC)
        entries.stages = entries.merged(Entries(stages=[stage])).stages
        self.remembered = entries
        return [
            covered and person.digest in stage.digests
            for person, covered in zip(persons, standing.covered, strict=True)
        ]


def _steps(stages: Sequence[Stage]) -> Counter[tuple[str, bool, float, float]]:
    """Count the steps of each unit, kind of noise, sampling rate and noise multiplier."""
    steps: Counter[tuple[str, bool, float, float]] = Counter()
    for stage in stages:
        kind = stage.limit.unit, stage.limit.shared_noise
        steps[*kind, stage.sampling_rate, stage.noise_multiplier] += stage.taken
    return steps


def _history(stages: Sequence[Stage]) -> tuple[NoisySteps, ...]:
    return tuple(
        NoisySteps(stage.sampling_rate, stage.noise_multiplier, stage.taken) for stage in stages
    )


def _spent(stages: Sequence[Stage], delta: float, *more: NoisySteps) -> float:
    return epsilon_of((*_history(stages), *more), delta)
