"""A node's masked vector as it travels.

Flower's vector is a weight, the job's values and the check values, each masked modulo 2^32. If the
values of a round's update are so small that their sum fits `sum_bits`, only that many of their
lowest bits travel, as `narrow`. Those bits are masked as well as all 32 were, and they give the sum
modulo 2^sum_bits. The other values travel whole, as `masked`.
"""

import numpy as np

from absa_fl.arrays import Ints
from absa_fl.privacy import packing
from absa_fl.privacy.secagg_masks import CHECK_VALUES
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays

_AFTER_THE_UPDATE = 1 + CHECK_VALUES  # A round's last value is its loss.


def masked_arrays(vector: Ints, sum_bits: int | None) -> Arrays:
    if not sum_bits:
        return {"masked": vector.astype(np.uint32)}
    weight, update, rest = np.split(vector, [1, -_AFTER_THE_UPDATE])
    whole = np.concatenate([weight, rest]).astype(np.uint32)
    return {"masked": whole, "narrow": packing.pack(update, sum_bits)}


def masked_vector(arrays: Arrays, size: int, sum_bits: int | None) -> Ints:
    """Return Flower's vector for a job of `size` values. The bits that did not travel are 0."""
    count = size - 1 if sum_bits else 0
    shape = (1 + size - count + CHECK_VALUES,)
    whole = records.checked(arrays, "masked", np.uint32, shape).astype(np.int64)
    if not sum_bits:
        return whole
    narrow = records.checked(arrays, "narrow", np.uint8, (packing.packed_size(count, sum_bits),))
    return np.concatenate([whole[:1], packing.unpack(narrow, count, sum_bits), whole[1:]])


def without_unsent_bits(levels: Ints, sum_bits: int | None) -> Ints:
    """Return an unmasked sum of the job's values and the check values, as it truly is."""
    if not sum_bits:
        return levels
    update, rest = np.split(levels, [-_AFTER_THE_UPDATE])
    return np.concatenate([packing.centred(update, sum_bits), rest])
