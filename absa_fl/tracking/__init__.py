"""Following a run from outside: a program's `on_event`, TensorBoard and MLflow."""
