"""Rows at other times than evenly at the training interval, and channels of words."""

import io
import json
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsad_jax import Columns, Detector, InputError, report
from tsad_jax.reading.live_lines import LineParser
from tsad_jax.runtime.resampling import Resampler, joined
from tsad_jax.runtime.timing import Timing

MINUTES = np.arange(2000)
quietly = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def auto(pump):
    return Detector().fit(pump()[:1000])


@pytest.fixture(scope="module")
def pca(pump):
    return Detector("pca").fit(pump()[:1000])


@pytest.fixture
def watch(tsad, monkeypatch):
    def run(detector, frame):
        detector.save("model")
        lines = io.BytesIO(frame.to_csv().encode())
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=lines))
        result = tsad("watch", "model")
        return result, pd.DataFrame(
            x for x in map(json.loads, result.out.splitlines()) if "time" in x
        )

    return run


def assert_finds_only_the_fault(detector, data):
    (event,) = detector.detect(data).itertuples()
    assert event.start <= pd.Timestamp("2024-03-02 04:40") <= event.end
    assert event.channels[0] == "flow"


def assert_streams_as_a_batch(detector, data, path):
    stream, parts, at = detector.stream(), [], 0
    for size in np.resize([1, 2, 37, 1, 300, 5], len(data)):
        parts.append(stream.update(data[at : at + size]))
        stream.save(path / "state")
        stream, at = detector.stream(path / "state"), at + size
        if at >= len(data):
            break
    scores = detector.decision_function(data)
    np.testing.assert_allclose(np.concatenate([*parts, stream.flush()]), scores, 1e-3, 1e-5)
    pd.testing.assert_frame_equal(
        stream.events, detector.detect(data), rtol=1e-3, check_dtype=False
    )


def test_coarser_rows_are_refused_naming_both_intervals(pump, auto, watch):
    with pytest.raises(InputError, match=r"every 5 min.*every 1 min.*--every 5min"):
        auto.predict(pump()[::5])
    result, rows = watch(auto, pump()[::15])
    assert result.status == 2 and "every 15 min" in result.err and rows.empty


def test_the_interval_and_the_kind_of_time_are_saved(pump, pca, tmp_path):
    pca.save(tmp_path)
    loaded, frame = Detector.load(tmp_path), pump().reset_index()
    assert loaded.interval_ == 60 and loaded.model_.timing == pca.model_.timing
    with pytest.raises(InputError, match=r"dates or times of day, 1 min apart.*plain numbers"):
        loaded.predict(frame.assign(time=MINUTES))
    epoch = frame.assign(time=1_700_000_000_000 + 60_000 * MINUTES)
    np.testing.assert_array_equal(loaded.decision_function(epoch), pca.decision_function(frame))
    with pytest.raises(InputError, match="every 5 min"):
        loaded.predict(frame[::5])


@quietly
@pytest.mark.parametrize("step", [1 / 6, 0.5, 0.75, 1.05])
def test_finer_rows_are_resampled_and_get_their_own_results(pump, auto, step, tmp_path):
    finer = pump(np.arange(1000, 2000.1, step), seed=1)
    assert auto.decision_function(finer).dropna().index.equals(finer.index)
    assert_finds_only_the_fault(auto, finer)
    assert_streams_as_a_batch(auto, finer, tmp_path)


def test_resampling_takes_the_rows_on_the_grid_but_hides_no_wild_one(pump, pca):
    finer = pump(np.arange(6000) / 6)
    with pytest.warns(UserWarning, match="every 10 s, and are resampled to the model's 1 min"):
        scores = pca.decision_function(finer)
        finer.iloc[[3001, -1], 0] = 99999
        assert pca.predict(finer).iloc[[3001, -1]].all()
    np.testing.assert_array_equal(scores[::6], pca.decision_function(finer[::6]))


@quietly
@pytest.mark.parametrize("seed", range(3))
def test_lost_rows_raise_no_alarm(pump, auto, seed, tmp_path):
    kept = np.random.default_rng(seed).random(2000) > 0.2
    with pytest.warns(UserWarning, match="rows were lost"):
        assert not auto.predict(pump(seed=seed + 1, fault=False)[kept]).any()
    assert_finds_only_the_fault(auto, pump(seed=seed + 1)[kept])
    assert_streams_as_a_batch(auto, pump()[kept][1000:], tmp_path)


@pytest.mark.parametrize("overlap", [60, 200, 1400])
def test_exports_that_overlap_count_once(pump, auto, overlap):
    plant = pump()
    both = pd.concat([plant[:1400], plant[1400 - overlap :]])
    with warnings.catch_warnings(action="error"):
        scores = auto.decision_function(both)
    np.testing.assert_array_equal(scores, auto.decision_function(plant)[both.index])
    both.iloc[1410, 0] += 0.5
    with pytest.warns(UserWarning, match=f"other readings, the first at {both.index[1410]}"):
        assert_finds_only_the_fault(auto, both)


def test_times_written_without_their_seconds(pump):
    rows = pump(np.arange(1200) / 4)
    coarse = rows.set_axis(rows.index.floor("min"))
    detector, expected = Detector("pca").fit(coarse), Detector("pca").fit(rows)
    assert detector.interval_ == 15
    np.testing.assert_array_equal(detector.decision_scores_, expected.decision_scores_)


@pytest.mark.parametrize("day", ["2024-03-30", "2024-10-26"])
@pytest.mark.parametrize("step", ["1min", "15min", "1h"])
def test_a_clock_change_neither_loses_nor_repeats_rows(pump, pca, day, step):
    times = pd.date_range(f"{day} 20:00", periods=600, freq=step, tz="Europe/Berlin")
    rows = pump()[:600].set_axis(times.tz_localize(None))
    with warnings.catch_warnings(action="error"):
        detector = Detector("pca").fit(rows)
        streamed = np.r_[(stream := detector.stream()).update(rows), stream.flush()]
    assert len(detector.info_.held_out_scores) == 600
    np.testing.assert_allclose(streamed, detector.decision_function(rows.to_numpy()), 1e-4)


@quietly
def test_every_can_take_means_and_gives_results_on_the_users_rows(pump, tmp_path):
    rows = pump(np.arange(0.7, 2000.1, 1 / 6))
    detector = Detector(columns=Columns(every="1min", means=True)).fit(rows[:6000])
    means = rows.resample("1min").mean()
    found, expected = (
        detector.decision_function(rows),
        detector.decision_function(means[1:-1].to_numpy()),
    )
    np.testing.assert_allclose(found.resample("1min").first()[1:-1], expected, 1e-4)
    assert found.index.equals(rows.index) and len(detector.decision_scores_) == 6000
    assert detector.predict(rows)["2024-03-02 04:20":"2024-03-02 04:59"].all()
    assert_streams_as_a_batch(detector, rows[8000:], tmp_path)
    with pytest.raises(InputError, match=r"means of 6 rows in each 1 min.*without --means"):
        detector.predict(rows[::6])


def test_a_model_at_a_chosen_interval_takes_coarse_and_fine_rows(pump):
    rows = pump(np.arange(0, 2000, 0.2), fault=False)
    with warnings.catch_warnings(action="error"):
        detector = Detector(columns=Columns(every="1min")).fit(rows[:5000])
        assert not detector.predict(rows).any() and not detector.predict(rows[2::5]).any()
    detector = Detector().fit(rows.resample("1min").mean()[:1000])
    assert not detector.set_params(columns=Columns(means=True)).predict(rows).any()


@pytest.mark.parametrize("overlap", [8, 60, 200])
def test_rows_that_a_feed_sends_again_count_once(pump, auto, overlap, tmp_path):
    both = pd.concat([pump()[1300:1750], pump()[1750 - overlap :]])
    with warnings.catch_warnings(action="error"):
        assert_streams_as_a_batch(auto, both, tmp_path)


@pytest.mark.parametrize("form", ["%H:%M:%S", "%y/%m/%d %H:%M", "%y.%m.%d %H:%M", "elapsed"])
def test_single_lines_keep_their_day(pump, form):
    rows = pump(range(1300, 1500))
    times = [f"{m // 60}:{m % 60:02}:00" for m in range(1300, 1500)]
    rows = rows.set_axis(
        pd.Index(times if form == "elapsed" else rows.index.strftime(form), name="time")
    )
    detector = Detector("pca").fit(rows.reset_index())
    parser, stream = LineParser(Columns(), detector.columns_, {}, pytest.fail), detector.stream()
    for table in filter(None, (parser.table([line], 0) for line in rows.to_csv().splitlines())):
        stream.update(table)
    assert stream.scored == stream._resampler.memory.rows == 200 and len(stream._starts) == 1
    assert stream._resampler.memory.slot == 199  # all in one run


def test_a_deadband_is_not_missing_data_but_a_dead_sensor_is(pump):
    rows, last = pump(), np.inf
    for row, value in enumerate(rows["flow"].to_numpy().copy()):
        last, rows.iloc[row, 0] = (value, value) if abs(value - last) > 0.3 else (last, np.nan)
    with warnings.catch_warnings(action="error"):
        (detector := Detector("pca").fit(rows[:1000])).predict(rows)
    with pytest.warns(UserWarning, match="Missing.*'flow'"):
        detector.predict(rows.assign(flow=rows["flow"].where(MINUTES < 1200)))


@quietly
def test_an_unseen_state_raises_an_alarm_whatever_the_method(pump):
    plant = pump(fault=False).assign(mode=np.array(["LOW", "MID", "HIGH"])[MINUTES // 100 % 3])
    plant.iloc[1500:1540, -1] = "PURGE"
    for method in ("pca", "random"):
        detector = Detector(method).fit(plant[:1000])
        assert detector.predict(plant)[1500:1540].all()
        assert (detector.explain(plant)[1500:1540].idxmax(axis=1) == "mode").all()


@pytest.mark.parametrize(
    ("every", "message"), [("soon", "such as 30s"), (0, "such as 30s"), ("1ms", "far finer")]
)
def test_a_bad_every_is_refused(pump, every, message):
    with pytest.raises(InputError, match=message):
        Detector("pca", columns=Columns(every=every)).fit(pump())
    with pytest.raises(InputError, match="needs times"):
        Detector("pca", columns=Columns(every=60)).fit(pump().to_numpy())


@pytest.mark.parametrize("form", ["wide", "long"])
def test_own_clocks_slow_tags_and_tags_on_change_share_a_grid(pump, form, tmp_path):
    rng = np.random.default_rng(0)
    changes = np.r_[0, np.sort(rng.choice(np.arange(1, 1999), 60, replace=False))]
    tags = [
        pump(MINUTES + rng.random(2000) / 60)["flow"],
        pump(MINUTES + 0.4, seed=1)["pressure"],
        pump(MINUTES[::10] + 0.1, seed=2)["temp"],
        pd.Series(np.resize([1.0, 2.0], 61), pump(changes + 0.2).index, name="gear"),
    ]
    data = pd.concat(tags, axis=1, sort=True).rename_axis("time").reset_index()
    if form == "long":
        data = data.melt("time", var_name="tag").dropna()
    with warnings.catch_warnings(action="error"):
        detector = Detector().fit(data[data["time"] < "2024-03-01 16:40"])
        assert_finds_only_the_fault(detector, data)
    assert detector.interval_ == 60 and detector.channels_ == ["flow", "pressure", "temp", "gear"]
    if form == "wide":
        assert detector.predict(data).index.equals(data.index)
        assert_streams_as_a_batch(detector, data, tmp_path)
        with pytest.warns(UserWarning, match="Missing.*'temp'"):  # a slow tag can still die
            detector.predict(data.assign(temp=data["temp"].where(data.index < 3000)))


@quietly
def test_rows_logged_on_change_have_quiet_spells_but_no_gaps(pump):
    minutes = np.cumsum(np.random.default_rng(0).exponential(1, 3000))
    detector = Detector("pca").fit(pump(minutes[:1000]))
    assert detector.interval_ == pytest.approx(60, rel=0.1)
    alarms = detector.predict(pump(minutes, seed=1))
    assert (
        alarms[(minutes > 1702) & (minutes < 1738)].all() and alarms[minutes < 1690].mean() < 0.01
    )


@quietly
def test_one_far_future_time_leaves_gaps_seen(pump, auto):
    rows = pump(np.r_[0:400, 1000:1400], fault=False)
    odd = rows.rename(index={rows.index[100]: pd.Timestamp("2099-01-01")})
    expected = auto.decision_function(rows[400:])
    streamed = np.r_[(stream := auto.stream()).update(odd), stream.flush()]
    for scores in (auto.decision_function(odd).to_numpy(), streamed):
        assert np.flatnonzero(np.isnan(scores)).tolist() == [100]
        np.testing.assert_allclose(scores[400:], expected, 1e-3)


def test_an_hours_file_is_judged_by_shorter_windows(pump, auto):
    plant = pump(seed=1)
    assert not any(auto.predict(plant[i : i + 60]).any() for i in range(1000, 1600, 60))
    assert_finds_only_the_fault(auto, plant[1690:1750])


@quietly
@pytest.mark.parametrize("method", ["auto", "cyfa"])
def test_a_run_too_short_is_not_judged_unless_it_is_wild(pump, method, watch, tsad, tmp_path):
    plant = pump().assign(aux2=pump(seed=1)["aux"])  # the shape that other tests have compiled
    detector, rows = (
        Detector(method).fit(plant),
        plant.iloc[np.r_[0:300, 400:410, 500:510, 600:900]],
    )
    rows.iloc[310:320, 0] = 99999
    with pytest.warns(UserWarning, match="20 rows.*not judged"):
        scores = detector.decision_function(rows)
    assert np.flatnonzero(scores.isna()).tolist() == list(range(300, 310))
    events = detector.detect(rows)
    assert events.query("kind == 'missing'")["end"].tolist() == list(rows.index[[300, 310, 320]])
    (event,) = events.query("kind != 'missing'").itertuples()
    assert (event.start, event.end, event.channels) == (rows.index[310], rows.index[319], ["flow"])
    assert "4 events" in report.render("", detector.examine(rows))
    assert_streams_as_a_batch(detector, rows, tmp_path)
    assert watch(detector, rows)[1]["score"].isna().sum() == 10
    rows.assign(label=(rows["flow"] > 100).astype(int)).to_csv("a.csv")
    assert "Not judged: 10" in tsad("score", "model", "a.csv", "--no-report", "--out", "out").out
    np.testing.assert_allclose(pd.read_csv("out/scores.csv")["score"], scores, 1e-4)
    assert "10 rows have no score" in tsad("evaluate", "out/scores.csv", "--labels", "a.csv").err


@quietly
def test_a_logger_that_slows_down_is_no_longer_judged(pump, auto):
    scores = auto.decision_function(pump(np.r_[0:600, 600:1000:5]))
    assert scores[:600].notna().all() and scores[610:].isna().all()


@quietly
def test_words_are_states_and_an_unseen_one_is_an_anomaly(pump, watch, tsad):
    plant = pump().drop(columns=["temp", "aux"])
    plant["pump"] = np.where(np.sin(2 * np.pi * MINUTES / 50) > 0, "ON", "OFF")
    plant["mode"] = np.array(["LOW", "MID", "HIGH"])[MINUTES // 100 % 3]
    plant.iloc[900, 2] = "TRIP"
    detector = Detector().fit(plant[:1000])
    assert detector.columns_.states["pump"] == {"off": 0, "on": 1, "trip": 2}
    assert_finds_only_the_fault(detector, plant)
    plant.iloc[1300, 3] = "SERVICE"
    with pytest.warns(UserWarning, match="'mode' has states that training never saw.*'service'"):
        scores = detector.decision_function(plant)
    assert [names[0] for names in detector.detect(plant)["channels"]] == ["mode", "flow"]
    later = plant[1150:]  # its words come in another order
    np.testing.assert_allclose(
        watch(detector, later)[1]["score"], detector.decision_function(later), 1e-3
    )
    plant.to_csv("a.csv")  # a word that the file holds only after the training rows is unseen too
    tsad("detect", "a.csv", "--train-rows", 1000, "--no-report", "--out", "out")
    np.testing.assert_allclose(pd.read_csv("out/scores.csv")["score"], scores, 1e-4)


STEPS = st.sampled_from([0, 0, 0.2, 0.5, 0.8, 1, 1, 1, 1.3, 2, 3, 40, -0.5, -2, -50, np.nan])


@settings(max_examples=300)
@given(st.lists(STEPS, min_size=2, max_size=40), st.sampled_from([None, -0.1]), st.randoms())
def test_any_times_are_placed_alike_in_any_pieces(steps, phase, random):
    timing = Timing(
        1.0, "numbers", 1.1, 10.0, False, [False, True], [-9, -9], [9, 9], phase, 3.0, True
    )
    seconds = np.nancumsum([0, *steps]) + np.array([0, *steps]) * 0
    values = np.array([random.choices([1.0, 2.0, 2.0, np.nan, 99.0], k=2) for _ in seconds])

    def placed(cuts):
        resampler = Resampler(timing, 10.0)
        pieces = zip(np.split(values, cuts), np.split(seconds, cuts), strict=True)
        return joined([*(resampler.feed(*piece) for piece in pieces), resampler.close(2)])

    whole, single = placed([]), placed(range(1, len(seconds)))
    for ours, theirs in zip(whole, single, strict=True):
        np.testing.assert_allclose(ours, theirs)
    assert len(whole.slots) == len(seconds) and (np.diff(whole.slots) >= 0).all()
    assert set(whole.slots) == set(whole.slots[whole.own]) <= set(range(len(whole.values)))
