"""Flower's simulation runtime: the ServerApp in a thread, and the nodes in Ray's processes."""

import logging
import os
import sys

from absa_fl.config.resolve import to_run_config
from absa_fl.config.settings import Settings
from absa_fl.core import events, interrupt
from absa_fl.core.environment import prepare_for_ray
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.federation.flower_private import run_simulation
from client_app.app import app as client_app
from server_app.app import app as server_app

_OBJECT_STORE_BYTES = 256 * 2**20  # Messages are small. Ray would reserve a third of the memory.


def run_on_ray(settings: Settings) -> None:
    environment = dict(os.environ)  # A Python program goes on afterwards, and needs its own home.
    try:
        _run(settings)
    finally:
        os.environ.clear()
        os.environ.update(environment)


def _run(settings: Settings) -> None:
    prepare_for_ray()
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    import ray

    events.info("Starting Ray")
    # The ServerApp's thread cannot be interrupted, so it has to find the request and end itself.
    with interrupt.deferred():
        try:
            # Flower would start Ray too, but it would join a cluster that RAY_ADDRESS names.
            ray.init(
                address="local",
                num_cpus=min(settings.federation.nodes, 2),  # Nodes do little, so they take turns.
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.ERROR,
            )
        except Exception as error:
            raise AbsaError(
                f"Ray did not start ({first_line(error)}). --engine embedded needs no Ray."
            ) from error
        interrupt.listen()  # Ray has just taken SIGTERM.
        try:
            run_simulation(
                server_app, client_app, settings.federation.nodes, to_run_config(settings)
            )
        except RuntimeError:
            interrupt.request()  # If it was the runtime that broke, the thread is still waiting.
            raise
        finally:
            ray.shutdown()
