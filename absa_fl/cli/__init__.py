"""The command line. Commands import torch and Flower only when they run."""
