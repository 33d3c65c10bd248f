"""Time and peak memory of one fit and one long scoring call. Runs on Linux.

python experiments/speed/scale.py --rows 1000000 --channels 38 --interface detector
"""

import argparse
import resource
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tsad_jax import Detector
from tsad_jax.commands import parse_settings
from tsad_jax.registry import make_config, method_module


def timed(name: str, work: Callable[[], Any]) -> Any:
    """Run `work` twice: the first call includes compiling."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - start)
    print(f"{name}: {seconds[1]:.2f} s; first call {seconds[0]:.2f} s")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="vace")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--train-rows", type=int, default=10_000)
    parser.add_argument("--channels", type=int, default=38)
    parser.add_argument("--seeds", type=int, default=1, help="vmapped; for the functions only")
    parser.add_argument("--interface", choices=["detector", "functions"], default="detector")
    arguments = parser.parse_args()
    choice, settings = (arguments.method, arguments.preset), parse_settings(arguments.set)

    series = np.random.default_rng(0).normal(size=(arguments.rows, arguments.channels))
    series += np.sin(np.arange(arguments.rows) / 10)[:, None]
    train = series[: arguments.train_rows]
    if arguments.interface == "detector":
        detector = timed("fit", lambda: Detector(*choice, settings=settings).fit(train))
        timed("score", lambda: detector.decision_function(series))
    else:
        method, config = (
            method_module(arguments.method),
            make_config(*choice, settings),
        )
        keys = jax.random.split(jax.random.key(0), arguments.seeds)
        fit = jax.jit(jax.vmap(lambda key, x: method.fit(key, x, config)[0], (0, None)))
        states = timed("fit", lambda: fit(keys, train))
        state = jax.tree.map(lambda x: x[0], states)
        timed("score", lambda: method.score(state, series, config))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"peak memory: {peak / 1e9:.2f} GB, of which the input is {series.nbytes / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
