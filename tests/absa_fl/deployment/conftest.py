"""A federation of two nodes, and real SuperLinks for it on which no ServerApp runs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from absa_fl.deployment import wire
from tests.absa_fl.deployment.clients import listening
from tests.support.machines import new_federation


@pytest.fixture
def federation(tmp_path):
    return new_federation(tmp_path / "federation", ["north", "south"])


@pytest.fixture(scope="module")
def stop_later():
    """uvicorn needs 0.2 s to stop, for which the next test need not wait."""
    with ThreadPoolExecutor(4) as pool:
        stopping = []
        yield lambda stack: stopping.append(pool.submit(stack.close))
        for future in stopping:
            future.result()


@pytest.fixture
def serve(federation, monkeypatch, stop_later):
    """Starts the federation's server, and returns its SuperLink."""
    monkeypatch.setattr(wire, "HOLD_SECONDS", 0.05)
    stack = ExitStack()
    yield lambda bundle=None: stack.enter_context(listening(federation, bundle))
    stop_later(stack)
