import numpy as np
import pytest

import vace_jax
from tsad_common.windows import find_runs
from vace_jax.fusion import fuse, part_statistics

NORMALISE = {
    "plain": lambda x, over: x,
    "minmax": lambda x, over: np.maximum(x - over.min(), 0) / np.ptp(over),
    "zscore": lambda x, over: (x - over.mean()) / over.std(),
}


def random_parts(seed):
    return dict(
        zip(("position", "direction"), np.random.default_rng(seed).random((2, 60)), strict=True)
    )


def real_patches(parts, fill=None):
    direction = parts["direction"][:48]
    last = np.full(3, direction.mean() if fill is None else fill)
    return parts["position"][:51], np.r_[direction, last]


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("fusion", NORMALISE)
def test_fusion_matches_float64(fusion, freeze):
    config = vace_jax.Config.paper(
        patch=10, direction_offset=3, direction_weight=0.5, fusion=fusion, freeze=freeze
    )
    training, scored, runs = random_parts(0), random_parts(1), find_runs(60)
    found = fuse(scored, part_statistics(training, runs, True, config), runs, config)

    over = real_patches(training if freeze or fusion == "plain" else scored)
    position, direction = map(
        NORMALISE[fusion], real_patches(scored, over[1][-1]), over, strict=True
    )
    covering = np.ones(10)
    expected = np.convolve(position * (1 + 0.5 * direction), covering)
    np.testing.assert_allclose(found, expected / np.convolve(np.ones(51), covering), atol=1e-5)
