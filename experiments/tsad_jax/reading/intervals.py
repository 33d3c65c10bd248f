"""The interval at which readings come."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_jax.reading.times import DAY, HOUR, Floats

STEPS_TO_A_GAP = 10
TIMES_SAMPLED = 100_000

_JITTER, _MOSTLY_EVEN, _ROUNDING = 0.35, 0.6, 1e-3
_NONE_LOST, _LAGS = 1.9, (8, 32, 128, 512)
_CUTS, _CLEARANCE = 60, 0.05


def steps_of(seconds: Floats) -> Floats:
    """The steps forward among the first of these times."""
    steps = np.diff(seconds[:TIMES_SAMPLED])
    return steps[steps > 0]


def is_even(seconds: NDArray[Any]) -> bool:
    """Whether most steps are alike, as those of a clock with jitter and lost readings are."""
    steps = steps_of(seconds)
    alike = np.mean(np.abs(steps / _middle(steps) - 1) < _JITTER) if len(steps) else 0
    return bool(alike >= _MOSTLY_EVEN)


def usual_step(seconds: Floats) -> float | None:
    """The step of even times, through any jitter; the mean step of others, gaps apart."""
    if not len(steps := steps_of(seconds)):
        return None
    if not is_even(seconds):
        return float(steps[steps <= STEPS_TO_A_GAP * np.quantile(steps, 0.95)].mean())
    step = _middle(steps)
    times = np.cumsum(steps[steps < STEPS_TO_A_GAP * step])
    if steps.max() < _NONE_LOST * step:
        step = float(steps.mean())
    # The longer a span, the less its jitter counts; the estimate so far says how many steps it has.
    for lag in (lag for lag in _LAGS if 2 * lag <= len(times)):
        spans = times[lag:] - times[:-lag]
        step = _middle(spans / np.maximum(np.round(spans / step), 1))
    near = float(f"{step:.3g}") if step < 60 else 60.0 * round(step / 60)
    return near if abs(near / step - 1) < _ROUNDING else step


def quiet_phase(seconds: Floats, interval: float) -> float:
    """Where to cut time into intervals so that no reading lies near a cut.

    Of places that are about as good, it is the one just before the clock's own multiples.
    """
    phases = seconds[: TIMES_SAMPLED // 10, None] / interval % 1
    cuts = -np.arange(0.5, _CUTS) / _CUTS
    crowds = np.exp(-np.abs((phases - cuts + 0.5) % 1 - 0.5) / _CLEARANCE).mean(axis=0)
    if crowds.min() > _CLEARANCE:  # readings lie all round
        return -_middle(steps_of(seconds)) / 2 if is_even(seconds) else 0.0
    return float(cuts[np.argmax(crowds <= 1.1 * crowds.min())] * interval)


def in_words(interval: float, in_seconds: bool = True) -> str:
    """An interval as `--every` takes it."""
    if not in_seconds:
        return f"{interval:.4g}"
    units = {"d": DAY, "h": HOUR, "min": 60, "s": 1, "ms": 1e-3}
    unit = next((name for name, size in units.items() if interval >= size), "ms")
    return f"{interval / units[unit]:.4g} {unit}"


def _middle(values: Floats) -> float:
    return float(np.quantile(values, 0.5, method="lower"))
