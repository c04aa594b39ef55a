"""What the model predicts, and how that is trained and scored. Nothing here needs torch."""
