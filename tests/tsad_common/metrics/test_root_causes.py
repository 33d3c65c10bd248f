import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from tsad_common.metrics.root_causes import Cause, evaluate, match_to_labels, zscore_blame
from tsad_jax.benchmark.datasets import find_sources


def test_a_worked_example():
    blame = np.array([[9, 9, 9, 9], [4, 3, 2, 1], [4, 3, 2, 1], [0, 0, 0, 7]])
    found = evaluate(blame, [Cause(1, 3, (0, 2)), Cause(3, 4, (3,))])
    assert (found["HitRate@100"], found["HitRate@150"]) == (0.75, 1)
    assert np.isnan(evaluate(blame, [])["NDCG"])


@given(st.permutations(range(8)), st.sets(st.integers(0, 7), min_size=1))
def test_ndcg_matches_scikit_learn(blame, channels):
    expected = ndcg_score([np.isin(range(8), list(channels))], [blame], k=len(channels))
    assert evaluate([blame], [Cause(0, 1, tuple(channels))])["NDCG"] == pytest.approx(expected)


def test_causes_are_matched_to_labels_by_overlap():
    labels = np.array([0, 1, 1, 1, 0, 1, 0, 0, 0])
    matched = match_to_labels([Cause(2, 6, (0,)), Cause(7, 9, (1,))], labels)
    assert matched == [Cause(1, 4, (0,)), Cause(7, 9, (1,))]


def test_the_baseline_on_smd(shared_data):
    rates = []
    for series in (source.load() for source in find_sources([shared_data / "smd"])):
        blame = zscore_blame(*np.split(series.values, [series.train_rows]))
        rates.append([evaluate(x, series.causes)["HitRate@100"] for x in (blame, blame**2)])
    assert np.mean(rates, axis=0) == pytest.approx([0.690, 0.793], abs=0.001)
