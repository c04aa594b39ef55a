"""`absa-fl serve`, which answers `predict` and `extract` over HTTP."""
