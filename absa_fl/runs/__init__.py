"""What a run reads and leaves behind: its data sets, topics, folder, events and metrics."""
