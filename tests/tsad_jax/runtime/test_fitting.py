"""Many fits at once."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tsad_jax import Detector

STUDY = """
method = "cyfa"
seeds = 3
settings = { steps = 10, encoder = "light" }
grid = { learning_rate = [1e-3, 3e-3] }
"""


def scores(folder, batching):
    table = pd.read_csv(f"{folder}/results.csv")
    assert set(table["batching"]) == {batching}
    return np.stack([np.load(f"{folder}/jobs/{job}.npy") for job in table["job"]])


def test_vmapped_and_sharded_seeds_and_rates_match_a_loop(tsad, labelled):
    Path("study.toml").write_text(STUDY)
    study = "study", "study.toml", "--data", "data", "--out"
    tsad(*study, "loop")
    tsad(*study, "vmap", "--batching", "vmap")
    four = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-m", "tsad_jax", *study, "shard"], env=four, check=True)
    looped = scores("loop", "loop")
    assert len(np.unique(looped[:, 100])) == 6
    for batching in ("vmap", "shard"):
        np.testing.assert_allclose(scores(batching, batching), looped, atol=1e-3 * looped.mean())


def test_a_model_saved_on_four_devices_loads_on_one(waves, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(rows := waves(500), columns=list("xyz")).to_csv("x.csv", index=False)
    arguments = ["detect", "x.csv", "--train-rows=400", "--method=pca", "--no-report", "--out=out"]
    four = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-m", "tsad_jax", *arguments], env=four, check=True)
    loaded, saved = Detector.load("out/model"), pd.read_csv("out/scores.csv")
    np.testing.assert_allclose(loaded.decision_function(rows), saved["score"], atol=1e-5)
    assert (
        loaded.channels_ == list("xyz") and loaded.predict(rows).tolist() == saved["alarm"].tolist()
    )
