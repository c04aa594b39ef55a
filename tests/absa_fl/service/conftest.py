"""Real services on loopback, on a thread of the test's own process."""

import threading
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address

import httpx
import pytest

from absa_fl.prediction.predictor import Predictor
from absa_fl.service.access import TOKEN_VARIABLE, Access
from absa_fl.service.limits import Limits
from absa_fl.service.port import open_port, url_of
from absa_fl.service.served_model import ServedModel
from absa_fl.service.server import serving
from tests.absa_fl.service.clients import PATIENCE, POISON


class WatchedModel(ServedModel):
    """A real model that records its batches, waits while `free` is clear, and fails on POISON."""

    def __init__(self, predictor):
        super().__init__(predictor)
        self.batches, self.free, self.broken = [], threading.Event(), False
        self.free.set()

    def answer(self, items):
        self.batches.append(texts := [getattr(one, "row", one).text for one in items])
        assert self.free.wait(PATIENCE)
        if self.broken or POISON in texts:
            raise ValueError(f"Cannot read {texts}")
        return super().answer(items)


@pytest.fixture(scope="session")
def finder(lexicon_run):
    return Predictor.load(lexicon_run, "cpu", "fp32", None)


@pytest.fixture(scope="session")
def judge(reference):
    """A model that cannot find aspects."""
    return Predictor.load(reference, "cpu", "fp32", None)


@contextmanager
def running(predictor, access=None, **limits):
    """Yield a client of a new service. Its `model` is the service's."""
    model, access = WatchedModel(predictor), access or Access(only_local=True)
    with (
        open_port(ip_address("127.0.0.1"), 0) as port,
        serving(model, port, access, Limits(**limits)),
        httpx.Client(base_url=url_of(port), timeout=PATIENCE, trust_env=False) as client,
    ):
        client.model = model
        try:
            yield client
        finally:
            model.free.set()


@pytest.fixture(scope="module")
def service(finder):
    with running(finder) as client:
        yield client


@pytest.fixture
def serve(finder):
    """Starts a service with other limits, another `access` or another `model`."""
    with ExitStack() as stack:
        yield lambda model=finder, **given: stack.enter_context(running(model, **given))


@pytest.fixture(autouse=True)
def no_token_of_the_user(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
