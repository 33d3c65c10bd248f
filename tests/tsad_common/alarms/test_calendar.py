import numpy as np
import pytest

from tsad_common.alarms.calendar import Calendar, Rhythm

HOUR, DAY, MONDAY = 3600, 86400, 1_709_510_400
NOISE = 0.1


def plant(days, interval, first=0, seed=0):
    """The clock, and each channel's rhythm and readings: noise, a wave, shifts, one busy day."""
    clock = MONDAY + np.arange(first * DAY, (first + days) * DAY, interval, dtype=float)
    hour, day = clock % DAY / HOUR, (clock - MONDAY) // DAY % 7
    shift = (hour >= 6) & (hour < 18)
    rhythms = np.c_[
        0 * hour, np.sin(hour * np.pi / 12), 3 * shift * (day < 5), 3 * shift * (day == 2)
    ]
    noise = np.random.default_rng(seed).normal(0, NOISE, rhythms.shape)
    return clock, rhythms, (rhythms + noise).astype(np.float32)


def worst_error(calendar, interval, channels=slice(None)):
    clock, rhythms, _ = plant(7, interval, first=70)
    errors = (rhythms - calendar.expected(clock))[:, channels]
    return np.abs(errors - np.median(errors, axis=0)).max()


@pytest.mark.parametrize(("days", "interval"), [(28, HOUR), (21, 900), (14, 60)])
def test_each_channel_gets_the_simplest_rhythm_despite_a_trend_and_faults(days, interval):
    clock, _, rows = plant(days, interval)
    rows += np.linspace(0, 5, len(rows), dtype=np.float32)[:, None]
    rows[len(rows) // 3 :][: 3 * HOUR // interval] += 20
    rows[-5], rows[40:45] = 32767, np.nan
    jitter = np.random.default_rng(0).uniform(-2, 2, len(clock))
    calendar = Calendar.learnt(rows, clock + jitter, interval)
    assert calendar.rhythms.tolist() == list(Rhythm)
    assert worst_error(calendar, interval) < 6 * NOISE
    assert not calendar.expected(clock)[:, 0].any()
    assert not calendar.expected(np.array([np.nan])).any()


def test_rows_of_a_second_give_a_bounded_profile_with_sharp_steps():
    clock, _, rows = plant(3, 1)
    calendar = Calendar.learnt(rows[:, :3], clock, 1)
    assert calendar.profiles.shape == (7, 1440, 2)
    later, rhythms, _ = plant(1, 1, first=3)
    assert np.ptp(rhythms[:, :3] - calendar.expected(later), axis=0).max() < NOISE
    assert calendar.knows(MONDAY + DAY * np.array([4.5, 5.5])).tolist() == [True, False]


def test_what_too_few_days_can_teach():
    def rhythms(days):
        clock, _, rows = plant(days, 900)
        calendar = Calendar.learnt(rows[:, :3], clock, 900)
        return calendar and calendar.rhythms.tolist()

    assert [rhythms(days) for days in (2.5, 4, 8)] == [None, [0, 1, 1], [0, 1, 2]]


@pytest.mark.parametrize("days", [4, 9, 21])
def test_trends_steps_and_other_periods_are_no_rhythm(days):
    clock, _, rows = plant(days, 900)
    t = np.linspace(0, 1, len(clock))
    shapes = np.c_[50 * t, 50 * t**2, 9 * np.exp(-5 * t), 5 * (t > 0.6), np.sin(clock / 5000)]
    rows = np.c_[shapes + rows[:, :1], 0 * t, t].astype(np.float32)
    assert Calendar.learnt(rows, clock, 900) is None


def test_held_out_residuals_are_as_large_as_those_of_new_days():
    clock, _, rows = plant(21, HOUR)
    calendar = Calendar.learnt(rows, clock, HOUR)
    later, _, fresh = plant(21, HOUR, first=21, seed=1)
    new = np.std(fresh - calendar.expected(later), axis=0)
    honest = np.std(rows - calendar.held_out(rows, clock), axis=0)
    assert np.std(rows - calendar.expected(clock), axis=0)[3] < 0.85 * new[3]
    np.testing.assert_allclose(honest, new, rtol=0.15)
