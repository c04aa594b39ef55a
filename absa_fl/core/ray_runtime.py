"""Starts a Ray on this machine, or joins a cluster, for the length of a block.

Both functions yield the module `ray`, which is optional and so is imported only when they run.
"""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from ipaddress import ip_address
from typing import Any

from absa_fl.core import interrupt
from absa_fl.core.address import Address
from absa_fl.core.environment import ray_environment
from absa_fl.core.errors import AbsaError, first_line


@contextmanager
def local_ray(cores: int, store_bytes: int, advice: str, show_logs: bool) -> Iterator[Any]:
    """Start a Ray that listens on loopback, and answers only to a new random token.

    Args:
        cores: How many cores its workers may use.
        store_bytes: The size of its object store. Ray would reserve a third of the memory.
        advice: What the error says if Ray does not start.
        show_logs: Whether this process prints what the workers print.
    """
    with ExitStack() as afterwards, ray_environment():
        import ray

        if ray.is_initialized():
            raise AbsaError(f"This program already uses a Ray. Call ray.shutdown(). {advice}")
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        # Without a token, any user of this machine could run code on it, and read the reviews.
        os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        _reread_authentication()
        afterwards.callback(_reread_authentication)  # The program has its own environment by then.
        with _running(
            advice,
            address="local",  # This keeps it from joining a cluster that RAY_ADDRESS names.
            num_cpus=cores,
            include_dashboard=False,
            object_store_memory=store_bytes,
            log_to_driver=show_logs,
        ):
            yield ray


@contextmanager
def cluster_ray(address: Address, own_ip: str, advice: str) -> Iterator[Any]:
    """Join the cluster at `address`, which knows this machine as `own_ip`."""
    with ray_environment():
        options = {}
        if not ip_address(own_ip).is_loopback:  # The workers must be able to reach this process.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
            options["_node_ip_address"] = own_ip
        with _running(advice, address=str(address), log_to_driver=False, **options) as ray:
            yield ray


@contextmanager
def _running(advice: str, **options: Any) -> Iterator[Any]:
    import ray

    try:
        ray.init(**options, logging_level=logging.ERROR)
    except Exception as error:
        raise AbsaError(f"Ray did not start ({first_line(error)}). {advice}") from error
    interrupt.listen()  # Ray has just taken SIGTERM.
    try:
        yield ray
    finally:
        ray.shutdown()


def _reread_authentication() -> None:
    """Have Ray take its mode and token from the environment, which it otherwise reads only once."""
    compiled = import_module("ray._raylet")  # Its stubs lack both names.
    compiled.AuthenticationTokenLoader.instance().reset_cache()
    compiled.Config.initialize("")
