import numpy as np
import pandas as pd
import pytest

import vace_jax
from tsad_jax import Detector, FitError, InputError

NAMES = ["a", "b", "c", "d"]


@pytest.fixture(scope="module")
def frame(waves):
    def make(rows, seed=0):
        return pd.DataFrame(waves(rows, 4, seed).astype(float), columns=NAMES)

    return make


@pytest.fixture(scope="module")
def detector(frame):
    return Detector().fit(frame(2000))


def test_any_length_scores_without_compiling_and_blocks_join_exactly(detector, frame, monkeypatch):
    long = frame(70_000, 1)
    monkeypatch.setattr("tsad_jax.compiled.Program", None)
    scores, after = detector.decision_function(long), detector.config_.context.after
    for rows in (96, 1003, 33_000):
        part = detector.decision_function(long[:rows])
        assert part.shape == (rows,) and detector.explain(long[:rows]).shape == (rows, 4)
        np.testing.assert_allclose(part[:-after], scores[:rows][:-after], rtol=1e-5)
    whole = vace_jax.score(detector.state_, long.to_numpy() - detector.centre_, detector.config_)
    np.testing.assert_allclose(scores, whole, rtol=1e-3)
    assert np.mean(scores > detector.threshold_) < 0.005


def test_spikes_in_the_middle_and_in_the_last_row(detector, frame):
    test = frame(1003, 1).set_axis(pd.date_range("2024-01-01", periods=1003, freq="h"))
    test.iloc[[500, 1002], 2] += 8
    assert detector.predict(test)[[500, 1002]].all()
    events = detector.detect(test)
    assert [names[0] for names in events["channels"]] == ["c", "c"]
    assert events["start"][0] <= test.index[500] <= events["end"][0]
    assert events["end"][1] == test.index[-1] and (events["severity"] > 1).all()


def test_a_clean_series_has_no_events(detector, frame):
    events = detector.detect(frame(400, 3))
    assert events.empty and list(events) == ["start", "end", "peak", "severity", "channels"]


def test_training_scores(detector, frame):
    np.testing.assert_array_equal(
        detector.decision_scores_, detector.decision_function(frame(2000))
    )


def test_columns_are_matched_by_name_and_labels_are_never_channels(detector, frame):
    test = frame(500, 1)
    shuffled = test[NAMES[::-1]].assign(note="text", label=1)
    np.testing.assert_array_equal(*map(detector.decision_function, (test, shuffled)))
    with pytest.raises(InputError, match="lacks 1 of them: 'b'"):
        detector.decision_function(test.drop(columns="b"))
    labelled = frame(2000).assign(Label=np.arange(2000) % 2, row=np.arange(2000))
    assert Detector().fit(labelled).threshold_ == detector.threshold_


def test_offsets_and_units_do_not_matter(detector, frame):
    train, test = frame(2000), frame(1000, 1)
    test.iloc[400:450, 0] += 2
    train_x, test_x = (x.to_numpy() * [1, 1e-6, 1e4, 1] + [1e9, 0, 0, -273] for x in (train, test))
    kept = test_x.copy()
    found = Detector().fit(train_x).decision_function(test_x)
    np.testing.assert_allclose(found, detector.decision_function(test), rtol=0.02)
    np.testing.assert_array_equal(test_x, kept)


def test_a_constant_channel_that_moves_and_a_live_one_that_freezes(frame):
    train, test = frame(2000).assign(d=7.0), frame(2400, 1).assign(d=7.0)
    test.loc[300:, "d"] = np.where(np.arange(300, 2400) < 400, 7.001, 7.0)
    test.loc[1000:1200, "b"] = 0.0
    test.loc[1800:1850, "a"] += 2
    events = Detector().fit(train).detect(test)
    assert [names[0] for names in events["channels"]] == ["d", "b", "a"]


def test_two_channels_that_part_while_in_range():
    def plant(rows, seed):
        rng = np.random.default_rng(seed)
        x = pd.DataFrame(rng.normal(size=(rows + 50, 4)), columns=NAMES).ewm(span=20).mean()[50:]
        return x.assign(c=x["a"] + 0.02 * rng.normal(size=rows)).reset_index(drop=True)

    test = plant(1500, 1)
    test.loc[700:900, "c"] *= -1
    events = Detector().fit(plant(2000, 0)).detect(test)
    assert len(events) == 1 and set(events["channels"][0][:2]) == {"a", "c"}


def test_missing_cells_are_filled_from_the_past_and_named(detector, frame):
    test = frame(500, 1)
    test.loc[[100, 101], "b"], test.loc[300, "c"] = np.nan, np.inf
    with pytest.warns(UserWarning, match=r"'b' \(2 of 500\), 'c' \(1 of 500\)"):
        found = detector.decision_function(test)
    expected = detector.decision_function(test.replace(np.inf, np.nan).ffill())
    np.testing.assert_array_equal(found, expected)


def test_several_runs_and_a_short_one(frame):
    with pytest.warns(UserWarning, match=r"runs of \[40\] rows"):
        detector = Detector().fit([frame(500), frame(800, 1), frame(40, 2) + 100])
    assert detector.decision_scores_.shape == (1340,)
    assert detector.predict(frame(300) + 100).all()


def test_save_and_load(detector, frame, tmp_path):
    detector.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model")
    assert (loaded.threshold_, loaded.channels_) == (detector.threshold_, NAMES)
    np.testing.assert_array_equal(*(d.decision_function(frame(500, 1)) for d in (loaded, detector)))


def test_divergence_leaves_no_model(frame, tmp_path):
    detector = Detector(settings={"learning_rate": 1000})
    with pytest.raises(FitError, match="diverged at step 1"):
        detector.fit(frame(2000))
    with pytest.raises(InputError, match="no model yet"):
        detector.save(tmp_path / "model")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda _: Detector("vase"), "Unknown method 'vase'. Did you mean 'vace'"),
        (lambda _: Detector(preset="fast"), "Unknown preset"),
        (lambda _: Detector(seed=-1), "seed"),
        (lambda _: Detector().fit(np.zeros((50, 2))), r"at least \d+ .* 50 were given"),
        (lambda _: Detector().fit(np.zeros((0, 2))), "0 were given"),
        (lambda _: Detector().fit(np.zeros((500, 2, 2))), "shape"),
        (lambda _: Detector().fit(np.zeros((3, 5000))), "5000 channels"),
        (lambda _: Detector().fit("data.csv"), "array or a DataFrame"),
        (lambda d: d.predict(np.zeros((500, 3))), "4 channels, but the data has 3"),
        (lambda d: d.predict(np.zeros((95, 4))), "at least 96 .* 95 were given"),
    ],
)
def test_mistakes(detector, use, message):
    with pytest.raises(InputError, match=message):
        use(detector)
