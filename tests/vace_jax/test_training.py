import jax
import numpy as np
import pytest

import vace_jax
from tsad_common import InputError
from tsad_common.sampling import epoch_batch
from tsad_common.windows import find_runs, gather

TINY = {"patch": 16, "loss_offset": 16, "direction_offset": 8, "widths": (8, 8, 8, 4)}
CONFIG = vace_jax.Config.paper(**TINY, anchors=64, steps=4)
KEY = jax.random.key(0)
differentiated = jax.jit(jax.value_and_grad(vace_jax.loss, has_aux=True), static_argnums=3)


@pytest.mark.parametrize(("step", "drawn"), [(0, 64), (1, 41), (3, 41)])
def test_folding_repeated_patches_is_exact(waves, step, drawn):
    """Against the batch as the authors build it: repeats, zero patches and a short last batch."""
    train, runs = waves(120), find_runs(120)
    anchors, mask = epoch_batch(KEY, runs.fits(16), step, 64)
    anchors = np.asarray(anchors[mask])
    starts = np.r_[anchors - 16, anchors, anchors + 16]
    exists = (starts >= 0) & (starts <= 104)
    seen = np.repeat([step < 3, True, step < 3], drawn)  # the last step counts only anchors
    plain = vace_jax.Batch(
        gather(train, starts.clip(0), 16) * exists[:, None, None],
        seen.astype(np.float32),
        np.arange(3 * drawn).reshape(3, -1),
        exists.reshape(3, -1).all(axis=0),
    )
    folded = vace_jax.sample_batch(KEY, train, CONFIG, step=step)
    assert np.count_nonzero(folded.weights) <= 106

    run = vace_jax.init(KEY, train, CONFIG)
    results = [differentiated(run.params, run, batch, CONFIG) for batch in (folded, plain)]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=2e-5), *results)


def test_the_schedule_its_last_step_and_the_steps_beyond(waves):
    batch, runs = vace_jax.sample_batch(KEY, waves(120), CONFIG, step=0), []
    runs.append(vace_jax.init(KEY, waves(120), CONFIG))
    for _ in range(9):
        run, terms = vace_jax.train_step(runs[-1], batch, CONFIG)
        assert 0 < terms["velocity"] == terms["loss"] < 2
        runs.append(run)
    kernels = np.stack([run.params["encoder"]["temporal_1"]["kernel"] for run in runs])
    assert np.abs(kernels[0]).max() == pytest.approx(1 / np.sqrt(5 * 8), rel=0.05)

    moves = np.abs(np.diff(kernels, axis=0)).max(axis=(1, 2, 3))
    rate = 1e-5 + 9e-5 * (1 + np.cos(np.pi / 4)) / 2  # Adam's first step has the size of the rate
    assert moves[0] == pytest.approx(rate, 1e-3) and moves[3] == 0
    np.testing.assert_allclose(moves[4:], 1e-5, rtol=0.3)
    before, after = (run.statistics["collections"]["batch_stats"] for run in runs[3:5])
    assert (before["pointwise_norm"]["var"] != after["pointwise_norm"]["var"]).all()


def test_vmapped_learning_rates_lower_a_loss_that_is_otherwise_level(waves):
    config, train = vace_jax.Config(), waves(1000)
    _, info = jax.vmap(
        lambda rate: vace_jax.fit(KEY, train, config, hyper={"learning_rate": rate})
    )(np.array([0, 1e-2], np.float32))
    untrained, trained = info.terms["velocity"]
    assert trained[10:].mean() < 0.9 * untrained[10:].mean()
    assert untrained.min() > 0.7 * untrained.max()
    assert 0 < info.diagnostics["entropy_rank"][0] <= 1


def test_a_run_remembers_its_shortened_patches(waves):
    config = vace_jax.Config()
    run = vace_jax.init(KEY, waves(600), config)
    assert len(run.statistics["patch_rows"]) == 48
    with pytest.raises(InputError, match="patches of 48 rows"):
        vace_jax.train_step(run, vace_jax.sample_batch(KEY, waves(1000), config), config)
    state, _ = jax.eval_shape(lambda: vace_jax.fit(KEY, waves(1000), config, start=run))
    assert state["patch_rows"].shape == (48,)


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
