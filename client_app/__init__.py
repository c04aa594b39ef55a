"""The ClientApp: one shard, its encoding and its loss. It needs no torch and no model hub."""

import absa_fl  # noqa: F401  Switches Flower's telemetry off before Flower is imported.
