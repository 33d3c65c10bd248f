"""Print each method's alarm rate, in %, on fresh normal rows when 1% was requested."""

import numpy as np

from tsad_jax import Detector
from tsad_jax.registry import METHODS
from tsad_jax.synthetic import Plant


def alarm_rate(method: str, train_rows: int, seed: int) -> float:
    plant = Plant(9, regimes=1, seed=seed)
    detector = Detector(method, seed=seed, false_alarm_rate=0.01, adapt=False)
    detector.fit(plant.record(train_rows))
    return 100 * detector.predict(plant.record(20_000, run=1)).mean()


if __name__ == "__main__":
    for method in METHODS:
        rates = [np.mean([alarm_rate(method, n, seed) for seed in range(5)]) for n in (20_000, 500)]
        print(f"| `{method}` | {rates[0]:.2f} | {rates[1]:.2f} |", flush=True)
