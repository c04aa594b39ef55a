"""The ClientApp: one shard, its encoding and its loss. Only secure mode needs torch."""

import absa_fl  # noqa: F401  Switches Flower's telemetry off before Flower is imported.
