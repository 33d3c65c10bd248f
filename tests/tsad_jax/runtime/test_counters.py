import dataclasses
import warnings

import jax
import numpy as np
import pytest

from tsad_jax import Columns, Detector, exporting, plots
from tsad_jax.reading.spilled_rows import SpilledRows
from tsad_jax.runtime import counters
from tsad_jax.runtime.training_data import TrainingData

ROWS = np.arange(2000)
NOISE = np.random.default_rng(0).normal(size=2000)
RISES = {
    "total": lambda frame: frame["flow"].to_numpy(),
    "noisy": lambda frame: 10 + NOISE,
    "slow": lambda frame: 10 + 3 * np.cos(ROWS / 40) + 0.05 * NOISE,
    "hours": lambda frame: np.full(2000, 1 / 60),
}


@pytest.fixture
def metered(pump):
    """The healthy pump with a counter. From row 1500 on, its rises are multiplied by `factor`."""

    def make(kind, seed=0, reset=None, factor=1):
        frame = pump(seed=seed, fault=False)
        total = 5000 * (1 + seed) + np.cumsum(RISES[kind](frame) * np.where(ROWS < 1500, 1, factor))
        if reset:
            total[reset:] -= total[reset]
        return frame.assign(meter=total.round(3))

    return make


def rates(detector, frame):
    return detector.model_.clean(detector.model_.table(frame))[1].values[:][:, -1]


@pytest.mark.parametrize(
    ("column", "counts"),
    [
        (np.cumsum(NOISE > 1), True),
        (np.cumsum(2 + np.sin(ROWS)) % 500, True),
        ((ROWS * 100 + 32768) % 65536 - 32768, True),
        (np.where(ROWS % 5, np.nan, ROWS), True),
        (np.where(ROWS == 700, 32767, ROWS + 100), True),
        (ROWS // 400, False),
        (ROWS // 20 % 8, False),
        (ROWS + NOISE, False),
        (50 + ROWS % 200, False),
        (2 + np.sin(ROWS / 300), False),
        (0 * ROWS, False),
    ],
)
def test_which_channels_are_counters(column, counts):
    with warnings.catch_warnings(action="ignore"):
        assert TrainingData(np.c_[NOISE, column]).counters.places == [1] * counts


@pytest.mark.parametrize("kind", RISES)
def test_resets_holes_and_gaps_are_ordinary_but_a_change_of_rate_is_not(metered, kind):
    detector = Detector("pca").fit(metered(kind))
    plain, frame = metered(kind, seed=1), metered(kind, seed=1, reset=700)
    usual = detector.decision_function(plain).max()
    for data in (frame, frame.drop(frame.index[[*range(698, 703), *range(1000, 1100)]])):
        with warnings.catch_warnings(action="error"):  # no cell counts as missing
            assert detector.decision_function(data).max() <= max(1.1 * usual, detector.threshold_)
    frame.iloc[300:303, -1] = np.nan
    with pytest.warns(UserWarning, match=r"'meter' \(3 of 2000\)"):
        assert not detector.predict(frame).iloc[[0, 303, 700]].any()
    for factor in (0, 2):
        faulty = metered(kind, seed=1, factor=factor)
        expected = factor * RISES[kind](faulty)[1500:]
        np.testing.assert_allclose(rates(detector, faulty)[1500:], expected, atol=2e-3)
        # The slow rate is a component of its own, along which pca sees nothing.
        assert kind == "slow" or detector.predict(faulty)[1500:].mean() > 0.8


def test_a_steady_counter_has_one_rate_and_a_step_back_is_no_reset(metered):
    detector, later = Detector("pca").fit(metered("hours")), metered("hours", seed=3)
    assert np.ptp(rates(detector, later)) == 0
    later.iloc[900:, -1] -= 0.04
    assert rates(detector, later)[900] < 0


@pytest.mark.filterwarnings("ignore:Missing")
def test_saved_spilled_live_and_exported_scores_are_those_of_a_batch(
    metered, tmp_path, monkeypatch
):
    Detector("pca").fit(metered("slow", reset=900)).save(tmp_path / "model")
    detector, whole = Detector.load(tmp_path / "model"), metered("slow", 1, reset=70)[:200].copy()
    whole.iloc[[30, 31, 121], -1] = np.nan
    frame = whole.drop(whole.index[[69, 70, *range(100, 120), *range(150, 170), *range(171, 190)]])
    expected = detector.decision_function(frame)

    for piece in (1, 37):
        stream, found = detector.stream(), []
        for start in range(0, len(frame), piece):
            found += [*stream.update(frame[start : start + piece])]
            if start in (0, 31, 74, 98):
                stream.save(tmp_path / "state")
                stream = detector.stream(tmp_path / "state")
        np.testing.assert_allclose([*found, *stream.flush()], expected, rtol=1e-4)

    monkeypatch.setattr(counters, "_CELLS_TO_A_PIECE", 35)
    (spilled := SpilledRows(5)).append(frame.to_numpy().T)
    table = dataclasses.replace(detector.model_.table(frame), values=spilled)
    np.testing.assert_array_equal(detector.model_.scores(table), expected)

    function = exporting.exported(detector)
    with jax.enable_x64():
        found = function.call(whole.to_numpy())["score"]
    np.testing.assert_allclose(found, detector.decision_function(whole), rtol=1e-4)


@pytest.mark.parametrize("means", [False, True])
def test_intervals_that_finer_rows_fill_only_in_part_have_the_whole_rate(metered, means):
    frame = metered("hours")[:603].drop(metered("hours").index[182:196])
    data = TrainingData(frame, Columns(every="5min", means=means))
    np.testing.assert_allclose(data.rows[:, -1] + data.centre[-1], 5 / 60, rtol=0.02)


def test_a_plot_shows_the_rate(metered):
    found = Detector("pca").fit(metered("noisy")).examine(metered("noisy", seed=1, factor=2))
    figure = plots.event_plot(found, found.worst(1)[0])
    assert figure.layout.annotations[1].text == "meter, rise per row"
    assert 5 < min(figure.data[1].y) < max(figure.data[1].y) < 30
