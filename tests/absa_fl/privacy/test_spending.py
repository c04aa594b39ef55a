"""The ledger, and the rules by which texts spend from it."""

import random

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.privacy.accountant import NoisySteps, epsilon_of
from absa_fl.privacy.ledger import Ledger
from absa_fl.privacy.options import PrivacyLimit
from absa_fl.privacy.spending import Person, Plan


def texts(numbers):
    return [Person(f"t{number}", frozenset([f"t{number}"])) for number in numbers]


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "new" / "ledger.json")


def plan(ledger, persons, epsilon=3, runs=1, rate=0.25, steps=3, unit="text"):
    limit = PrivacyLimit(epsilon=epsilon, delta=1e-5, unit=unit)
    return Plan.make(ledger.read(), persons, limit, runs, rate, steps)


def step(ledger, planned, persons):
    with ledger.changing(planned.remembered) as entries:
        return planned.spend(entries, persons)


def left(ledger, planned, persons):
    return planned.steps_left(planned.standing(ledger.read(), persons))


def test_the_first_step_fixes_the_noise_and_a_higher_limit_gives_the_difference(ledger):
    held = texts(range(20))
    step(ledger, first := plan(ledger, held), held)
    assert ledger.files[0].stat().st_mode & 0o777 == 0o600
    second = plan(ledger, held, rate=0.9, steps=1000)
    assert (left(ledger, second, held), second.stage.sampling_rate) == (2, 0.25)
    step(ledger, first, held)  # As another process would.
    step(ledger, second, held)
    with pytest.raises(AbsaError, match="has spent its epsilon of 3"):
        step(ledger, second, held)
    assert 2.95 < second.standing(ledger.read(), held).spent(1e-5) <= 3
    assert left(ledger, plan(ledger, held, epsilon=2), held) == 0
    step(ledger, raised := plan(ledger, held, epsilon=4, steps=1), held)
    assert 3.9 < raised.standing(ledger.read(), held).spent(1e-5) <= 4


def test_a_limit_lasts_for_its_runs_and_no_run_takes_more_than_its_part(ledger):
    held = texts(range(20))
    for _ in range(2):
        planned = plan(ledger, held, runs=2)
        for _ in range(3):
            step(ledger, planned, held)
        assert left(ledger, planned, held) == 0
    assert 2.95 < planned.standing(ledger.read(), held).spent(1e-5) <= 3
    assert left(ledger, plan(ledger, held, runs=2), held) == 0


def test_one_spent_text_sits_out_and_changes_nothing_that_the_server_sees(ledger):
    step(ledger, plan(ledger, texts([0])), texts([0]))
    without, with_it = texts(range(1, 20)), texts(range(20))
    plans = plan(ledger, without), plan(ledger, with_it)
    assert len({one.stage.noise_multiplier for one in plans}) == 1
    assert left(ledger, plans[0], without) == left(ledger, plans[1], with_it) == 3
    assert step(ledger, plans[1], with_it) == [False] + [True] * 19


def test_a_persons_new_texts_count_against_that_person(ledger):
    january, february = ([Person("ann", frozenset([text]))] for text in ("one", "two"))
    step(ledger, plan(ledger, january, unit="person"), january)
    assert left(ledger, plan(ledger, february, unit="person"), february) == 2


@pytest.mark.parametrize("seed", range(3))
def test_no_order_of_overlapping_runs_lets_a_text_pass_its_limit(seed, ledger):
    chance, taken, running = random.Random(seed), {}, []
    for _ in range(60):
        if not running or chance.random() < 0.3:
            held = texts(range(first := chance.randrange(60), first + 25))
            running.append((plan(ledger, held, runs=2), held))
        planned, held = chance.choice(running)
        if left(ledger, planned, held):
            one = NoisySteps(planned.stage.sampling_rate, planned.stage.noise_multiplier, 1)
            for person, took_part in zip(held, step(ledger, planned, held), strict=True):
                taken.setdefault(person, []).extend([one] * took_part)
    assert 2.9 < max(epsilon_of(tuple(steps), 1e-5) for steps in taken.values()) <= 3


def test_a_lost_ledger_is_written_again_and_a_damaged_one_stops_the_steps(ledger):
    held, (file,) = texts(range(20)), ledger.files
    step(ledger, plan(ledger, held), held)
    planned = plan(ledger, held)
    file.unlink()
    step(ledger, planned, held)
    assert left(ledger, plan(ledger, held), held) == 1
    file.write_text("{")
    with pytest.raises(AbsaError, match="is damaged"):
        step(ledger, planned, held)
