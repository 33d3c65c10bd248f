import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsad_common.scaling import normalise_locally
from tsad_common.windows import find_runs, rows_from_windows, window_mean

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
