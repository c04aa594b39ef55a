"""Runs the service under uvicorn, until Ctrl-C or SIGTERM."""

import gc
import socket
import sys
import threading
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI

from absa_fl.errors import AbsaError
from absa_fl.runtime import events, interrupt
from absa_fl.service.access import Access
from absa_fl.service.app import create_app
from absa_fl.service.connections import BoundedConnection
from absa_fl.service.limits import Limits
from absa_fl.service.main_thread import MainThreadExecutor
from absa_fl.service.port import url_of
from absa_fl.service.served_model import PROBE, ServedModel

# The model's thread needs the interpreter's lock back after each of a batch's hundreds of
# operations. By default, an event loop that is busy refusing requests keeps it for 5 ms each time.
_SWITCH_SECONDS = 0.0002


def serve_until_stopped(
    model: ServedModel, listening: socket.socket, access: Access, limits: Limits
) -> None:
    """Serve until the first signal, and finish the requests in flight. A second one ends all."""
    model.answer([PROBE])  # A model that cannot run ends the command, and fails no request.
    gc.freeze()  # Otherwise each full collection holds up all requests to visit torch's objects.
    sys.setswitchinterval(_SWITCH_SECONDS)
    worker = MainThreadExecutor()
    server = HttpServer(create_app(model, worker, access, limits), listening, limits)
    with interrupt.deferred():
        server.start()
        routes = "POST /predict and /extract" if model.extraction else "POST /predict"
        events.info(f"Serving {routes}, and a page, at {url_of(listening)}")
        worker.work_while(lambda: server.is_alive() and not interrupt.requested())
        if not interrupt.requested():
            raise AbsaError("The HTTP server has stopped by itself. Start it again.")
        server.stop()
        events.log("Stopping, once the requests in flight are answered.")
        worker.work_while(server.is_alive)
    events.log("Stopped.")


class HttpServer(threading.Thread):
    """uvicorn on a thread of its own."""

    def __init__(self, app: FastAPI, listening: socket.socket, limits: Limits) -> None:
        super().__init__(name="http", daemon=True)
        connection: Any = partial(BoundedConnection, limits)
        config = uvicorn.Config(
            app,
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
        self._server, self._listening = uvicorn.Server(config), listening

    def run(self) -> None:
        self._server.run([self._listening])

    def stop(self) -> None:
        """Close the port. The thread ends when the requests in flight are answered."""
        self._server.should_exit = True
