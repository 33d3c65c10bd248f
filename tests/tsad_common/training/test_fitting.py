"""Fits that are watched, and fits that stop midway."""

import functools

import chex
import jax
import numpy as np
import pytest

from tsad_common import Checkpoints, InputError
from tsad_jax.baselines import gdn

KEY, CONFIG = jax.random.key(3), gdn.Config(steps=20, embedding=4)


class Stopping(Checkpoints):
    def __init__(self, path, at=None):
        super().__init__(path, seconds=0)
        self.at, self.seen = at, []

    def __call__(self, done, total):
        self.seen.append(done)
        if done == self.at:
            raise KeyboardInterrupt


@pytest.fixture
def stopped(waves, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        gdn.fit(KEY, waves(300), CONFIG, progress=Stopping(tmp_path, at=3))
    return tmp_path


def test_a_fit_goes_on_from_its_checkpoint_to_the_same_result(waves, stopped):
    resumed = gdn.fit(KEY, waves(300), CONFIG, progress=(kept := Stopping(stopped)))
    assert kept.seen[0] > 3 and kept.seen == list(range(kept.seen[0], 21))
    whole = gdn.fit(KEY, waves(300), CONFIG, progress=lambda *_: None)
    chex.assert_trees_all_equal(resumed, whole)
    chex.assert_trees_all_close(resumed[0], gdn.fit(KEY, waves(300), CONFIG)[0], atol=1e-4)
    kept.discard()
    assert not stopped.exists()


@pytest.mark.parametrize("other", ["train", "key", "hyper", "config", "segments"])
def test_another_fit_neither_takes_nor_replaces_a_checkpoint(waves, stopped, other):
    changed = {
        "train": waves(300, seed=1),
        "key": jax.random.key(4),
        "config": CONFIG.replace(batch=9),
    }
    changed |= {"hyper": {"learning_rate": 0.1}, "segments": np.arange(300) // 150}
    given = {"key": KEY, "train": waves(300), "config": CONFIG}
    with pytest.raises(KeyboardInterrupt):
        gdn.fit(**given | {other: changed[other]}, progress=Stopping(stopped, at=1))
    assert len(list(stopped.iterdir())) == 2


def test_a_callback_gets_the_curves_under_jit_and_vmap_too(waves, tmp_path):
    seen = []
    fit = functools.partial(gdn.fit, train=waves(300), config=CONFIG)
    watched = functools.partial(
        fit, callback=lambda step, terms: seen.append((step, terms["loss"]))
    )
    _, info = jax.jit(jax.vmap(watched))(jax.random.split(KEY, 2))
    expected = [(i + 1, loss) for curve in info.losses.tolist() for i, loss in enumerate(curve)]
    jax.effects_barrier()
    assert sorted(seen) == sorted(expected)
    with pytest.raises(InputError, match="not under jit or vmap"):
        jax.jit(lambda: fit(KEY, progress=Checkpoints(tmp_path)))()
