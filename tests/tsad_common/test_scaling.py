import numpy as np
import pytest

from tsad_common.scaling import fit_scaling, standardise

ROWS = 40
VALUES = np.random.default_rng(0).normal(size=ROWS).astype(np.float32)


@pytest.mark.parametrize("unit", [1e-20, 1.0, 1e25])
def test_scaling_is_free_of_units(unit):
    x = np.stack([VALUES * np.float32(unit), np.full(ROWS, 3, np.float32)], axis=1)
    scaling = fit_scaling(x, np.ones(ROWS, bool))
    x[5, 1] += 1e-3
    found = standardise(x, scaling)
    np.testing.assert_allclose(found[:, 0], (VALUES - VALUES.mean()) / VALUES.std(), atol=1e-5)
    assert found[5, 1] >= 2 and np.count_nonzero(found[:, 1]) == 1
