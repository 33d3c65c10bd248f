import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsad_common.chunks import Context, map_chunks, map_rows, sum_rows
from tsad_common.folds import cross_fit
from tsad_common.sampling import epoch_batch, pick, uniform
from tsad_common.scaling import fit_scaling, normalise_locally, standardise
from tsad_common.windows import find_runs, pad_axis, rows_from_windows, window_mean

ROWS = 40
VALUES = np.random.default_rng(0).normal(size=ROWS).astype(np.float32)
segment_ids = st.lists(st.tuples(st.integers(-1, 2), st.integers(1, 20)), min_size=1).map(
    lambda runs: np.resize(np.repeat(*np.array(runs).T), ROWS)
)


def runs_of(ids):
    pieces = np.split(np.arange(len(ids)), np.flatnonzero(np.diff(ids)) + 1)
    return [rows for rows in pieces if ids[rows[0]] >= 0]


@pytest.mark.parametrize("width", [1, 7, 24, 97])
def test_window_mean_keeps_its_digits_after_a_huge_value(width):
    x = np.random.default_rng(0).normal(size=300).astype(np.float32)
    x[0] = 1e30
    expected = np.lib.stride_tricks.sliding_window_view(x.astype(float), width).mean(axis=1)
    np.testing.assert_allclose(window_mean(x, width), expected, rtol=1e-5, atol=1e-6)


@given(segment_ids, st.sampled_from([(4, 0), (3, 2)]))
def test_rows_get_the_mean_of_the_windows_of_their_run(ids, shape):
    width, margin = shape
    expected = np.full(ROWS, -9.0)
    for rows in runs_of(ids):
        starts = rows[: max(len(rows) - width - 2 * margin + 1, 0)]
        for row in rows if len(starts) else []:
            inner = np.clip(row, rows[0] + margin, rows[-1] - margin) - margin
            expected[row] = VALUES[starts[(starts <= inner) & (inner < starts + width)]].mean()
    found = rows_from_windows(VALUES, find_runs(ROWS, ids), width, margin=margin, fill=-9.0)
    np.testing.assert_allclose(found[ids >= 0], expected[ids >= 0], atol=1e-5)


@given(segment_ids)
def test_local_normalisation_stays_inside_runs(ids):
    found = normalise_locally(VALUES[:, None], find_runs(ROWS, ids), 6, 0.1)[:, 0]
    assert np.isfinite(found).all()
    for rows in (rows for rows in runs_of(ids) if len(rows) >= 6):
        for row in rows:
            window = VALUES[np.clip(row - 3, rows[0], rows[-1] - 5) :][:6]
            expected = (VALUES[row] - window.mean()) / np.sqrt(window.var() + 0.1)
            assert found[row] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (7, 1), (7, 3), (512, 1)])
def test_chunk_size_does_not_matter(size, stride):
    def smooth(x, runs):
        return rows_from_windows(pad_axis(window_mean(x, 5), 0, 4), runs, 5)

    runs, x = find_runs(ROWS, np.repeat([0, 1, -1], [18, 12, 10])), VALUES[:, None]
    found = map_chunks(smooth, x, runs, Context(4, 4), size, stride)
    np.testing.assert_allclose(found, smooth(x, runs)[::stride], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-20, 1.0, 1e25])
def test_scaling_is_free_of_units(unit):
    x = np.stack([VALUES * np.float32(unit), np.full(ROWS, 3, np.float32)], axis=1)
    scaling = fit_scaling(x, np.ones(ROWS, bool))
    x[5, 1] += 1e-3
    found = standardise(x, scaling)
    np.testing.assert_allclose(found[:, 0], (VALUES - VALUES.mean()) / VALUES.std(), atol=1e-5)
    assert found[5, 1] >= 2 and np.count_nonzero(found[:, 1]) == 1


def test_an_epoch_sees_each_window_once_whatever_the_padding():
    allowed, key = np.arange(ROWS) % 4 > 0, jax.random.key(0)
    batches = [epoch_batch(key, allowed, step, 8) for step in range(8)]
    epochs = [np.concatenate([i[mask] for i, mask in batches[k : k + 4]]) for k in (0, 4)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == np.flatnonzero(allowed).tolist()
    assert epochs[0].tolist() != epochs[1].tolist()
    np.testing.assert_array_equal(epoch_batch(key, np.pad(allowed, (0, 24)), 0, 8), batches[0])
    assert set(pick(np.linspace(0, 1, 99), allowed).tolist()) == set(epochs[0].tolist())


def test_a_fold_never_sees_the_rows_it_scores():
    real = np.arange(140) < 120
    whole, seen = cross_fit(
        lambda kept: kept(10), lambda kept: jax.numpy.tile(kept, (140, 1)), real
    )
    np.testing.assert_array_equal(whole, real)
    for row in range(120):
        assert not seen[row, max(row - 9, 0) : row + 10].any() and seen[row].sum() >= 80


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


def test_a_seed_gives_the_same_draws_in_64_bit_mode():
    with jax.enable_x64(True):
        wide = uniform(jax.random.key(0), 5)
    np.testing.assert_array_equal(wide, uniform(jax.random.key(0), 5), strict=True)
