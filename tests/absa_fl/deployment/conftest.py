"""A federation of two nodes, and real SuperLinks for it on which no ServerApp runs."""

from contextlib import ExitStack

import pytest

from absa_fl.deployment import wire
from tests.absa_fl.deployment.clients import listening
from tests.support.machines import new_federation


@pytest.fixture
def federation(tmp_path):
    return new_federation(tmp_path / "federation", ["north", "south"])


@pytest.fixture
def serve(federation, monkeypatch, stop_later):
    """Starts the federation's server, and returns its SuperLink."""
    monkeypatch.setattr(wire, "HOLD_SECONDS", 0.05)
    stack = ExitStack()
    yield lambda bundle=None: stack.enter_context(listening(federation, bundle))
    stop_later(stack)
