"""Store models, stream states and a half-finished benchmark, with the results that they give.

    python tests/released/make.py tests/released/COMMIT.zip

Run it once for each release, with that release installed. It uses only names from the manual.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import tsad_common
import vace_jax
from tsad_jax import Detector, auto
from tsad_jax.synthetic import Fault, Plant

SMALL = {
    "auto-default": {"bank": 64},
    "auto-paper": {"bank": 64, "steps": 5},
    "vace-paper": {"widths": (16, 32, 16, 8), "anchors": 64, "steps": 5},
    "oraclead-paper": {"hidden": 8, "batch": 128, "epochs": 6, "learning_rate": 0.005},
    "cyfa-paper": {"hidden": 8, "latent": 4},
    "knn-default": {"bank": 64},
    "knn-paper": {"bank": 64},
    "kda-default": {"max_windows": 32},
    "kda-paper": {"max_windows": 32},
}
METHODS = "auto", "vace", "oraclead", "cyfa", "gdn", "kda", "knn", "pca", "random"
MODELS = {
    f"{method}-{preset}": (method, preset, SMALL.get(f"{method}-{preset}", {}), 1000)
    for method in METHODS
    for preset in ("default", "paper")
}
# Short training data shortens the windows, and a model must remember how.
MODELS["auto-shortened"] = "auto", "default", {"bank": 64}, 600
MODELS["auto-patch-64"] = "auto", "default", {"bank": 64, "patch": 64}, 600
STREAMED = 1000  # rows; by then one fault has ended and another goes on
BENCH = "bench", "data", "--method", "auto,pca", "--seeds", "2", "--out"


def tsad(*arguments):
    return [sys.executable, "-m", "tsad_jax", *arguments]


def series():
    faults = [Fault("shift", 1100, 1130, (0,), 4.0), Fault("shift", 1650, 2100, (2,), -4.0)]
    values = Plant(3, seed=5).record(2600, faults) * [80, 0.2, 2] + [1300, 2, 60]
    frame = pd.DataFrame(values.round(3), columns=["flow", "pressure", "temperature"])
    frame.insert(0, "time", pd.date_range("2025-01-06", periods=len(frame), freq="min"))
    rows = np.arange(len(frame))
    return frame.assign(label=sum((rows >= f.start) & (rows < f.stop) for f in faults))


def store_models(frame):
    test = frame[1000:]
    for name, (method, preset, settings, rows) in MODELS.items():
        (folder := Path("models", name)).mkdir(parents=True)
        detector = Detector(method, preset, 1, settings, min_duration=2, merge_gap=30)
        detector.fit(frame[:rows]).save(folder / "model")
        stream = detector.stream()
        stream.update(test[:STREAMED])
        stream.save(folder / "stream.state")
        np.savez(
            folder / "expected.npz",
            threshold=detector.threshold_,
            scores=detector.decision_function(test),
            alarms=detector.predict(test),
            blame=detector.explain(test),
            streamed=np.concatenate([stream.update(test[STREAMED:]), stream.flush()]),
        )
        events = stream.events.astype({"start": str, "end": str, "peak": str})
        (folder / "events.json").write_text(json.dumps(events.to_dict("records")))


def store_bare_states(frame):
    values = frame.iloc[:, 1:4].to_numpy("float32")
    for name, module, config in (
        ("vace", vace_jax, vace_jax.Config()),
        ("auto", auto, auto.Config(bank=64)),
    ):
        state, _ = module.fit(jax.random.key(0), values[:600], config)
        tsad_common.save(f"states/{name}", state)
        np.save(f"states/{name}.npy", module.score(state, values[1000:], config))


def store_watch(frame):
    Path("watch").mkdir()
    command = tsad("watch", "models/cyfa-default/model", "--state", "watch/state")
    subprocess.run(command, input=frame[1000:2000].to_csv(index=False), text=True, check=True)
    shutil.copy("watch/state", "watch/halfway.state")
    rest = frame[2000:].to_csv(index=False, header=False)
    Path("watch/expected.jsonl").write_text(subprocess.check_output(command, input=rest, text=True))
    Path("watch/state").unlink()


def store_bench(frame):
    Path("data").mkdir()
    for number, first in ((1, 0), (2, 50)):
        name = f"data/{number}_pump_id_{number}_tr_950_1st_1100.csv"
        frame[first:].drop(columns="time").to_csv(name, index=False)
    subprocess.run(tsad(*BENCH, "whole"), check=True)
    shutil.move("whole/results.csv", "bench-results.csv")
    shutil.rmtree("whole")
    with subprocess.Popen(tsad(*BENCH, "bench")) as run:
        while len(list(Path("bench/jobs").glob("*.json"))) < 4:
            time.sleep(0.001)
        run.kill()


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        series().to_csv("series.csv", index=False)
        saved = pd.read_csv("series.csv", parse_dates=["time"])
        for store in (store_models, store_bare_states, store_watch, store_bench):
            store(saved)
        shutil.make_archive(str(archive.with_suffix("")), "zip")
