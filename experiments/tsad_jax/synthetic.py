"""A seeded generator of plants with known faults and root causes."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.errors import InputError
from tsad_common.files import replacing
from tsad_common.metrics.root_causes import Cause
from tsad_common.validation import refuse_unknown
from tsad_jax.benchmark.datasets import SMD_FOLDERS, Series

Floats = NDArray[np.float64]

KINDS = {
    "spike": (3, 9),
    "outlier": (1, 2),
    "shift": (60, 160),
    "drift": (150, 260),
    "stuck": (60, 160),
    "frequency": (80, 180),
    "correlation": (80, 180),
}
"""The kinds of fault, with the range of their lengths in rows."""

SCENARIOS = {
    "industrial": (28, 2, tuple(KINDS)),
    "server": (15, 2, ("spike", "outlier", "shift", "drift")),
    "correlation": (9, 1, ("correlation",)),
}
"""Channels, regimes and kinds of fault, shaped like the three data sets of CyFA's write-up."""

_ROWS_TO_A_FAULT, _FAULT_DELAYS = 360, (40, 100)
_PERIODS, _STAYS, _ROWS_TO_SWITCH = (20, 90), (300, 700), 10
_WANDER_SPAN, _WANDER_WARM_UP = 40, 200
_GAINS, _NOISE, _OVERTONE, _OVERTONE_PITCH = (0.7, 1.3), 0.12, 0.4, 0.38
_FAULT_SIZES, _DRIFT_SHAPE, _FAULT_SPEED = (1, 2.5), (0.2, 1.5), 2.5
_TRAIN_PERCENT, _QUIET_PERCENT = 60, 64


class Fault(NamedTuple):
    """A fault for `Plant.record` to put into a series.

    Attributes:
        kind: A "shift" adds `size`, a "spike" or an "outlier" adds twice that, and a "drift" adds
            from 0.2 rising to 1.5 times it. A "stuck" channel holds its value. With "correlation"
            it follows a source of its own, and with "frequency" one that is 2.5 times as fast.
        start: The first row, counting from 0.
        stop: One past the last row.
        channels: The channels at fault, counting from 0.
        size: The amount to add, for the kinds that add one. Within a regime, a channel's standard
            deviation is a little under 1.
    """

    kind: str
    start: int
    stop: int
    channels: tuple[int, ...]
    size: float = 2.0


@dataclasses.dataclass(frozen=True)
class Plant:
    """A generator of series whose faults and root causes are known.

    Groups of about three channels follow one source each: two waves and a slow wander.

    Attributes:
        channels: The number of channels, C.
        regimes: The number of operating levels. With several, all channels move together to the
            next one every 300 to 700 rows. Those switches are normal.
        seed: Fixes the plant's periods, gains and levels.

    Examples:
        >>> plant = Plant(channels=3)
        >>> added = plant.record(100, [Fault("shift", 40, 60, (2,), 1.5)]) - plant.record(100)
        >>> added[[39, 40]].round(3).tolist()
        [[0.0, 0.0, 0.0], [0.0, 0.0, 1.5]]
    """

    channels: int
    regimes: int = 1
    seed: int = 0

    def record(self, rows: int, faults: Sequence[Fault] = (), run: int = 0) -> Floats:
        """Make one recording of the plant.

        Args:
            rows: Its length, T.
            faults: The faults to put in. They change no cell outside their own rows and channels.
            run: Which recording to make. Each has its own noise and phases.

        Returns:
            The series, [T, C].

        Raises:
            InputError: If a fault is of an unknown kind, or lies outside the data.
        """
        design, rng = np.random.default_rng(self.seed), np.random.default_rng([self.seed, run, 1])
        groups = max(self.channels // 3, 1)
        periods = design.uniform(*_PERIODS, groups)
        gains = design.uniform(*_GAINS, self.channels) * design.choice([-1, 1], self.channels)
        levels = design.normal(0, 1, (self.regimes, self.channels))

        def sources(speed: float = 1.0) -> Floats:
            turns = np.arange(rows)[:, None] * speed / periods + rng.uniform(0, 100, groups)
            angles = 2 * np.pi * turns
            waves = np.sin(angles) + _OVERTONE * np.sin(angles * _OVERTONE_PITCH)
            steps = pd.DataFrame(rng.normal(size=(rows + _WANDER_WARM_UP, groups)))
            wander = steps.ewm(span=_WANDER_SPAN).mean().to_numpy()[_WANDER_WARM_UP:]
            return (waves + 2 * wander)[:, np.arange(self.channels) % groups]

        stays = rng.integers(*_STAYS, rows // _STAYS[0] + 1)
        level = levels[np.repeat(np.arange(len(stays)) % self.regimes, stays)[:rows]]
        base = pd.DataFrame(level).rolling(_ROWS_TO_SWITCH, min_periods=1).mean().to_numpy()
        base = base + rng.normal(0, _NOISE, base.shape)
        values = base + gains * sources()
        others = {"correlation": sources(), "frequency": sources(_FAULT_SPEED)}
        for kind, start, stop, channels, size in faults:
            refuse_unknown("fault", [kind], list(KINDS))
            if not (0 <= start < stop <= rows and set(channels) <= set(range(self.channels))):
                raise InputError(f"The {kind} of rows {start} to {stop} lies outside the data.")
            cells = slice(start, stop), list(channels)
            if kind in others:
                values[cells] = (base + gains * others[kind])[cells]
            elif kind == "stuck":
                values[cells] = values[start, cells[1]]
            else:
                ramp = np.linspace(*_DRIFT_SHAPE, stop - start)[:, None]
                shape = ramp if kind == "drift" else 1.0
                values[cells] += size * shape * (2 if kind in ("spike", "outlier") else 1)
        return values

    def draw_faults(
        self, first: int, rows: int, kinds: Sequence[str] = tuple(KINDS), run: int = 0
    ) -> list[Fault]:
        """Draw one fault for every 360 rows, each in one to three channels.

        Args:
            first: The row at which the first stretch of 360 starts.
            rows: The length of the recording.
            kinds: The kinds of fault, which are taken in turn.
            run: Which draw to make.

        Returns:
            The faults in order of time, for `record`.
        """
        refuse_unknown("fault", kinds, list(KINDS))
        rng, faults = np.random.default_rng([self.seed, run, 2]), []
        for i, slot in enumerate(range(first, rows - _ROWS_TO_A_FAULT + 1, _ROWS_TO_A_FAULT)):
            kind, start = kinds[i % len(kinds)], slot + int(rng.integers(*_FAULT_DELAYS))
            count = 1 if kind == "correlation" else int(rng.integers(1, min(self.channels, 3) + 1))
            channels = tuple(sorted(rng.choice(self.channels, count, replace=False).tolist()))
            size = float(rng.uniform(*_FAULT_SIZES) * rng.choice([-1, 1]))
            stop = start + int(rng.integers(*KINDS[kind]))
            faults.append(Fault(kind, start, stop, channels, size))
        return faults


def scenario(name: str, seed: int = 0, rows: int = 10_000) -> Series:
    """Make a labelled series. Its first 60% is for training, and faults begin after 64%.

    Args:
        name: "industrial" has 28 channels and every kind of fault. "server" has 15, with spikes,
            outliers, shifts and drifts. "correlation" has 9, with broken correlations alone.
        seed: Fixes the plant and its faults.
        rows: The length of the series, T.

    Returns:
        A record of the `values`, [T, C], their `labels`, [T], the number of `train_rows`, and the
            root `causes`, whose rows count from the end of training.

    Examples:
        >>> series = scenario("correlation", rows=2000)
        >>> series.values.shape, series.train_rows, len(series.causes)
        ((2000, 9), 1200, 2)
    """
    refuse_unknown("scenario", [name], list(SCENARIOS))
    channels, regimes, kinds = SCENARIOS[name]
    plant, train_rows = Plant(channels, regimes, seed), rows * _TRAIN_PERCENT // 100
    faults = plant.draw_faults(rows * _QUIET_PERCENT // 100, rows, kinds)
    causes = (Cause(f.start - train_rows, f.stop - train_rows, f.channels) for f in faults)
    return Series(plant.record(rows, faults), _labels(rows, faults), train_rows, False, (*causes,))


TRAIN_ROWS = 2000
"""The rows of `demo_plant` before this one are normal."""

DEMO_FAULTS = {
    "the flow drops": Fault("shift", 2500, 2620, (0,), -2.0),
    "the vibration changes frequency": Fault("frequency", 3300, 3450, (4,)),
    "the pressure sensor sticks": Fault("stuck", 4100, 4300, (1,)),
}


def demo_plant(seed: int = 0) -> pd.DataFrame:
    """Make 5,000 minutes of a pump's readings, of which the first 2,000 are meant for training.

    The flow drops at row 2,500, the vibration changes frequency at row 3,300, and the pressure
    sensor sticks at row 4,100.

    Args:
        seed: Which recording of the pump to make. The faults are the same in all.

    Returns:
        A DataFrame of the `time`, five sensors, and a `label` that is 1 during the faults.

    Examples:
        >>> list(demo_plant().columns)
        ['time', 'flow', 'pressure', 'temperature', 'current', 'vibration', 'label']
    """
    faults = list(DEMO_FAULTS.values())
    values = Plant(5).record(5000, faults, seed) * [80, 0.2, 2, 1.5, 1] + [1300, 2, 60, 14, 0]
    names = ["flow", "pressure", "temperature", "current", "vibration"]
    frame = pd.DataFrame(values.round(3), columns=names)
    frame.insert(0, "time", pd.date_range("2025-01-06", periods=len(frame), freq="min"))
    return frame.assign(label=_labels(len(frame), faults).astype(int))


def _labels(rows: int, faults: Sequence[Fault]) -> Floats:
    labels = np.zeros(rows)
    for fault in faults:
        labels[fault.start : fault.stop] = 1
    return labels


def write_suite(folder: Path, plants: int = 2) -> None:
    """Write `plants` of each scenario, as `industrial/train/industrial-0.txt` and so on."""
    for name, seed in itertools.product(SCENARIOS, range(plants)):
        series = scenario(name, seed)
        train, test = np.split(series.values, [series.train_rows])
        causes = [f"{a}-{b}:" + ",".join(str(c + 1) for c in own) for a, b, own in series.causes]
        parts: list[Any] = [train, test, series.labels[series.train_rows :], causes]
        for part, rows in zip(SMD_FOLDERS, parts, strict=True):
            (folder / name / part).mkdir(parents=True, exist_ok=True)
            with replacing(folder / name / part / f"{name}-{seed}.txt") as scratch:
                np.savetxt(scratch, rows, "%s" if rows is causes else "%.6g", ",")
