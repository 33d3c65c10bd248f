"""The alarms that users get. The pump has a fifth channel, so that its programs are shared."""

import functools
import json
import warnings

import numpy as np
import pandas as pd
import pytest

from tsad_jax import Detector, InputError, synthetic
from tsad_jax.reading.columns import Columns

pytestmark = pytest.mark.filterwarnings("ignore:Missing or infinite")
tuned = pytest.mark.parametrize("method", ["auto", "vace", "oraclead", "cyfa"])
MINUTE = np.arange(4000)
TRAIN, FAULT = 2000, (3500, 3540)


def during(start, stop):
    return (start <= MINUTE) & (stop > MINUTE)


@pytest.fixture(scope="module")
def healthy(pump):
    return pump(MINUTE, fault=False).assign(load=np.random.default_rng(9).normal(50, 1, 4000))


@pytest.fixture(scope="module")
def plant(healthy):
    return healthy.assign(flow=healthy.flow - 6 * during(*FAULT))


@pytest.fixture(scope="module")
def fitted(healthy):
    return functools.cache(lambda method: Detector(method).fit(healthy[:TRAIN]))


def found(detector, frame):
    """Each event as its kind, first channel, first row and one past its last."""
    events, row = detector.detect(frame), frame.index.get_loc
    return [(e.kind, e.channels[0], row(e.start), row(e.end) + 1) for e in events.itertuples()]


def near(kind, channel, first, stop):
    return kind, channel, pytest.approx(first, abs=5), pytest.approx(stop, abs=5)


DROP = near("anomaly", "flow", *FAULT)


@tuned
def test_faults_have_true_edges_and_a_reason(fitted, plant, method):
    detector = fitted(method)
    twice = plant.assign(flow=plant.flow - 6 * during(3400, 3440))
    assert found(detector, twice) == [near("anomaly", "flow", 3400, 3440), DROP]
    words = detector.detect(plant)["reason"].item().split()
    assert words[:4] == ["flow", "is", "low", "by"] and 5 < float(words[4].rstrip(":")) < 7
    assert abs(detector.predict(plant).sum() - 40) <= 5


@tuned
def test_a_shift_stays_in_alarm_and_hides_no_other_channel(fitted, plant, method):
    detector, late = fitted(method), plant.assign(temp=plant.temp + 5 * during(3200, 4000))
    assert found(detector, late) == [near("shift", "temp", 3200, 4000), DROP]
    early = plant.assign(temp=plant.temp + 5 * during(2200, 4000))
    (kind, channel, first, stop), later = found(detector, early)
    assert (kind, channel, first) == near("shift", "temp", 2200, 0)[:3] and later == DROP
    assert 3100 < stop < 3300 and "taken as normal from" in detector.detect(early)["reason"][0]


@tuned
@pytest.mark.parametrize(("name", "slope"), [("aux", 0.003), ("temp", 0.004), ("flow", 0.002)])
def test_wear_is_told_once_and_hides_no_fault(fitted, plant, method, name, slope):
    worn = plant.assign(**{name: plant[name] + slope * (MINUTE - TRAIN).clip(0)})
    drift, fault = found(fitted(method), worn)
    assert drift[:2] == ("drift", name) and fault == DROP


@tuned
def test_a_dead_sensor_and_a_hole_are_missing_and_no_alarm(fitted, plant, method):
    dead = plant.assign(temp=plant.temp.mask(during(2200, 2500)))
    assert found(fitted(method), dead) == [("missing", "temp", 2200, 2500), DROP]
    hole, fault = fitted(method).detect(plant[~during(2200, 2500)]).itertuples()
    assert (hole.kind, hole.start, hole.end) == ("missing", *plant.index[[2199, 2500]])
    assert fault.channels[0] == "flow"


def test_rounding_is_not_a_stuck_sensor_but_a_halt_at_a_round_number_is(plant):
    quiet = 2.98 + 0.004 * np.sin(MINUTE / 9) + np.random.default_rng(0).normal(0, 3e-4, 4000)
    frame = plant.assign(aux=np.where(MINUTE < TRAIN, quiet.round(6), quiet.round(2)))
    frame.loc[during(2600, 2700), "temp"] = 60.0
    detector = Detector().fit(frame[:TRAIN])
    stuck, fault = found(detector, frame)
    assert stuck == near("anomaly", "temp", 2600, 2700) and fault == DROP


def test_the_demo_has_three_events_with_their_reasons():
    frame = synthetic.demo_plant()
    detector = Detector().fit(frame[: synthetic.TRAIN_ROWS])
    faults = synthetic.DEMO_FAULTS.values()
    expected = [near("anomaly", frame.columns[1 + x.channels[0]], x.start, x.stop) for x in faults]
    assert found(detector, frame.set_index("time")) == expected
    reasons = zip(detector.detect(frame)["reason"], ("is low", "rhythm", "is stuck"), strict=True)
    assert all(words in reason for reason, words in reasons)


def test_noise_and_parting_are_named(fitted, healthy):
    noise = np.random.default_rng(1).normal(0, 1.5, 4000) * during(2500, 2620)
    mirrored = healthy.pressure.mask(during(3300, 3450), 10 - healthy.pressure)
    events = fitted("auto").detect(healthy.assign(aux=healthy.aux + noise, pressure=mirrored))
    assert "aux is noisier" in events["reason"][0] and "has parted from" in events["reason"][1]
    assert set(events["channels"][1][:2]) == {"flow", "pressure"}


def test_a_trend_is_normal_and_a_dip_in_it_is_not(healthy):
    rising = 100 + 0.05 * MINUTE + 2.5 * healthy.aux - 40 * during(3700, 3711)
    frame = healthy.assign(aux=rising)
    drift, dip = found(Detector().fit(frame[:TRAIN]), frame)
    assert drift[:2] == ("drift", "aux") and dip == near("anomaly", "aux", 3700, 3711)


def test_a_load_that_follows_the_local_clock_and_the_week(healthy):
    hours = pd.date_range("2024-05-20", periods=4000, freq="h", tz="Europe/Berlin")
    working = (hours.hour >= 7) & (hours.hour < 18) & (hours.day_of_week < 5)
    frame = healthy.set_axis(hours).assign(load=healthy.load.to_numpy() + 40 * working)
    frame["temp"] = frame["aux"].to_numpy()[::-1]  # its own period is nearly half a week
    first = hours.get_loc(pd.Timestamp("2024-10-30 08:00", tz=hours.tz))
    frame.iloc[first : first + 8, -1] -= 40  # a Wednesday that looks like a Sunday
    ((kind, channel, start, stop),) = found(Detector().fit(frame[:TRAIN]), frame)
    assert (kind, channel, start) == ("anomaly", "load", first) and 8 <= stop - first <= 9


@pytest.mark.parametrize("method", ["pca", "cyfa"])
def test_a_requested_rate_holds_under_drift(pump, healthy, method):
    detector = Detector(method, false_alarm_rate=0.02).fit(healthy[:TRAIN])
    later = pump(range(8000), 1, False).assign(load=np.random.default_rng(2).normal(50, 1, 8000))
    assert 0.005 < detector.predict(later).mean() < 0.04
    assert detector.predict(later.assign(load=later.load + np.arange(8000) / 500)).mean() < 0.04


def test_without_adapting_the_threshold_alone_decides(fitted, plant, tmp_path):
    fitted("auto").save(tmp_path)
    Detector.load(tmp_path).set_params(adapt=False).save(tmp_path)
    detector, worn = Detector.load(tmp_path), plant.assign(aux=plant.aux + MINUTE / 500)
    result = detector.examine(worn)
    np.testing.assert_array_equal(result.alarms, result.scores > detector.threshold_)
    assert set(result.thresholds) == {np.float32(detector.threshold_)}
    assert fitted("auto").examine(worn).thresholds[-1] > 2 * detector.threshold_


@pytest.mark.parametrize("method", ["auto", "cyfa"])
def test_a_stream_gives_every_kind_of_event_as_a_batch_does(fitted, plant, method, tmp_path):
    frame = plant.assign(
        temp=plant.temp + 5 * during(3200, 4000),
        aux=plant.aux + 0.003 * (MINUTE - TRAIN).clip(0),
        load=plant.load.mask(during(2300, 2400)),
    )[~during(2600, 2700) & (MINUTE >= TRAIN)]
    detector, given, alarms, sizes = fitted(method), 0, [], []
    stream, batch = detector.stream(), detector.examine(frame)
    for size in np.resize([1, 37, 200, 7], 32):
        stream.update(frame[given : given + size])
        given, alarms = given + size, [*alarms, *stream.alarms]
        stream.save(tmp_path / "state")
        stream = detector.stream(tmp_path / "state")
        sizes.append((tmp_path / "state").stat().st_size)
    stream.flush()
    assert [*alarms, *stream.alarms] == batch.alarms.tolist()
    pd.testing.assert_frame_equal(stream.events, batch.event_table(), rtol=1e-3, check_dtype=False)
    assert set(stream.events["kind"]) == {"anomaly", "shift", "drift", "missing"}
    assert max(sizes) < 400_000


@tuned
def test_accepted_rows_are_normal_and_other_faults_are_not(fitted, plant, method, tmp_path):
    fitted(method).save(tmp_path)
    detector = Detector.load(tmp_path)
    seen, again = (
        plant.assign(temp=plant.temp + 5 * during(*x)) for x in [(2200, 2400), (3300, 3800)]
    )
    scores = detector.decision_function(again)
    with pytest.raises(InputError):
        detector.accept(seen.drop(columns="aux"))
    assert len(found(detector, seen)) == 2
    detector.accept(seen[2100:2500]).save(tmp_path)
    detector = Detector.load(tmp_path)
    assert found(detector, seen) == found(detector, again) == [DROP]
    pd.testing.assert_series_equal(detector.decision_function(again), scores)


def test_accepting_a_stray_cell_a_drift_or_an_exact_period_hides_nothing_else(
    fitted, healthy, plant, tmp_path
):
    fitted("auto").save(tmp_path)
    detector, stray = (
        Detector.load(tmp_path),
        healthy.assign(flow=healthy.flow.mask(during(2300, 2301), -9999)),
    )
    assert found(detector, stray) == [("anomaly", "flow", 2300, 2301)]
    assert "is low: -9999, where" in detector.detect(stray)["reason"].item()
    worn = healthy.assign(aux=healthy.aux + 0.003 * (MINUTE - TRAIN).clip(0))
    detector.accept(stray).accept(worn)
    assert found(detector, stray) == found(detector, worn) == []
    jump = plant.assign(aux=plant.aux + 4 * during(2500, 2540))
    assert found(detector, jump) == [near("anomaly", "aux", 2500, 2540), DROP]
    assert found(detector.accept(plant, [plant.index[[3500, 3539]].tolist()]), plant) == []


def test_stray_cells_that_recur_hide_no_fault(fitted, plant):
    frame = plant.assign(flow=plant.flow.mask((MINUTE % 100 == 50) & (MINUTE < 3400), -9999))
    assert found(fitted("auto"), frame)[-1] == DROP


def test_a_huge_fault_hides_no_small_one_soon_after(fitted, healthy):
    frame = healthy.assign(
        temp=healthy.temp + 20 * during(3360, 3400), flow=healthy.flow - 2 * during(*FAULT)
    )
    assert found(fitted("auto"), frame) == [near("anomaly", "temp", 3360, 3400), DROP]


def test_a_stopped_machine_raises_nothing(plant):
    running = ~(during(500, 700) | during(2500, 2800))
    frame = plant.drop(columns="load").mul(running, axis=0).assign(on=running.astype(int))
    with warnings.catch_warnings(action="ignore"):
        detector = Detector("cyfa", columns=Columns(running="on")).fit(frame[:TRAIN])
    assert found(detector, frame) == [DROP]


def test_the_commands_accept_rows_and_set_a_threshold(fitted, plant, tsad):
    fitted("pca").save("model")
    plant.to_csv("plant.csv")

    def events(*options):
        assert (
            tsad("score", "model", "plant.csv", "--no-report", "--out", "out", *options).status == 0
        )
        return pd.read_csv("out/events.csv")

    assert events()[["kind", "channels"]].to_numpy().tolist() == [["anomaly", "flow"]]
    assert list(pd.read_csv("out/scores.csv")) == ["time", "score", "alarm", "threshold"]
    threshold = json.loads(tsad("threshold", "model").out)
    assert tsad("threshold", "model", 1e9).status == 0 and events().empty
    assert tsad("threshold", "model", "nan").status == 2
    tsad("threshold", "model", threshold)
    assert tsad("accept", "model", "plant.csv", "--rows", "2030-01-01..2030-01-02").status == 2
    assert len(events()) == 1
    period = f"{plant.index[3490]}..{plant.index[3550]}"
    assert tsad("accept", "model", "plant.csv", "--rows", period).status == 0 and events().empty
