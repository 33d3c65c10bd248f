import numpy as np
import pytest

from tsad_common.metrics import alarm_metrics

LABELS = np.isin(np.arange(1000), [*range(100, 110), *range(500, 540)])


def test_neither_an_endless_alarm_nor_one_row_an_event_earns_much():
    assert alarm_metrics(LABELS, LABELS)["alarm F1"] == 1
    assert alarm_metrics(np.ones(1000), LABELS)["alarm F1"] == pytest.approx(0.1 / 1.05)
    found = alarm_metrics(np.isin(np.arange(1000), [100, 700, 705, 900]), LABELS, merge_gap=4)
    expected = [2 * 0.25 * 0.275 / 0.525, 3 / 950, 0.5, 0.05, 2]
    assert list(found.values()) == pytest.approx(expected)


def test_silence_scores_zero_and_a_share_of_nothing_is_undefined():
    assert set(alarm_metrics(np.zeros(1000), LABELS).values()) == {0}
    found = alarm_metrics(LABELS, np.zeros(1000))
    np.testing.assert_equal(list(found.values()), [np.nan, 0.05, np.nan, np.nan, 2])
