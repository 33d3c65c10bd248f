"""`Profile`: what the alarms know of normal rows, besides the method's scores."""

import dataclasses
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.calendar import Calendar
from tsad_common.alarms.filters import Flags, lasted
from tsad_common.alarms.levels import Habits, Levels
from tsad_common.alarms.rounding import coarsest_grid, is_fine
from tsad_common.alarms.stuck import LIVE_ROWS
from tsad_common.alarms.views import FORECAST, LAGS, LEVEL, Rows, Views, unrelated

SURPRISE_ROWS = 8
STEP_LAGS = 1, 4

_PARTS, _CELLS_LEARNT, _FEWEST_ROWS_LEARNT = 8, 1 << 19, 4096
_QUICK_GAIN, _SLOW_GAIN, _QUICK_IF_WITHIN = 0.5, 0.12, (1.1, 1.4, 1.4)
_ROAMING, _TRENDING, _STEADY_TREND, _FORECAST_SLACK = 1.5, 0.7, 0.95, 1.5
_LEAST_REACH, _LEAST_SPREAD = 0.1, 0.03  # in standard deviations of the channel
_LEAST_NEAR, _LEAST_WANDER, _LEAST_TOLERANCE, _TOLERANCE = 0.2, 0.1, 0.6, 1.5  # in reaches
_SURPRISE_QUANTILE, _SURPRISE_MARGIN = 0.98, 0.5
_RANGE_IN_SD = 2.0


@dataclasses.dataclass(frozen=True)
class Profile:
    """How each view of each channel behaved in training.

    A view's *reach* is a distance from its median that it came to in two of eight stretches of the
    training rows. The fields after it are in that unit.

    Attributes:
        views: The three views.
        middle: Each view's median, [3, C].
        reach: Its reach, [3, C].
        near: The same distance, taken from its followed level, [3, C].
        wander: How far that level went from the median, [3, C].
        roams: How far it may go before the scores are put down to drift, [3, C].
        habits: What its level is followed by.
        weights: What brings each channel's forecast error to unit spread, [C].
        surprise: The median of the channels' joint forecast error, and a rare value of it, [2].
            They are 0 if nothing is known of forecasts.
        steps: Each channel's mean squared change over 1 and 4 rows, [2, C].
        switches: Which channels took at most two values, [C].
        live: Which never stood still, and so can be found stuck, [C].
        rounding: The coarsest decimal step to which each might be rounded, [C].
        fine: Which were recorded far more finely than that, [C].
        calendar: The daily and weekly rhythms, which are taken out before all else.
    """

    views: Views
    middle: Rows
    reach: Rows
    near: Rows
    wander: Rows
    roams: Rows
    habits: Habits
    weights: Rows
    surprise: Rows
    steps: Rows
    switches: Flags
    live: Flags
    rounding: NDArray[np.float64]
    fine: Flags
    calendar: Calendar | None = None

    @classmethod
    def learnt(cls, rows: Rows, ages: NDArray[np.intp], rhythm: Rows | None = None) -> Self:
        """The profile of centred normal `rows` [T, C], less any `rhythm` [T, C].

        `ages` [T] says how many rows of its run come before each.
        """
        low, high = rows.min(axis=0), rows.max(axis=0)
        still = lasted((rows[1:] == rows[:-1]) & (ages[1:, None] > 0), 0).max(axis=0, initial=0)
        traits: dict[str, Any] = {"live": still < LIVE_ROWS - 1}
        traits |= {"switches": ((rows == low) | (rows == high)).all(axis=0)}
        traits |= {"rounding": (step := coarsest_grid(high - low)), "fine": is_fine(rows, step)}
        rows, ages = _sampled(rows if rhythm is None else rows - rhythm, ages)
        views, residuals = Views.learnt(rows, ages)
        residuals[ages < LAGS, FORECAST] = 0
        middle = np.median(residuals[:: len(rows) // _FEWEST_ROWS_LEARNT + 1], axis=0)
        reach = np.maximum(recurring(residuals - middle), _LEAST_REACH)
        u = (residuals - middle) / reach
        habits, near, wander, roams = _followed(u, np.maximum(_LEAST_REACH / reach, _LEAST_NEAR))
        weights = reach[FORECAST] / np.maximum(residuals[:, FORECAST].std(axis=0), _LEAST_SPREAD)
        weights *= ~traits["switches"]
        squares = np.r_[np.zeros(SURPRISE_ROWS - 1), u[:, FORECAST] ** 2 @ weights**2]
        usual, rare = np.quantile(joint_surprise(squares), [0.5, _SURPRISE_QUANTILE])
        surprise = np.array([usual, rare + _SURPRISE_MARGIN * (rare - usual)], np.float32)
        z = views.standardised(rows)
        steps = np.stack([np.square(z[n:] - z[:-n]).sum(axis=0) / len(z) for n in STEP_LAGS])
        return cls(
            views, middle, reach, near, wander, roams, habits, weights, surprise, steps, **traits
        )

    @classmethod
    def of_ranges(cls, normal: NDArray[np.float64], live: Flags) -> Self:
        """A profile of levels alone, for a model that kept only its centred `normal` range."""
        channels, half = len(live), (normal[1] - normal[0]) / 2
        middle, spread = (x.astype(np.float32) for x in (normal.mean(axis=0), half / _RANGE_IN_SD))
        ones, none = np.ones((3, channels), np.float32), np.zeros(channels, np.float32)
        reach = _RANGE_IN_SD * ones
        reach[LEVEL + 1 :] = np.finfo(np.float32).max  # the other views say nothing
        return cls(
            Views(middle, spread, *unrelated(channels)),
            middle=0 * ones,
            reach=reach,
            near=ones,
            wander=ones,
            roams=ones,
            habits=Habits(_SLOW_GAIN * ones, _TOLERANCE * ones, ones),
            weights=none,
            surprise=np.zeros(2, np.float32),
            steps=np.stack([none, none]),
            switches=spread == 0,
            live=live,
            rounding=coarsest_grid(2 * half),
            fine=np.zeros(channels, bool),
        )


def joint_surprise(squares: NDArray[Any]) -> Rows:
    """The root of the mean of each 8 successive `squares`, [N + 7], as [N]."""
    sums = np.convolve(squares, np.ones(SURPRISE_ROWS), "valid")
    return np.sqrt(sums / SURPRISE_ROWS).astype(np.float32)


def _sampled(rows: Rows, ages: NDArray[np.intp]) -> tuple[Rows, NDArray[np.intp]]:
    """Of very many rows, one stretch from each part."""
    each = max(_CELLS_LEARNT // rows.shape[1], _FEWEST_ROWS_LEARNT) // _PARTS
    if len(rows) <= each * _PARTS:
        return rows, ages
    kept = np.linspace(0, len(rows) - each, _PARTS).astype(int)[:, None] + np.arange(each)
    return rows[kept.ravel()], np.minimum(ages[kept], np.arange(each)).ravel()


def recurring(x: Rows, rank: int = 2) -> Rows:
    """The size that `x` [T, ...] reaches in `rank` of its parts. One odd event does not set it."""
    peaks = [np.abs(part).max(axis=0, initial=0) for part in np.array_split(x, _PARTS)]
    return np.sort(peaks, axis=0)[-rank]


def _followed(u: Rows, least: Rows) -> tuple[Habits, Rows, Rows, Rows]:
    """The `habits`, `near`, `wander` and `roams` of the views `u` [T, 3, C], by the better gain."""
    both, ever = np.stack([u, u], axis=1), np.full((2, *u.shape[1:]), np.inf, np.float32)
    gains = np.float32([_QUICK_GAIN, _SLOW_GAIN])[:, None, None]
    follower = Levels.at_rest(ever.shape)
    levels, _, places = follower.feed(both, Habits(gains, ever, ever))
    means = Levels.at_rest(ever.shape).blocks.feed(both)[0].mean(axis=1)
    nears, errors = recurring(both - levels[places]), recurring(means - levels[:-1])
    quick = nears[0] < np.array(_QUICK_IF_WITHIN)[:, None] * nears[1]
    gain, near, error, wander, home = (
        np.where(quick, *x)
        for x in (gains, nears, errors, recurring(levels, 1), recurring(means, 1))
    )
    near = np.maximum(near, least)
    near[LEVEL + 1 :] = near[LEVEL + 1 :].clip(1)
    tolerance = np.maximum(_TOLERANCE * error, _LEAST_TOLERANCE * near.clip(max=1))
    tolerance[FORECAST] *= _FORECAST_SLACK  # a forecast magnifies a slow change of level
    # A trend ends at the edge of its range, so it leaves that at once.
    time, path = np.linspace(-1, 1, len(levels)), levels[:, 0] - levels[:, 0].mean(axis=0)
    along = np.tensordot(time, path, 1) ** 2
    trends = along > _STEADY_TREND**2 * np.square(time).sum() * np.square(path).sum(axis=0)
    roams = np.where(trends, _TRENDING, _ROAMING) * (wander + _LEAST_WANDER)
    return Habits(gain, tolerance, np.minimum(tolerance, home)), near, wander + _LEAST_WANDER, roams
