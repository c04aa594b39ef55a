import numpy as np

from absa_fl.model.backends.packed import pack_examples


def test_examples_never_overlap_and_each_takes_the_first_row_with_room():
    source = np.random.default_rng(0)
    for _ in range(100):
        lengths = source.integers(1, 21, source.integers(1, 40))
        packing, used = pack_examples(lengths, 20), np.zeros(len(lengths), dtype=int)
        for example in np.argsort(-lengths, kind="stable"):
            row = np.flatnonzero(used + lengths[example] <= 20)[0]
            assert packing.firsts[example] == 20 * row + used[row]
            used[row] += lengths[example]
        assert packing.rows == np.count_nonzero(used)
