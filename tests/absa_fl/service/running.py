"""Real services on loopback, on a thread of the test's own process."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from absa_fl.core.address import Address, open_port
from absa_fl.service.access import Access
from absa_fl.service.app import create_app
from absa_fl.service.batcher import ServedModel
from absa_fl.service.limits import Limits
from absa_fl.service.server import HttpServer
from tests.absa_fl.service.clients import PATIENCE, POISON


class WatchedModel(ServedModel):
    """A real model that records its batches, waits while `free` is clear, and fails on POISON."""

    def __init__(self, predictor, categories):
        super().__init__(predictor, categories=categories)
        self.batches, self.free, self.broken = [], threading.Event(), False
        self.free.set()

    def answer(self, items):
        texts = [item.text for item in items]
        self.batches.append(texts)
        assert self.free.wait(PATIENCE)
        if self.broken or POISON in texts:
            raise ValueError(f"Cannot read {texts}")
        return super().answer(items)


@contextmanager
def running(predictor, access=None, categories=None, at_once=1, **changes):
    """Yield a client of a new service. Its `model` is the service's."""
    model, access = WatchedModel(predictor, categories), access or Access(only_local=True)
    with (
        open_port(Address("127.0.0.1", 0), "", "") as port,
        ThreadPoolExecutor(at_once) as worker,
        httpx.Client(timeout=PATIENCE, trust_env=False) as client,
    ):
        client.base_url = f"http://127.0.0.1:{port.getsockname()[1]}"
        # With a small buffer, a response of a megabyte stays unsent until its client reads.
        port.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**16)
        limits, client.model = Limits(**changes), model
        server = HttpServer(create_app(model, worker, access, limits, at_once), port, limits)
        server.start()
        try:
            yield client
        finally:
            model.free.set()
            server.stop()
            server.join(PATIENCE)
            assert not server.is_alive()
