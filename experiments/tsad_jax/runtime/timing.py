"""`Timing`: what a model knows of time, as it learnt it from its training rows."""

import dataclasses
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tsad_common.errors import InputError
from tsad_jax.reading.intervals import (
    STEPS_TO_A_GAP,
    TIMES_SAMPLED,
    in_words,
    is_even,
    quiet_phase,
    steps_of,
    usual_step,
)
from tsad_jax.reading.table import TimeKind
from tsad_jax.reading.times import Floats

FOR_EVER = 2**31
"""The rows for which a reading holds if its channel is logged only on change."""

READINGS_MISSED = 3
"""A channel on a clock of its own is missing once this many of its readings have not come."""

ROWS_TO_SHOW_A_PACE = 64

_SLACK, _NEARBY, _MOST_ROWS_TO_A_STEP = 1.1, 0.75, 100
_FEWER_READINGS, _EARLY, _LOW_STEPS = 2.2, 0.001, 0.4
_VALUES_OF_A_SENSOR, _QUIET_SPELLS, _BEYOND_CHANCE = 30, 5, 0.12
_FEW_VALUES, _FEW_READINGS = 8, 4
# Shares of the rows
_OFF_BEAT, _OFTEN, _SOMETIMES = 0.002, 0.3, 0.05


@dataclasses.dataclass(frozen=True)
class Timing:
    """The even grid of times on which a model sees a series.

    Attributes:
        interval: The time from one row of the grid to the next.
        kind: Whether times are known in "seconds", or are "numbers" in a unit of their own.
        slowest: Data with a longer usual step cannot be judged.
        usual_gap: The longest step in time that is taken for lost rows, and not for a gap.
        chosen: Whether the user chose the interval, and so expects rows to be resampled.
        stepped: Which channels jump between levels, and so are never averaged or interpolated.
        low: Below this a reading is wild, and stands for its whole interval, [C].
        high: The same above.
        phase: If the readings of each interval are pooled, a time at which one begins. Otherwise
            each row of the grid is one row of the data, and the grid begins with each run.
        crowd: The usual number of rows in an interval.
        means: Whether a channel has the mean of its pooled readings, and not the last.
    """

    interval: float
    kind: TimeKind
    slowest: float
    usual_gap: float
    chosen: bool
    stepped: list[bool]
    low: list[float]
    high: list[float]
    phase: float | None = None
    crowd: float = 1.0
    means: bool = False

    @classmethod
    def learnt(
        cls, seconds: Floats, kind: TimeKind, values: NDArray[Any], every: float | None, means: bool
    ) -> Self | None:
        """The timing of the rows `values` [T, C], unless they all have one time."""
        sample, seconds = values[:TIMES_SAMPLED], seconds[:TIMES_SAMPLED]
        pace, staggered = _pace(seconds, np.isfinite(sample))
        if (step := usual_step(pace)) is None:
            return None
        even = is_even(pace)
        longest = step if even else float(np.quantile(steps_of(pace), 0.95))
        if even and not staggered:
            step /= _rows_to_a_stamp(seconds, sample)
        if every and every * _MOST_ROWS_TO_A_STEP < step:
            raise InputError(
                f"--every {in_words(every, kind == 'seconds')} is far finer than the rows, which "
                f"come every {in_words(step, kind == 'seconds')}. Choose a longer interval."
            )
        interval = every or (step if even else float(f"{step:.2g}"))
        gap = STEPS_TO_A_GAP * max(interval, longest)
        finite = np.where(np.isfinite(values), values, np.nan)
        low, high = (np.nan_to_num(x.reduce(finite).astype(float)) for x in (np.fmin, np.fmax))
        timing = cls(
            interval=interval,
            kind=kind,
            # Where rows are logged on change, a quiet spell is no sign of a slower clock.
            slowest=_SLACK * max(interval, longest) if even else gap,
            usual_gap=gap,
            chosen=every is not None,
            stepped=[not (even or means) or _is_stepped(column) for column in sample.T],
            low=(2 * low - high).tolist(),
            high=(2 * high - low).tolist(),
        )
        if even and not staggered and not means and _SLACK * interval > step:
            return timing
        phase = quiet_phase(seconds, interval)
        crowd = np.median(np.unique(np.floor((seconds - phase) / interval), return_counts=True)[1])
        # Means of far fewer readings would be noisier than any in training.
        slowest = min(timing.slowest, _FEWER_READINGS * step) if means and even else timing.slowest
        more: dict[str, Any] = {"phase": phase, "crowd": float(crowd), "means": means}
        return dataclasses.replace(timing, slowest=slowest, **more)

    def with_means(self) -> Self:
        """This grid, with each of its rows the mean of an interval."""
        phase = -_EARLY * self.interval if self.phase is None else self.phase
        return dataclasses.replace(self, phase=phase, means=True)

    def check(self, seconds: Floats, kind: TimeKind) -> None:
        """Refuse times that are coarser than the model's, or of another kind; report finer ones."""
        if not len(steps := steps_of(seconds)):
            return
        step = (is_even(seconds) and usual_step(seconds)) or float(np.quantile(steps, _LOW_STEPS))
        if step > self.slowest:  # times may be written coarsely
            step /= np.median(np.unique(seconds[:TIMES_SAMPLED], return_counts=True)[1])
        own = in_words(step, kind == "seconds")
        ours = in_words(self.interval, self.kind == "seconds")
        if kind != self.kind and not 1 / _SLACK < step * self.crowd / self.interval < _SLACK:
            kinds = {"seconds": "dates or times of day", "numbers": "plain numbers"}
            raise InputError(
                f"The model's times are {kinds[self.kind]}, {ours} apart, but these are "
                f"{kinds[kind]}, {own} apart. Give times of the same kind or, if the rows are at "
                "the model's interval, use --time none."
            )
        sure = len(seconds) >= ROWS_TO_SHOW_A_PACE or steps.min() > self.slowest
        if step > self.slowest and sure and self.slowest < self.interval:
            raise InputError(
                f"The rows come every {own}, but the model was fitted on means of {self.crowd:.0f} "
                f"rows in each {ours}. Give rows that close together, or fit again without --means."
            )
        if step > self.slowest and sure:
            raise InputError(
                f"The rows come every {own}, but the model was fitted on a row every {ours}. Give "
                f"rows that close together, or fit again with --every {own.replace(' ', '')}."
            )
        if self.phase is None and _SLACK * step < self.interval and sure and not self.chosen:
            message = f"The rows come every {own}, and are resampled to the model's {ours}."
            message += " If its training rows were means, add --means."
            warnings.warn(message, stacklevel=2)


def warn_if_uneven(seconds: Floats, max_gap: float) -> None:
    """For a model that has no `Timing`, but whose gap is by default ten of its intervals."""
    steps = steps_of(seconds) * STEPS_TO_A_GAP / max_gap
    if len(steps) and np.mean(np.abs(steps - 1) > 0.5) > 2 * _SOMETIMES:
        warnings.warn(
            "This model does not know its interval, so rows are taken as they come, and these seem "
            "to have another or uneven ones. Fit it again to have rows placed by their times.",
            stacklevel=2,
        )


def held_channels(values: NDArray[Any], names: list[str]) -> dict[str, int]:
    """For each channel that is logged seldom, for how many rows of `values` a reading holds."""
    values, held = values[:TIMES_SAMPLED], {}
    good = np.isfinite(values)
    logged = good[good.any(axis=1)]  # a row without any reading is an outage, or was lost
    for place in np.flatnonzero(logged.sum(axis=0) < (1 - _SOMETIMES) * len(logged)):
        rows, readings = np.flatnonzero(logged[:, place]), values[good[:, place], place]
        spacings = np.diff(rows)
        slow = len(rows) >= _FEW_READINGS and is_even(rows) and np.median(spacings) > 1
        if slow and np.mean(spacings > READINGS_MISSED * np.median(spacings)) < _OFF_BEAT:
            held[names[place]] = int(READINGS_MISSED * np.median(spacings))
        elif slow or (len(rows) and (_is_rare(rows, len(logged)) or _changes_only(readings))):
            # A set point may rest for any time, but a sensor that is still for too long is dead.
            sensor = len(np.unique(readings)) > _VALUES_OF_A_SENSOR
            held[names[place]] = int(_QUIET_SPELLS * spacings.max()) if sensor else FOR_EVER
    return held


def same_readings(rows: NDArray[Any], others: NDArray[Any]) -> NDArray[np.bool_]:
    """Which of `rows` [N, C] equal their `others`, missing cells included, [N]."""
    return np.isclose(rows, others, rtol=0, atol=0, equal_nan=True).all(axis=1)


def _is_rare(rows: NDArray[np.intp], total: int) -> bool:
    """Whether readings are few and apart, unlike those of a sensor that died."""
    apart = len(rows) < _FEW_READINGS or np.mean(np.diff(rows) > 1) > 0.5
    return bool(apart) and 2 * len(rows) < total


def _changes_only(readings: NDArray[Any]) -> bool:
    """Whether each reading differs from the last by more than chance has it, as with a deadband."""
    changes = np.abs(np.diff(readings))
    smallest, usual = np.quantile(changes, [0.02, 0.5]) if len(changes) else (0, 0)
    return bool(smallest > _BEYOND_CHANCE * usual)


def _pace(seconds: Floats, good: NDArray[np.bool_]) -> tuple[Floats, bool]:
    """The times that set the interval, and whether channels are read at different moments."""
    read = good[:, good.sum(axis=0).argmax()]
    own = seconds[read]
    if read.all() or not is_even(own):
        return seconds, False
    step, others = usual_step(own) or 0.0, seconds[~read & good.any(axis=1)]
    after = own.searchsorted(others).clip(1, len(own) - 1)
    nearest = np.minimum(np.abs(others - own[after - 1]), np.abs(own[after] - others))
    staggered = np.sum(nearest < _NEARBY * step) > _OFF_BEAT * len(seconds)
    return (own, True) if staggered else (seconds, False)


def _rows_to_a_stamp(seconds: Floats, values: NDArray[Any]) -> float:
    """Above 1 where times are written more coarsely than rows come, as without their seconds."""
    again = np.flatnonzero(np.diff(seconds) == 0)
    new = np.sum(~same_readings(values[again], values[again + 1]))
    if new < _OFTEN * len(seconds):
        return 1.0
    counts = np.unique(seconds, return_counts=True)[1]
    usual = np.median(counts)
    return float(usual if np.mean(counts == usual) > 1 - _OFTEN else counts.mean())


def _is_stepped(column: NDArray[Any]) -> bool:
    readings = column[np.isfinite(column)]
    few = len(np.unique(readings)) <= _FEW_VALUES
    return bool(few or np.mean(readings[1:] == readings[:-1]) > 0.5)
