"""The encoder, the topic memory and the folder that stores them. Nothing here imports Flower."""
