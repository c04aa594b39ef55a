"""What a server could recover from the messages that it gets. It never sees a file."""
