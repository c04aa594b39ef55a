"""The ServerApp and its strategy. It hosts the model and never opens a node's file."""

import absa_fl  # noqa: F401  Switches Flower's telemetry off before Flower is imported.
