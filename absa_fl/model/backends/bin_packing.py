"""Packs several short examples into each row of a rectangular block."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Ints


class Packing(NamedTuple):
    """Where the examples lie in a block of the shape [rows, width]."""

    firsts: Ints  # [B] each example's first place in the flattened block
    rows: int


def pack_examples(lengths: Ints, width: int) -> Packing:
    """Put each example, from the longest down, into the first row that has room for it.

    The lengths [2, 4, 1] and the width 4 give `firsts` [4, 0, 6], in two rows.
    """
    order = np.argsort(-lengths, kind="stable")
    firsts, used = [], [0] * len(lengths)
    row = previous = 0
    for length in lengths[order].tolist():
        if length != previous:  # Otherwise the earlier rows are known to be too full.
            row, previous = 0, length
        while used[row] + length > width:
            row += 1
        firsts.append(row * width + used[row])
        used[row] += length
    return Packing(np.array(firsts)[np.argsort(order)], len(used) - used.count(0))


def attention_mask(owners: Tensor) -> Tensor:
    """Keep the examples of a row apart: [rows, width] -> [rows, 1, width, width], 0 or -inf.

    `owners` holds the example at each place. Empty places count as one more example, so that no
    softmax is over nothing.
    """
    return torch.where(owners[:, None, :, None] == owners[:, None, None, :], 0.0, -torch.inf)
