"""The process that the code runs in: its environment, signals, allocator and events."""
