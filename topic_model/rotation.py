"""Turns the VAE's latent axes into readable topics.

The prior is a unit Gaussian, so `W_phi R` is the same model as `W_phi` for every rotation `R`.
Training therefore ends on arbitrary axes, each a blend of many subjects. Varimax picks the rotation
in which each axis has a few large weights.
"""

import numpy as np
from numpy.typing import NDArray

_MAX_ROUNDS = 500


def align_topics(w_phi: NDArray[np.float32], word_counts: NDArray[np.int64]) -> NDArray[np.float32]:
    frequency = word_counts / word_counts.sum()
    centred = w_phi - frequency @ w_phi  # Softmax ignores a shift of a whole column.
    # Rare words' rows are noisy, so they have less say in the rotation.
    loadings = centred * frequency[:, None] ** 0.25
    rotation = _varimax(loadings)
    # Each axis points to where its large weights are.
    rotation *= np.where(((loadings @ rotation) ** 3).sum(axis=0) < 0, -1, 1)
    aligned: NDArray[np.float32] = (centred @ rotation).astype(np.float32)
    return aligned


def _varimax(loadings: NDArray[np.float64]) -> NDArray[np.float64]:
    rotation, reached = np.eye(loadings.shape[1]), 0.0
    for _ in range(_MAX_ROUNDS):
        rotated = loadings @ rotation
        squares = rotated * rotated
        left, singular, right = np.linalg.svd(loadings.T @ (rotated * (squares - squares.mean(0))))
        rotation = left @ right
        if singular.sum() <= reached * (1 + 1e-7):
            break
        reached = singular.sum()
    return rotation
