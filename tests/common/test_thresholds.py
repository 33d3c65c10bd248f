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
    assert np.isfinite(threshold) and threshold > np.quantile(scores, 0.5, method="lower")


def test_one_odd_event_does_not_blind_but_a_recurring_one_is_normal():
    scores = np.ones(1200)
    scores[150:250] = 1000
    assert default_threshold(scores) == 3
    scores[850:900] = 1000
    assert default_threshold(scores) > 1000
