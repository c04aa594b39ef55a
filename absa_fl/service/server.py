"""Runs the service under uvicorn, until Ctrl-C or SIGTERM."""

import gc
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn

from absa_fl.errors import AbsaError
from absa_fl.runtime import events, interrupt
from absa_fl.service.access import Access
from absa_fl.service.app import create_app
from absa_fl.service.connections import BoundedConnection
from absa_fl.service.limits import Limits
from absa_fl.service.port import url_of
from absa_fl.service.served_model import PROBE, ServedModel

_POLL_SECONDS = 0.1


def serve_until_stopped(
    model: ServedModel, listening: socket.socket, access: Access, limits: Limits
) -> None:
    """Serve until the first signal, and finish the requests in flight. A second one ends all."""
    model.answer([PROBE])  # A model that cannot run ends the command, and fails no request.
    gc.freeze()  # Otherwise each full collection holds up all requests to visit torch's objects.
    with interrupt.deferred(), serving(model, listening, access, limits) as thread:
        routes = "POST /predict and /extract" if model.extraction else "POST /predict"
        events.info(f"Serving {routes}, and a page, at {url_of(listening)}")
        while not interrupt.requested():
            thread.join(_POLL_SECONDS)
            if not thread.is_alive():
                raise AbsaError("The HTTP server has stopped by itself. Start it again.")
        events.log("Stopping, once the requests in flight are answered.")
    events.log("Stopped.")


@contextmanager
def serving(
    model: ServedModel, listening: socket.socket, access: Access, limits: Limits
) -> Iterator[threading.Thread]:
    """Serve on a thread while the block runs, and then until every request is answered."""
    connection: Any = partial(BoundedConnection, limits)
    config = uvicorn.Config(
        create_app(model, access, limits),
        http=connection,
        ws="none",
        lifespan="on",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=limits.keep_alive_seconds,
        # A request's address, or an exception's message, could hold a review.
        access_log=False,
        log_config=None,
        log_level="critical",
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listening]], name="http")
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join()
