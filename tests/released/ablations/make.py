"""Store bare states whose networks have other layers than the presets', two seeds each.

python tests/released/ablations/make.py tests/released/ablations/COMMIT.zip
"""

import importlib
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import tsad_common

ABLATIONS = {
    "vace_jax": {"channel_aware": False, "batch_norm": False, "widths": (4, 4, 4, 4)},
    "oraclead_jax": {"layers": 2, "hidden": 4, "epochs": 2},
    "cyfa_jax": {"encoder": "light", "hidden": 4, "steps": 50},
}


def store(folder, name, series):
    method = importlib.import_module(name)
    config, keys = method.Config(**ABLATIONS[name]), jax.random.split(jax.random.key(0))
    fits = [method.fit(key, series, config)[0] for key in keys]
    tsad_common.save(folder / name, jax.tree.map(lambda *seeds: np.stack(seeds), *fits))
    np.save(folder / f"{name}.npy", [method.score(state, series, config) for state in fits])


if __name__ == "__main__":
    noise = np.random.default_rng(0).normal(size=(300, 3))
    series = (np.sin(np.arange(300)[:, None] / 6 + np.arange(3)) + noise / 10).astype("float32")
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch, "series.npy"), series)
        for name in ABLATIONS:
            store(Path(scratch), name, series)
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
