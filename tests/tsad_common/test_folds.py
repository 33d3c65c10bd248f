import jax
import numpy as np

from tsad_common.folds import cross_fit


def test_a_fold_never_sees_the_rows_it_scores():
    real = np.arange(140) < 120
    whole, seen = cross_fit(
        lambda kept: kept(10), lambda kept: jax.numpy.tile(kept, (140, 1)), real
    )
    np.testing.assert_array_equal(whole, real)
    for row in range(120):
        assert not seen[row, max(row - 9, 0) : row + 10].any() and seen[row].sum() >= 80
