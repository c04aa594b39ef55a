"""How often a topic's words meet in one sentence."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix


def npmi(counts: csr_matrix, top_rows: NDArray[np.intp]) -> list[float]:
    """Return, for each topic, the mean over its word pairs of log(p_ij / (p_i p_j)) / -log(p_ij).

    Probabilities are shares of the sentences in `counts` [sentences, words], without smoothing: a
    pair that never meets scores -1, and one that is in every sentence 1.
    """
    present = (counts > 0).astype(np.float64).tocsc()
    first, second = np.triu_indices(top_rows.shape[1], k=1)
    means = []
    for rows in top_rows:
        joint = (present[:, rows].T @ present[:, rows]).toarray() / counts.shape[0]
        both, alone = joint[first, second], joint.diagonal()
        with np.errstate(divide="ignore", invalid="ignore"):
            pairs = np.log(both / (alone[first] * alone[second])) / -np.log(both)
        means.append(float(np.select([both == 0, both == 1], [-1.0, 1.0], pairs).mean()))
    return means
