import numpy as np
import pandas as pd
import pytest

from tsad_jax import Detector
from tsad_jax.reading.frames import as_table
from tsad_jax.reading.wall_clock import wall_clock


def times(day, count=400, step="15min"):
    return pd.date_range(day, periods=count, freq=step, tz="Europe/Berlin")


def seconds(index):
    return (index.tz_localize(None) - pd.Timestamp(0)).total_seconds().to_numpy()


def clock_of(stamps):
    frame = pd.DataFrame({"time": stamps, "flow": np.sin(np.arange(len(stamps)))})
    return wall_clock(as_table(frame, None, None))


@pytest.mark.parametrize("day", ["2024-03-29", "2024-10-25"])
@pytest.mark.parametrize(
    "written",
    [
        lambda t: t,
        lambda t: t.tz_localize(None),
        lambda t: t.map(pd.Timestamp.isoformat),
        lambda t: t.strftime("%d/%m/%Y %H:%M:%S %z"),
        lambda t: t.strftime("%Y-%m-%dT%H:%M:%S%z[Europe/Berlin]"),
        lambda t: t.strftime("%d.%m.%Y %H:%M"),
        lambda t: t.strftime("%Y%m%d%H%M").astype(int),
    ],
)
def test_the_clock_is_the_one_on_the_wall_across_a_change(day, written):
    np.testing.assert_array_equal(clock_of(written(times(day))), seconds(times(day)))


def test_epochs_are_utc_and_times_without_dates_have_no_clock():
    utc = seconds(times("2024-03-29").tz_convert("UTC"))
    np.testing.assert_array_equal(clock_of(1000 * utc), utc)
    for stamps in (
        np.arange(400.0),
        times("2024-03-01").strftime("%H:%M"),
        pd.to_timedelta(range(400), "h"),
    ):
        assert clock_of(stamps) is None


@pytest.mark.parametrize("piece", [1, 37])
def test_the_grid_has_one_clock_in_batch_and_live(pump, piece, tmp_path, monkeypatch):
    detector = Detector("pca").fit(pump().assign(more=lambda x: x["aux"] ** 2))
    index = times("2024-03-31 01:00", 120, "1min")
    frame = pump(range(120)).assign(more=9.0).set_axis(index).drop(index[[20, 21, 22, 90]])
    model = detector.model_
    np.testing.assert_array_equal(model.clean(model.table(frame))[1].clock, seconds(index))

    monkeypatch.setattr(type(model), "needs_clock", True)
    stream = detector.stream()
    for start in range(0, len(frame), piece):
        stream.update(frame[start : start + piece])
        last = stream._resampler.memory.rows
        assert len(stream._clock) == len(stream._rows)
        np.testing.assert_array_equal(
            stream._clock, seconds(index)[last - len(stream._rows) : last]
        )
        if start == 37:
            stream.save(tmp_path / "state")
            stream = detector.stream(tmp_path / "state")
