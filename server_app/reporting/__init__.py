"""What a run reports: its metrics, its warnings, and what its server could see."""
