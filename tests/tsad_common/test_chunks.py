import jax
import numpy as np
import pytest

from tsad_common.chunks import Context, map_chunks, map_rows, sum_rows
from tsad_common.windows import find_runs, pad_axis, rows_from_windows, window_mean

ROWS = 40
VALUES = np.random.default_rng(0).normal(size=ROWS).astype(np.float32)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (7, 1), (7, 3), (512, 1)])
def test_chunk_size_does_not_matter(size, stride):
    def smooth(x, runs):
        return rows_from_windows(pad_axis(window_mean(x, 5), 0, 4), runs, 5)

    runs, x = find_runs(ROWS, np.repeat([0, 1, -1], [18, 12, 10])), VALUES[:, None]
    found = map_chunks(smooth, x, runs, Context(4, 4), size, stride)
    np.testing.assert_allclose(found, smooth(x, runs)[::stride], atol=1e-6)


@pytest.mark.parametrize("size", [1, 7, 64])
def test_rows_are_mapped_and_summed_only_where_wanted(size):
    wanted, values = np.repeat([True, False, True], [10, 21, 9]), jax.numpy.asarray(VALUES)

    @jax.jit
    def both(wanted):
        total = sum_rows(lambda rows, real: values[rows].sum(where=real), wanted, size)
        return map_rows(lambda rows: 2 * values[rows], wanted, size), total

    mapped, total = both(wanted)
    np.testing.assert_array_equal(mapped, 2 * VALUES * wanted)
    assert total == pytest.approx(VALUES[wanted].sum(), abs=1e-5)
