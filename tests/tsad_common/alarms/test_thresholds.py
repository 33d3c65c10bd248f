import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsad_common.alarms.events import alarm_events
from tsad_common.alarms.thresholds import (
    default_threshold,
    rate_threshold,
    sigma_threshold,
    two_step_threshold,
)
from tsad_common.metrics.event_measures import event_metrics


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


def test_sigmas_and_rates():
    scores = np.random.default_rng(0).exponential(size=100_000)
    assert sigma_threshold(scores, 3) == pytest.approx(4, rel=0.02)
    assert rate_threshold(scores, 0.01) == pytest.approx(np.log(100), rel=0.02)
    assert rate_threshold(scores[:200], 1e-4) > scores[:200].max()


@pytest.mark.parametrize("scores", [np.ones(200), np.random.default_rng(0).pareto(0.5, 200)])
def test_every_rule_is_finite_and_clear_of_ties(scores):
    for threshold in (sigma_threshold(scores), rate_threshold(scores, 0.01)):
        assert np.median(scores) < threshold < np.inf


def test_the_two_steps_lower_and_then_raise():
    labels = [0, 1, 0, 1, 0]
    first, strong, weak = (([0, a, 0, 9, 0], labels) for a in (3, 5, 1))
    assert (
        two_step_threshold(8, first, strong) == pytest.approx(5)
        and two_step_threshold(8, first, strong) < 5
    )
    assert two_step_threshold(8, first, weak) == pytest.approx(3)
    assert two_step_threshold(2, first, weak) == 2


def test_alarm_rules_and_event_measures():
    flags = np.array([1, 0, 0, 0, 1, 1, 0, 1, 0, 0, 0, 0], bool)
    assert alarm_events(flags, min_duration=2, merge_gap=1).tolist() == [[4, 8]]
    found = event_metrics(flags, [0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1], merge_gap=1)
    assert list(found.values()) == pytest.approx([0.5, 0.5, 0.5, 1, 2000 / 7])
