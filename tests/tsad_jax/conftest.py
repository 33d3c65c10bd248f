import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def pump():
    """Makes a pump's readings at any minutes. Its flow drops from minute 1700 up to 1740."""

    def make(minutes=range(2000), seed=0, fault=True):
        minutes, noise = np.asarray(minutes, float), np.random.default_rng(seed).normal
        wave, rows = np.sin(2 * np.pi * minutes / 50), len(minutes)
        drop = 6 * fault * ((minutes >= 1700) & (minutes < 1740))
        channels = {
            "flow": 20 + 2 * wave + noise(0, 0.2, rows) - drop,
            "pressure": 5 + 0.5 * wave + noise(0, 0.05, rows),
            "temp": 60 + np.sin(2 * np.pi * minutes / 83) + noise(0, 0.1, rows),
            "aux": 3 + noise(0, 0.2, rows),
        }
        times = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.round(minutes * 60_000), "ms")
        return pd.DataFrame(channels, times.rename("time")).round(3)

    return make
