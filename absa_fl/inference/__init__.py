"""Using a trained model: `predict`, `extract`, `evaluate` and `export`, and their results."""
