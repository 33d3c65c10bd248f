import numpy as np
import pytest

from tsad_common.alarms.filters import Following, highest, lasted


@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 0), (0, 5), (7, 12), (80, 3)])
def test_highest_is_the_plain_maximum(before, after):
    x = np.random.default_rng(0).random(50)
    expected = [x[max(i - before, 0) : i + after + 1].max() for i in range(50)]
    np.testing.assert_array_equal(highest(x, before, after), expected)


def test_lasted_goes_on_counting():
    assert lasted(np.array([1, 1, 0, 1], bool), 5).tolist() == [6, 7, 0, 1]


@pytest.mark.parametrize("seed", range(3))
def test_following_does_not_depend_on_the_pieces(seed):
    rng = np.random.default_rng(seed)
    x = (rng.random(400) + 5 * (np.arange(400) > 200)).astype("f4")
    whole, parts = Following.of(1, 40, 8).feed(x), Following.of(1, 40, 8)
    pieces = np.split(x, np.sort(rng.choice(400, 30, replace=False)))
    np.testing.assert_array_equal(np.concatenate([parts.feed(p) for p in pieces]), whole)
    assert whole[215] < 1 and whole[240] > 5
