"""The ways to run the encoder. Each returns the same hidden states; see base.py."""
