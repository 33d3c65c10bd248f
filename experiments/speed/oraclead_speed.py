"""Time OracleAD beside a PyTorch version, in one run, on the first machine of an SMD folder.

    python experiments/speed/oraclead_speed.py SMD_DIR --peer-python PYTHON

PYTHON is an interpreter that has PyTorch. Its whole fit is scaled up from a few steps.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path

from vace_speed import TUNED_ALLOCATOR, time_detector

from oraclead_jax import Config
from tsad_jax import Detector
from tsad_jax.datasets import Series, find_sources

STEPS = 4


def paper_rates(series: Series) -> dict[str, float]:
    """Windows per second at the published size. Training includes set-up and calibration."""
    settings = {"epochs": STEPS, "epoch_steps": 1}
    detector = Detector("oraclead", "paper", settings=settings).fit(series.values[:1024])
    windows = STEPS * Config.paper().batch
    detector.decision_function(series.values[:windows])
    seconds = detector.seconds_
    return {"training": windows / seconds.fitting, "scoring": windows / seconds.scoring}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer-python", required=True)
    arguments = parser.parse_args()

    series = find_sources(arguments.folder)[0].load()
    script = Path(__file__).with_name("oraclead_torch.py")
    command = [arguments.peer_python, str(script), str(series.values.shape[1])]
    peer = json.loads(subprocess.check_output(command, env=os.environ | TUNED_ALLOCATOR))
    for work, ours in paper_rates(series).items():
        print(f"paper, {work}: {ours:.0f}/s; PyTorch {peer[work]:.0f}; {ours / peer[work]:.2f}x")

    paper = Config.paper()
    trained = paper.epochs * (1 - paper.holdout) * series.train_rows
    whole = trained / peer["training"] + len(series.values) / peer["scoring"]
    seconds, compiling = time_detector(series, "oraclead", "default")
    print(f"default, {len(series.values):,} rows: {seconds:.1f} s, and {compiling:.1f} s")
    print(f"compiling; PyTorch paper, scaled up: {whole:.0f} s; {whole / seconds:.0f}x")


if __name__ == "__main__":
    main()
