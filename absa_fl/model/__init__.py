"""The encoder, the topic memory and their training step. Nothing here imports Flower."""
