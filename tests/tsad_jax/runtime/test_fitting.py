"""Many fits at once, and fits that stop midway."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import cyfa_jax
from tsad_common import Checkpoints, load
from tsad_jax import Detector

STUDY = """
method = "cyfa"
seeds = 3
settings = { steps = 10 }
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


def test_a_fit_goes_on_from_its_checkpoint_to_the_same_result(waves, tmp_path):
    class AtStep(Checkpoints):
        def __call__(self, done, total):
            seen.append(done)
            return done == 12

    seen, key = [], jax.random.key(3)
    config, kept = cyfa_jax.Config(steps=20, hidden=64), AtStep(tmp_path, key, "waves")
    whole = jax.block_until_ready(cyfa_jax.fit(key, waves(500), config, progress=kept))
    resumed = jax.block_until_ready(cyfa_jax.fit(key, waves(500), config, progress=kept))
    assert seen == [*range(1, 21), *range(13, 21)]
    jax.tree.map(np.testing.assert_array_equal, whole, resumed)
    kept.identity = "other data"
    jax.block_until_ready(cyfa_jax.fit(key, waves(500), config, progress=kept))
    assert len(seen) == 48


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_checkpoints_do_not_hang_on_a_single_core(tmp_path):
    script = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, numpy as np
from tsad_common import Checkpoints, training
start = training.start_training(np.ones(1_000_000, np.float32), {})
step = lambda state: (state._replace(step=state.step + 1), 0.0)
kept = Checkpoints(sys.argv[1], jax.random.key(0), seconds=0)
jax.block_until_ready(jax.jit(lambda s: training.run_steps(step, s, 3, None, kept))(start))
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=120)
    assert load(tmp_path)["loop"]["0"].shape == (1_000_000,)
