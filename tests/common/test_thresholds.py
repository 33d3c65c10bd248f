import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsad_common.thresholds import default_threshold


def test_a_worked_example_with_a_mask():
    scores = np.r_[np.arange(101.0), 1e9]
    assert default_threshold(scores, scores < 1e9) == pytest.approx(98 + 48)


@given(st.lists(st.sampled_from([0.5, 1.0, 3.0, 1e20]), min_size=200, max_size=200))
def test_tied_and_heavy_tailed_scores_give_a_finite_threshold(scores):
    threshold = float(default_threshold(np.array(scores)))
    assert np.isfinite(threshold) and np.mean(np.array(scores) >= threshold) <= 0.02
