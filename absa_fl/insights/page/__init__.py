"""The page of `insights`: one HTML file that loads nothing."""
