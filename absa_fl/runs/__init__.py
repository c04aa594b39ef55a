"""What a run reports and leaves behind: its folder, metrics, report, model card and tracking."""
