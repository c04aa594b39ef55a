import numpy as np
import pytest

from absa_fl.config.resolve import resolve_settings
from server_app.schedule import Schedule
from server_app.split.steps import window_for


def test_each_epoch_is_a_new_shuffle_of_every_example():
    schedule = Schedule.plan(103, resolve_settings({"epochs": 2}).schedule, seed=0)
    first, second = (np.concatenate(schedule.batches(epoch)).tolist() for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(103))
    assert first != second


@pytest.mark.parametrize(
    ("examples", "given", "steps", "epochs"),
    [
        (16_000, {}, 4000, 4),
        (160, {}, 120, 12),
        (160, {"epochs": 1}, 10, 1),
        (160, {"max_steps": 15}, 15, 2),
    ],
)
def test_the_floor_on_steps_yields_to_what_the_user_asks(examples, given, steps, epochs):
    schedule = Schedule.plan(examples, resolve_settings(given).schedule, seed=0)
    assert (schedule.total_steps, schedule.epochs) == (steps, epochs)
    assert sum(len(schedule.batches(epoch)) for epoch in range(epochs)) == steps


def test_the_window_follows_the_round_trip():
    assert [window_for(trip, 0.5, 32) for trip in (0.1, 30, 1e6)] == [40, 120, 1024]
