import jax
import numpy as np
import pytest

import vace_jax
from tsad_common.sampling import epoch_batch
from tsad_common.windows import find_runs, gather
from vace_jax.batches import batch_source
from vace_jax.fit import batch_loss

TINY = {"patch": 16, "loss_offset": 16, "direction_offset": 8, "widths": (8, 8, 8, 4)}
CONFIG = vace_jax.Config.paper(**TINY, anchors=64, steps=4)
KEY = jax.random.key(0)


@pytest.mark.parametrize(("step", "drawn"), [(0, 64), (1, 41), (3, 41)])
def test_folding_repeated_patches_is_exact(waves, step, drawn):
    """Against the batch as the authors build it: repeats, zero patches and a short last batch."""
    train, runs = waves(120), find_runs(120)
    anchors, mask = epoch_batch(KEY, runs.fits(16), step, 64)
    anchors = np.asarray(anchors[mask])
    starts = np.r_[anchors - 16, anchors, anchors + 16]
    exists = (starts >= 0) & (starts <= 104)
    seen = np.repeat([step < 3, True, step < 3], drawn)  # the last step sees only anchors
    plain = vace_jax.Batch(
        gather(train, starts.clip(0), 16) * exists[:, None, None],
        seen.astype(np.float32),
        np.arange(3 * drawn).reshape(3, -1),
        (exists & seen).reshape(3, -1).all(axis=0),
    )
    folded = jax.jit(batch_source(KEY, train, runs, None, CONFIG))(step)
    assert np.count_nonzero(folded.weights) <= 106

    start = jax.jit(vace_jax.init, static_argnums=(1, 2))(KEY, 3, CONFIG)
    run = jax.jit(jax.value_and_grad(batch_loss, has_aux=True), static_argnums=3)
    results = [run(start.params, start.statistics, batch, CONFIG) for batch in (folded, plain)]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=2e-5), *results)


def test_schedule_and_the_last_step(waves):
    batch = jax.jit(batch_source(KEY, waves(120), find_runs(120), None, CONFIG))(0)
    step = jax.jit(vace_jax.train_step, static_argnums=2)
    start = jax.jit(vace_jax.init, static_argnums=(1, 2))(KEY, 3, CONFIG)
    assert np.abs(start.params["conv2"]).max() == pytest.approx(1 / np.sqrt(5 * 8), rel=0.05)

    first, _ = step(start, batch, CONFIG)
    rate = 1e-5 + 9e-5 * (1 + np.cos(np.pi / 4)) / 2  # Adam's first step has the size of the rate
    assert np.abs(first.params["conv2"] - start.params["conv2"]).max() == pytest.approx(rate, 1e-3)

    last, loss = step(first._replace(step=first.step + 2), batch, CONFIG)
    jax.tree.map(np.testing.assert_array_equal, last.params, first.params)
    assert loss == 0 and (last.statistics["var1"] != first.statistics["var1"]).all()


def test_vmapped_learning_rates_lower_the_loss(waves):
    config, train = vace_jax.Config(), waves(1000)
    _, info = jax.vmap(
        lambda rate: vace_jax.fit(KEY, train, config, hyper={"learning_rate": rate})
    )(np.array([0, 1e-2], np.float32))
    untrained, trained = info.losses[:, 10:-1].sum(axis=1)
    assert trained < 0.9 * untrained
    assert 0 < info.diagnostics["entropy_rank"][0] <= 1


@pytest.mark.parametrize(
    "config",
    [
        CONFIG.replace(channel_aware=False, position="bank", fusion="plain", steps=0),
        CONFIG.replace(batch_norm=False, widths=(32,) * 4, position="squared", direction_weight=0),
        vace_jax.Config(channel_aware=False, batch_norm=False, position="bank", steps=0),
    ],
    ids=["plain-bank-untrained", "no-norm-squared-no-direction", "shared"],
)
def test_ablations_find_a_fault(waves, config):
    state, info = vace_jax.fit(KEY, waves(600), config)
    test = waves(600, seed=1)
    test[300:340] = np.random.default_rng(0).normal(size=(40, 3))
    assert info.ok and 280 < vace_jax.score(state, test, config).argmax() < 360
