"""Time VACE beside its authors' code, in one run, on TSB-AD files.

    python experiments/speed/vace_speed.py FILE... --peer CHECKOUT --peer-python PYTHON

CHECKOUT is a copy of GitHub ari-dasci/S-VACE, and PYTHON an interpreter that can run it. The peer's
figure is the time it reports for fitting and scoring, which leaves out its start-up, its reading
and the scoring of training rows. Ours score every row.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tsad_jax import Detector
from tsad_jax.datasets import Series, TsbAdFile

# Page faults on large temporaries cost PyTorch up to 3x. Our own code runs without these.
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_TOP_PAD_": "268435456",
}


def time_peer(source: TsbAdFile, checkout: Path, python: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        pd.read_csv(source.path).to_csv(Path(folder) / source.name, index=False)
        command = [python, "main.py", "--config", "configs/full_model.yaml", "--data_dir", folder]
        environment = os.environ | TUNED_ALLOCATOR
        printed = subprocess.run(
            command, cwd=checkout, env=environment, check=True, capture_output=True, text=True
        )
    return float(re.findall(r"RangeF1=\S+\s+\(([\d.]+)s\)", printed.stdout)[0])


def time_detector(series: Series, method: str, preset: str) -> tuple[float, float]:
    """Wall seconds to fit and score, without compiling, and the seconds spent compiling."""
    start = time.perf_counter()
    detector = Detector(method, preset).fit(series.values[: series.train_rows])
    detector.decision_function(series.values, as_published=True)
    return time.perf_counter() - start - detector.seconds_.compiling, detector.seconds_.compiling


def time_command(path: Path) -> tuple[float, float]:
    """Wall seconds of `tsad detect --no-report` with an empty cache, and then with a warm one."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tsad_jax", "detect", str(path), "--no-report"]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        times = [time.perf_counter()]
        for _ in range(2):
            subprocess.run(
                [*command, "--out", folder], env=environment, check=True, capture_output=True
            )
            times.append(time.perf_counter())
    return times[1] - times[0], times[2] - times[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--peer-python", required=True)
    arguments = parser.parse_args()

    columns = {}
    for source in map(TsbAdFile, arguments.files):
        series = source.load()
        row = {"authors": time_peer(source, arguments.peer, arguments.peer_python)}
        for preset in ("default", "paper"):
            row[preset], row[f"{preset}, compiling"] = time_detector(series, "vace", preset)
        row["command, first run"], row["command, second run"] = time_command(source.path)
        columns[source.name[:12]] = row
        print(f"Finished {source.name}", file=sys.stderr)
    seconds = pd.DataFrame(columns)
    ratios = np.exp(np.log(seconds.loc["authors"] / seconds).mean(axis=1))
    seconds["speed-up"] = ratios.drop(["default, compiling", "paper, compiling"])
    print(seconds.to_string(float_format="%.2f", na_rep=""))


if __name__ == "__main__":
    main()
