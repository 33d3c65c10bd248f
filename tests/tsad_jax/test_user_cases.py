"""What users do, for every method that each case binds. One shape keeps compiling short."""

import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from tsad_common.alarms.thresholds import rate_threshold
from tsad_jax import Detector, FitError, InputError
from tsad_jax.exporting import exported
from tsad_jax.registry import METHODS, make_config
from tsad_jax.runtime.training_data import TrainingData

NAMES = ["a", "b", "c", "d", "e"]
TUNED = ["auto", "vace", "oraclead", "cyfa"]
every = pytest.mark.parametrize("method", METHODS)
tuned = pytest.mark.parametrize("method", TUNED)


@pytest.fixture(scope="module")
def frame(waves):
    def make(rows, seed=0):
        index = pd.date_range("2024-01-01", periods=rows, freq="min")
        return pd.DataFrame(waves(rows, 5, seed).astype(float), index, NAMES)

    return make


@pytest.fixture(scope="module")
def fitted(frame):
    return functools.cache(lambda method: Detector(method).fit(frame(2000)))


def assert_close(found, expected):
    np.testing.assert_allclose(
        found,
        expected,
        rtol=0,
        atol=1e-4 * np.median(np.abs(expected)) + 1e-5 * np.abs(expected).max(),
    )


@tuned
def test_one_threshold_for_a_clean_and_a_half_faulty_file(fitted, frame, method):
    detector, faulty = fitted(method), frame(2000, 2)
    threshold = detector.threshold_
    faulty.iloc[1000:, 0] += 3
    assert detector.predict(faulty)[1000:].mean() > 0.9
    assert detector.predict(frame(2000, 1)).mean() < 0.01 and detector.threshold_ == threshold


@every
def test_labels_times_and_row_numbers_are_never_channels(fitted, frame, method):
    train = frame(2000).reset_index(names="time").assign(Label=0, row=range(2000))
    detector, test = Detector(method).fit(train), frame(500, 1)
    assert detector.channels_ == NAMES
    shuffled = test[NAMES[::-1]].assign(extra=1.0, label=1)
    pd.testing.assert_series_equal(
        detector.decision_function(shuffled), fitted(method).decision_function(test)
    )
    train["Label"] = np.arange(2000) % 2  # a fit would leave these rows out
    np.testing.assert_array_equal(detector.decision_scores_, detector.decision_function(train))
    with pytest.raises(InputError, match="lacks 1 of them: 'b'"):
        detector.predict(test.drop(columns="b"))


@every
def test_a_later_spike_changes_no_earlier_score(fitted, frame, method):
    detector, test = fitted(method), frame(1500, 1)
    earlier = detector.decision_function(test[:1000])[:700]
    test.iloc[-1] = 1e12
    assert_close(detector.decision_function(test)[:700], earlier)


@every
def test_a_stream_gives_the_scores_and_events_of_one_call(fitted, frame, method, tmp_path):
    detector, test = fitted(method), frame(1900, 1).drop(frame(1900).index[1200:1300])
    test.iloc[600:700, 1] += 3 * np.random.default_rng(0).normal(size=100)
    test.iloc[[0, 237, 238], 2] = np.nan
    stream, parts, given = detector.stream(), [], 0
    with pytest.warns(UserWarning, match="'c'"):
        for size in np.resize([1, 37, 200, 7, 512], 100):
            parts.append(stream.update(test[given : given + size]))
            given = min(given + size, len(test))
            assert given < 100 or sum(map(len, parts)) >= given - stream.delay
            stream.save(tmp_path / "state")
            stream = detector.stream(tmp_path / "state")
            if given == len(test):
                break
        scores, events = detector.decision_function(test), detector.detect(test)
    assert_close(np.concatenate([*parts, stream.flush()]), scores)
    assert len(events) or method == "random"
    pd.testing.assert_frame_equal(stream.events, events, rtol=1e-3, check_dtype=False)


@every
def test_too_few_rows_get_a_message_but_a_stream_waits(fitted, frame, method):
    detector = fitted(method)
    needed, rows, stream = detector.config_.min_rows, frame(600, 1).to_numpy(), detector.stream()
    with pytest.raises(InputError, match=f"at least {needed} .* {needed - 1} were given"):
        detector.predict(rows[: needed - 1])
    counts = np.cumsum([len(stream.update(row)) for row in rows])
    assert not counts[: needed - 1].any()
    assert (counts[-1] == 600) == (stream.delay == 0) == (method not in ("auto", "vace", "knn"))


@every
def test_a_stream_holds_only_the_context_however_long_it_runs(fitted, frame, method):
    detector, stream = fitted(method), fitted(method).stream()
    needed = detector.config_.context.before + detector.config_.phase + stream.delay
    for piece in np.split(frame(4000, 1).to_numpy(), 8):
        stream.update(piece)
        assert len(stream._rows) <= needed < 1000


@every
def test_the_start_of_a_series_raises_no_alarm(fitted, frame, method):
    starts = [fitted(method).predict(frame(500, 1)[i:])[:50].mean() for i in range(0, 40, 5)]
    assert np.mean(starts) < 0.02


@tuned
def test_spikes_in_the_middle_and_in_the_last_row(fitted, frame, method):
    test = frame(1003, 1)
    test.iloc[[500, 1002], 2] += 8
    alarms, events = fitted(method).predict(test), fitted(method).detect(test)
    assert alarms.index.equals(test.index) and alarms.iloc[[500, 1002]].all()
    worst = events.nlargest(2, "severity").sort_index()
    assert [names[0] for names in worst["channels"]] == ["c", "c"]
    assert worst["end"].iloc[1] == test.index[-1]
    assert list(fitted(method).explain(test)) == NAMES


@tuned
def test_offsets_and_units_do_not_matter(fitted, frame, method):
    train, test = frame(2000), frame(1000, 1)
    test.iloc[400:450, 0] += 2
    train_x, test_x = (
        x.to_numpy() * [1, 1e-6, 1e4, 1, 1] + [1e9, 0, 0, -273, 0] for x in (train, test)
    )
    kept = test_x.copy()
    alarms = Detector(method).fit(train_x).predict(test_x)
    assert np.mean(alarms != fitted(method).predict(test)) < 0.005 and alarms[400:450].any()
    np.testing.assert_array_equal(test_x, kept)


@every
def test_missing_and_infinite_cells_are_named_and_filled_from_the_past(frame, method):
    holes = np.random.default_rng(0).random((2000, 5)) < 0.02
    train, test = frame(2000).mask(holes).assign(d=np.nan), frame(500, 1).assign(d=0.0)
    test.iloc[[100, 101], 1], test.iloc[300, 2] = np.nan, np.inf
    with pytest.warns(UserWarning, match=r"'d' \(2000 of 2000\)"):
        detector = Detector(method).fit(train)
    with pytest.warns(UserWarning, match=r"'b' \(2 of 500\), 'c' \(1 of 500\)"):
        found = detector.decision_function(test)
    assert np.isfinite(found).all()
    np.testing.assert_array_equal(
        found, detector.decision_function(test.replace(np.inf, np.nan).ffill())
    )


@tuned
def test_a_constant_channel_that_moves_and_a_live_one_that_freezes(frame, method):
    train, test = frame(2000).assign(d=7.0), frame(2400, 1).assign(d=7.0)
    test.iloc[300:400, 3], test.iloc[1000:1200, 1] = 7.001, 0.0
    test.iloc[1800:1850, 0] += 2
    events = Detector(method).fit(train).detect(test)
    for row, name in ((350, "d"), (1100, "b"), (1825, "a")):
        (event,) = events[
            events["start"].le(test.index[row]) & events["end"].ge(test.index[row])
        ].itertuples()
        assert event.channels[0] == name and event.end - event.start < pd.Timedelta("600min")


@tuned
def test_two_channels_that_part_while_in_range(method):
    def plant(rows, seed):
        rng = np.random.default_rng(seed)
        x = pd.DataFrame(rng.normal(size=(rows + 50, 5)), columns=NAMES).ewm(span=20).mean()[50:]
        return x.assign(c=x["a"] + 0.02 * rng.normal(size=rows)).reset_index(drop=True)

    test = plant(1500, 1)
    test.loc[700:900, "c"] *= -1
    events = Detector(method).fit(plant(2000, 0)).detect(test)
    during = events[(events["start"] <= 900) & (events["end"] >= 700)]
    assert len(during) == 1 and set(during["channels"].iloc[0][:2]) == {"a", "c"}


@pytest.mark.parametrize("method", [*TUNED, "gdn"])
def test_divergence_leaves_no_model(frame, method, tmp_path):
    detector = Detector(method, settings={"learning_rate": 1000})
    with pytest.raises(FitError, match=r"diverged at step \d"):
        detector.fit(frame(2000))
    with pytest.raises(InputError, match="no model yet"):
        detector.save(tmp_path / "model")


@every
def test_no_window_crosses_a_gap_but_a_skipped_sample_is_none(frame, method):
    runs = [frame(700), frame(1200, 1), frame(40, 2)]
    runs[1].index += pd.to_timedelta((np.arange(1200) >= 600) * 1, "D")
    detector = Detector(method)
    runs[0] = runs[0].drop(runs[0].index[[5, 300, 301]])
    assert TrainingData(runs).lengths == [700, 600, 600, 40]
    if make_config(method, "default", {}).full_rows > 40:
        with pytest.warns(UserWarning, match=r"runs of \[40\] rows"):
            detector.fit(runs)
    else:
        detector.fit(runs)
    assert_close(
        detector.decision_function(runs[1])[600:], detector.decision_function(runs[1][600:])
    )


@every
def test_rows_are_put_in_order_and_results_are_given_back_in_the_users(fitted, frame, method):
    detector, test = fitted(method), frame(800, 1)
    test.iloc[400:440, 0] += 4
    scores = detector.decision_function(test)
    assert len(detector.detect(test)) or method == "random"
    for moved in (test[::-1], test.sample(frac=1, random_state=0)):
        pd.testing.assert_series_equal(
            detector.decision_function(moved), scores[moved.index], check_freq=False
        )
        pd.testing.assert_frame_equal(detector.detect(moved), detector.detect(test))
    minutes = np.arange(800)
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, 800)
    for clock in (minutes + jitter, minutes // 2 * 2, minutes - 60 * (minutes >= 300)):
        odd = test.set_axis(test.index[0] + pd.to_timedelta(clock, "min"))
        np.testing.assert_array_equal(detector.decision_function(odd), scores)


def test_every_method_saves_and_exports_for_a_fresh_process(fitted, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = frame(2500, 1).to_numpy().astype(np.float32)
    test[700, 1] = np.nan
    np.save("rows.npy", test)
    for method in METHODS:
        fitted(method).save(method)
        loaded = Detector.load(method)
        assert (loaded.threshold_, loaded.channels_) == (fitted(method).threshold_, NAMES)
        (tmp_path / f"{method}.jax").write_bytes(exported(loaded).serialize())
    script = """
import sys, pathlib, jax, numpy as np
for path in pathlib.Path().glob("*.jax"):
    model = jax.export.deserialize(bytearray(path.read_bytes()))
    np.savez(path.stem, **model.call(np.load("rows.npy")))
assert not any(name.startswith("tsad") for name in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    for method in METHODS:
        with pytest.warns(UserWarning, match="filled"):
            expected = fitted(method).decision_function(test)
        found = np.load(f"{method}.npz")
        np.testing.assert_array_equal(found["alarm"], found["score"] > fitted(method).threshold_)
        if method != "random":  # its hash sees the rounding of float32 input
            assert_close(found["score"], expected)


@every
def test_a_clone_fits_the_same_and_keeps_a_requested_rate(fitted, frame, method):
    twin = clone(fitted(method))
    assert not hasattr(twin, "threshold_") and twin.get_params() == fitted(method).get_params()
    twin.set_params(false_alarm_rate=0.02).fit(frame(2000))
    np.testing.assert_array_equal(twin.decision_scores_, fitted(method).decision_scores_)
    held_out = twin.info_.held_out_scores[twin.info_.held_out_mask]
    assert twin.threshold_ == rate_threshold(held_out, 0.02) != fitted(method).threshold_
    rate = twin.predict(frame(8000, 1)).mean()
    assert rate < 0.1 and twin.labels_.shape == (2000,)
    if twin.config_.min_rows == 1:  # the alarms of longer windows come in too few clusters to count
        assert 0.01 < rate < 0.04
