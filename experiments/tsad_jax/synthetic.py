"""A small synthetic plant with known faults, for `tsad demo` and examples."""

import numpy as np
import pandas as pd

TRAIN_ROWS = 2000
"""The rows before this one are normal."""

FAULTS = {
    "the flow drops": (2500, 2620),
    "the vibration changes frequency": (3300, 3450),
    "the pressure sensor sticks": (4100, 4300),
}


def demo_plant(seed: int = 0) -> pd.DataFrame:
    """5,000 minutes of a pump: `time`, five sensors, and a `label` that marks the `FAULTS`."""
    t = np.arange(5000)
    noise = np.random.default_rng(seed).normal(size=(5, len(t)))
    load = np.sin(2 * np.pi * t / 120) + 0.3 * np.sin(2 * np.pi * t / 47)
    drop, faster, stuck = ((start <= t) & (t < stop) for start, stop in FAULTS.values())
    pressure = 2 + 0.2 * load + 0.02 * noise[1]
    sensors = {
        "flow": 1300 + 80 * load + 8 * noise[0] - 160 * drop,
        "pressure": np.where(stuck, pressure[stuck.argmax()], pressure),
        "temperature": 60 + 2 * np.roll(load, 15) + 0.3 * noise[2],
        "current": 14 + 1.5 * load + 0.2 * noise[3],
        "vibration": np.sin(2 * np.pi * t / np.where(faster, 9, 20)) + 0.15 * noise[4],
    }
    frame = pd.DataFrame(sensors).round(3)
    frame.insert(0, "time", pd.date_range("2025-01-06", periods=len(t), freq="min"))
    return frame.assign(label=(drop | faster | stuck).astype(int))
