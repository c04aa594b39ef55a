"""`absa-fl audit`: what a server recovers from a run's messages, and from the finished model."""
