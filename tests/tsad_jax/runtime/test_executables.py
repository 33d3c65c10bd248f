"""Many programs in a process that has room for few. The test runs this file as that process."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from tsad_jax.baselines import pca
from tsad_jax.runtime import executables
from tsad_jax.runtime.block_scoring import BlockScorer
from tsad_jax.runtime.programs import Seconds

MAPS, COUNT = Path("/proc/self/maps"), 30


def crowd():
    jax.config.update("jax_enable_compilation_cache", False)
    traced, counts = [], []

    def total(state, x, segments, config):
        traced.append(x.shape[1])
        return state * x.sum(axis=1)

    def mapped():
        return MAPS.read_bytes().count(b"\n")

    def round_robin(scorers):
        for channels, scorer in enumerate(scorers, 1):
            found = scorer.whole(np.ones((4, channels), np.float32), np.zeros(4, np.int32))
            np.testing.assert_array_equal(found, 2 * channels)
            counts.append(mapped())

    scorers = [BlockScorer(total, np.float32(2), pca.Config(), 4, Seconds()) for _ in range(COUNT)]
    round_robin(scorers[:8])
    each, limit = (counts[7] - counts[3]) / 4, (start := mapped()) / executables._share_mapped()
    executables._CROWDED, executables._ROOMY = (start + 4 * each) / limit, start / limit
    round_robin(scorers), round_robin(scorers)
    loaded = sum(scorer._program.is_loaded for scorer in scorers)
    by_itself = jax.jit(lambda x: x.sum(axis=1))
    for channels in range(2, COUNT):
        executables.make_room_for_jit()
        by_itself(np.ones((4, channels), np.float32))
        counts.append(mapped())
    print(json.dumps([(max(counts) - start) / each, loaded, traced]))


@pytest.mark.skipif(not MAPS.exists(), reason="only Linux limits mappings")
def test_mappings_stay_bounded_and_an_unloaded_program_is_not_compiled_again():
    growth, loaded, traced = json.loads(subprocess.check_output([sys.executable, __file__]))
    assert growth < COUNT / 2 and 4 < loaded < COUNT / 2  # in programs
    assert traced == list(range(1, COUNT + 1))


if __name__ == "__main__":
    crowd()
