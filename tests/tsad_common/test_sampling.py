import jax
import numpy as np

from tsad_common.sampling import epoch_batch, pick, uniform

ROWS = 40


def test_an_epoch_sees_each_window_once_whatever_the_padding():
    allowed, key = np.arange(ROWS) % 4 > 0, jax.random.key(0)
    batches = [epoch_batch(key, allowed, step, 8) for step in range(8)]
    epochs = [np.concatenate([i[mask] for i, mask in batches[k : k + 4]]) for k in (0, 4)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == np.flatnonzero(allowed).tolist()
    assert epochs[0].tolist() != epochs[1].tolist()
    np.testing.assert_array_equal(epoch_batch(key, np.pad(allowed, (0, 24)), 0, 8), batches[0])
    assert set(pick(np.linspace(0, 1, 99), allowed).tolist()) == set(epochs[0].tolist())


def test_a_seed_gives_the_same_draws_in_64_bit_mode():
    with jax.enable_x64(True):
        wide = uniform(jax.random.key(0), 5)
    np.testing.assert_array_equal(wide, uniform(jax.random.key(0), 5), strict=True)
