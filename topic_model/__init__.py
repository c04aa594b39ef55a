"""Unlabelled text -> a VAE -> one topic file. Only `vae` and `training` import torch."""
