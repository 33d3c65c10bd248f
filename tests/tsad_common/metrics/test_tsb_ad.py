import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from tsad_common import InputError
from tsad_common.alarms.events import find_events
from tsad_common.metrics import evaluate, evaluate_at, tagged, vus_window
from tsad_common.metrics.tsb_ad import NAMES


def test_all_reference_cases_match_tsb_ad(golden):
    cases = json.loads((golden / "metrics.json").read_text())
    assert len(cases) == 11
    for name, case in cases.items():
        labels = np.zeros(case["length"])
        for start, stop in case["events"]:
            labels[start:stop] = 1
        expected = {metric: case["expected"][metric] for metric in NAMES}
        found = evaluate(case["scores"], labels, case["window"])
        assert found == pytest.approx(expected, abs=1e-9, rel=0), name


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=60))
def test_areas_match_scikit_learn_with_ties(rows):
    scores, labels = zip(*rows, (1, True), (2, False), strict=True)
    found = evaluate(scores, labels, 4)
    assert found["AUC-PR"] == pytest.approx(average_precision_score(labels, scores))
    assert found["AUC-ROC"] == pytest.approx(roc_auc_score(labels, scores))


@given(st.lists(st.booleans(), max_size=40))
def test_events_rebuild_their_flags(flags):
    rebuilt = np.zeros(len(flags), bool)
    events = find_events(flags)
    for start, stop in events:
        rebuilt[start:stop] = True
    assert rebuilt.tolist() == flags and (np.diff(events.ravel()) > 0).all()


def test_one_class_is_undefined_not_zero():
    assert np.isnan(list(evaluate([1, 2, 3], [0, 0, 0], 2).values())).all()


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([1, np.nan], [0, 1], "row 1 holds nan"),
        ([1, 2], [0, 2], "0 or 1"),
        ([1], [0, 1], "per score"),
    ],
)
def test_bad_input(scores, labels, message):
    with pytest.raises(InputError, match=message):
        evaluate(scores, labels, 2)


@pytest.mark.parametrize(("period", "window"), [(50, 50), (6, 6), (5, 125), (350, 125)])
def test_window_is_the_period_within_limits(period, window):
    assert vus_window(np.sin(2 * np.pi * np.arange(20_000) / period)) == window
    assert vus_window(np.ones((100, 2))) == 125


def test_windows_match_tsb_ad_on_real_files(shared_data):
    index = pd.read_csv(shared_data / "tsb_ad_m_index.csv")
    assert len(index) > 50
    for row in index.itertuples():
        first = pd.read_csv(shared_data / "tsb_ad_m" / f"{row.file}.xz", usecols=[0], nrows=20_000)
        assert vus_window(first) == row.vus_window, row.file


def test_random_scores_on_one_long_event_are_at_chance_but_for_point_adjustment():
    scores, labels = np.random.default_rng(0).random(10_000), np.arange(10_000) // 1000 == 5
    found = tagged(evaluate(scores, labels, 20))
    assert found["VUS-PR"] == pytest.approx(0.1, abs=0.02) and found["Standard-F1@best"] < 0.2
    assert found["PA-F1@best"] > 0.9 and "Standard-F1" not in found


@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=60))
def test_a_given_threshold_matches_scikit_learn_and_the_search(rows):
    alarms, labels = zip((False, False), *rows, (True, True), (False, False), strict=True)
    found, best = evaluate_at(alarms, labels, 0.5), evaluate(alarms, labels, 2)
    assert found["Standard-F1@threshold"] == pytest.approx(f1_score(labels, alarms))
    for name in NAMES[5:]:
        assert found[f"{name}@threshold"] == pytest.approx(best[name])
