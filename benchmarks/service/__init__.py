"""The rate of `absa-fl serve`, and how it bears overload."""
