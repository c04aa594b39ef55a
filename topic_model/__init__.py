"""Trains a VAE on unlabelled text, and stores its topics. Only `vae` and `training` need torch."""
