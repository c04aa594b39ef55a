"""The two installed apps, for `flwr run`. Flower loads this module just before it starts Ray."""

from absa_fl.core.environment import prepare_for_ray
from client_app.app import app as client
from server_app.app import app as server

__all__ = ["client", "server"]

prepare_for_ray()
