"""What a researcher can do with each of VACE, OracleAD and CyFA without editing the library."""

import functools
from types import SimpleNamespace

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree

import cyfa_jax
import oraclead_jax
import tsad_common
import vace_jax
from tsad_common import InputError, plain_kernels
from tsad_jax import Detector

KEY, STEPS = jax.random.key(0), 6
SHORT = {"patch": 24, "loss_offset": 8, "direction_offset": 8, "shorten": False}
CONFIGS = {
    vace_jax: vace_jax.Config(**SHORT, dilations=(1, 2, 2), steps=STEPS, learning_rate=3e-3),
    oraclead_jax: oraclead_jax.Config(window=5, epochs=2, epoch_steps=STEPS // 2),
    cyfa_jax: cyfa_jax.Config(window=8, steps=STEPS, encoder="light"),
}
PUBLISHED = {
    vace_jax: vace_jax.Config.paper(**SHORT, widths=(4, 8, 4, 4), anchors=32),
    oraclead_jax: oraclead_jax.Config.paper(window=4, hidden=4, heads=2, batch=8),
    cyfa_jax: cyfa_jax.Config.paper(window=8, hidden=4, latent=3, batch=8),
}
each_method = pytest.mark.parametrize("method", CONFIGS, ids=lambda method: method.__name__)


class Mine(nn.Module):
    """It has statistics and dropout, and chooses D = 5."""

    by_channel: bool
    activation: str = "tanh"

    @nn.compact
    def __call__(self, x, train):
        x = x.swapaxes(1, 2) if self.by_channel else x.reshape(len(x), -1)
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(
            nn.Dense(5, use_bias=False)(x)
        )
        return nn.Dropout(0.1, deterministic=not train)(getattr(nn, self.activation)(x))


class Sowing(nn.Module):
    mixing: np.ndarray

    @nn.compact
    def __call__(self, x):
        self.sow("losses", "size", x.sum())
        return nn.Dense(4, dtype=jnp.bfloat16)((x @ self.mixing).mean(axis=1))


def small_embeddings(outputs):
    return jnp.mean(outputs.embeddings**2)


def parts_for(method):
    lion = optax.inject_hyperparams(optax.lion)(1e-3)
    return {
        "encoder": Mine(method is oraclead_jax),
        "optimizer": lion,
        "extra_loss": small_embeddings,
    }


@pytest.fixture(scope="module")
def rows(waves):
    test = waves(400, seed=1)
    test[200:230, 1] += 4
    return SimpleNamespace(train=waves(400) + 20, test=test + 20)


def assert_finds_the_fault(method, state, config, rows):
    scores = method.score(state, rows.test, config)
    assert 190 <= scores.argmax() < 245 and scores.max() > state["threshold"]


@each_method
def test_fit_is_the_composition_of_the_parts_and_a_loop_may_go_on(method, rows):
    config, (init_key, batch_key, last_key) = CONFIGS[method], jax.random.split(KEY, 3)
    runs, curve = [method.init(init_key, rows.train, config)], []
    for step in range(10 * STEPS + 1):
        batch = method.sample_batch(batch_key, rows.train, config, step=step)
        run, terms = method.train_step(runs[-1], batch, config)
        runs, curve = [*runs, run], [*curve, terms]
    curves = {name: np.array([terms[name] for terms in curve]) for name in terms}
    assert 0 < curves["loss"][-10:].mean() < curves["loss"][:STEPS].mean()
    assert (ravel_pytree(runs[-1].params)[0] != ravel_pytree(runs[-2].params)[0]).mean() > 0.5

    state, info = method.fit(KEY, rows.train, config, start=runs[0])
    chex.assert_trees_all_close(info.terms, {n: x[:STEPS] for n, x in curves.items()}, rtol=1e-3)
    by_hand, _ = method.calibrate(last_key, runs[STEPS], rows.train, config)
    assert by_hand["threshold"] == pytest.approx(float(state["threshold"]), rel=1e-2)

    _, later = method.fit(KEY, rows.train, config, start=info.run)
    np.testing.assert_allclose(later.losses, curves["loss"][STEPS : 2 * STEPS], rtol=1e-2)
    assert later.run.step == 2 * STEPS

    state, info = method.calibrate(last_key, runs[-1], rows.train, config)  # in mid-epoch
    assert info.ok
    assert_finds_the_fault(method, state, config, rows)


@each_method
def test_all_parts_can_be_replaced_under_vmap(method, rows):
    config = CONFIGS[method].replace(**parts_for(method))

    def fit(key, rate, weight):
        hyper = {"learning_rate": rate, "extra_weight": weight}
        return method.fit(key, rows.train, config, hyper=hyper, validation=rows.train[:200])

    keys, rates, weights = jnp.stack([KEY, KEY]), jnp.array([0, 1e-2]), jnp.array([0, 30.0])
    states, info = jax.jit(jax.vmap(fit))(keys, rates, weights)
    assert info.ok.all() and info.validation.keys() == info.terms.keys()
    assert info.validation["loss"].shape == (2, STEPS) and (info.validation["loss"] > 0).all()
    first = {name: curves[:, 0].tolist() for name, curves in info.terms.items()}
    assert first["loss"][1] == pytest.approx(first["loss"][0] + 30 * first["extra"][1], rel=1e-4)

    start = method.init(jax.random.split(KEY, 3)[0], rows.train, config).params["encoder"]
    moves = info.run.params["encoder"]["Dense_0"]["kernel"] - start["Dense_0"]["kernel"][None]
    assert np.abs(moves).max(axis=(1, 2)) == pytest.approx([0, STEPS * 1e-2], abs=1e-3)  # Lion's
    assert (states["collections"]["batch_stats"]["BatchNorm_0"]["var"] != 1).all()
    assert_finds_the_fault(method, state := jax.tree.map(lambda x: x[0], states), config, rows)
    again, _ = jax.eval_shape(lambda: method.calibrate(KEY, state, rows.train, config))
    chex.assert_trees_all_equal_shapes(again, state)


@pytest.mark.parametrize(
    ("method", "config"),
    [*PUBLISHED.items(), *list(CONFIGS.items())[:2]],  # CyFA's two are alike
)
def test_the_plain_forms_agree_and_take_jvp_hessian_and_bfloat16(method, config, rows):
    run = method.init(KEY, rows.train, config)
    batch = method.sample_batch(KEY, rows.train, config)
    flat, unravel = ravel_pytree(run.params)

    def loss(flat):
        return method.loss(unravel(flat), run, batch, config)[0]

    fast = jax.jit(jax.value_and_grad(loss))(flat)
    with plain_kernels():
        plain = jax.jit(jax.value_and_grad(loss))(flat)
        # Compiling these would show nothing more.
        assert jax.eval_shape(jax.hessian(loss), flat).shape == (len(flat), len(flat))
        assert jax.eval_shape(jax.jvp, jax.tree_util.Partial(loss), (flat,), (flat,))[1].shape == ()
        params, windows = jax.tree.map(lambda x: x.astype("bfloat16"), (run.params, batch.windows))
        judged = functools.partial(
            method.loss, run=run, batch=batch._replace(windows=windows), config=config
        )
        rough, _ = jax.jit(judged)(params)
        slopes = jax.eval_shape(jax.grad(judged, has_aux=True), params)[0]
    chex.assert_trees_all_close(fast, plain, rtol=1e-3, atol=1e-4 * np.abs(plain[1]).max())
    assert float(rough) == pytest.approx(float(plain[0]), rel=0.1)
    chex.assert_trees_all_equal_dtypes(slopes, params)


@each_method
def test_mistakes_in_the_parts_are_named(method, rows):
    config = CONFIGS[method]
    for name, wrong in (("encoder", Mine), ("optimizer", optax.adam), ("extra_loss", "l2")):
        with pytest.raises(InputError, match=f"The setting {name} must be"):
            config.replace(**{name: wrong})
    with pytest.raises(InputError, match=r"must map windows \[B, W, C\] to"):
        method.init(KEY, rows.train, config.replace(encoder=Mine(method is not oraclead_jax)))
    with pytest.raises(InputError, match="extra_loss must give a scalar"):
        method.fit(KEY, rows.train, config.replace(extra_loss=lambda outputs: outputs.embeddings))
    with pytest.raises(InputError, match="start holds another network"):
        method.init(KEY, rows.train[:, :2], config, start=method.init(KEY, rows.train, config))


def test_any_module_and_any_optimiser_will_do(rows):
    wrapped = nn.Sequential([vace_jax.Encoder(vace_jax.Config()), nn.Dense(4)])  # not hashable
    weightless = nn.Sequential([lambda x: x.mean(axis=1)])
    encoders = wrapped, weightless, Sowing(np.eye(3)), Sowing(2 * np.eye(3))
    optimisers = optax.lbfgs(), optax.MultiSteps(optax.adam(0.1), 2)
    for parts in [*({"encoder": x} for x in encoders), *({"optimizer": x} for x in optimisers)]:
        fit = functools.partial(vace_jax.fit, config=CONFIGS[vace_jax].replace(**parts))
        assert jax.eval_shape(fit, KEY, rows.train)[1].terms["velocity"].shape == (STEPS,)


def test_an_optimiser_that_hides_its_rate_is_scaled_with_a_warning(rows):
    config = CONFIGS[cyfa_jax].replace(
        optimizer=optax.lion(1e-3, weight_decay=0), learning_rate=1e-3
    )
    run, batch = (
        cyfa_jax.init(KEY, rows.train, config),
        cyfa_jax.sample_batch(KEY, rows.train, config),
    )
    with pytest.warns(UserWarning, match="inject_hyperparams"):
        stepped, _ = cyfa_jax.train_step(run, batch, config, {"learning_rate": 4e-3})
    moves = ravel_pytree(stepped.params)[0] - ravel_pytree(run.params)[0]
    assert np.abs(moves).max() == pytest.approx(4e-3, rel=1e-3)


def test_going_on_takes_the_new_rate_and_keeps_the_moments(rows):
    def init(start=None, **parts):
        return cyfa_jax.init(KEY, rows.train, CONFIGS[cyfa_jax].replace(**parts), start=start)

    old = init()._replace(step=np.int32(7))
    assert init(old, extra_loss=small_embeddings).step == 7
    old = init(old, optimizer=optax.inject_hyperparams(optax.lion)(1e-2))
    new = init(
        old._replace(step=old.step + 3), optimizer=optax.inject_hyperparams(optax.lion)(1e-6)
    )
    assert new.step == 3 and new.optimiser.hyperparams["learning_rate"] == np.float32(1e-6)


def test_a_checkpoint_is_of_the_arrays_in_a_users_part_too(rows, tmp_path):
    plateau = optax.chain(optax.sgd(0.01), optax.contrib.reduce_on_plateau(accumulation_size=50))
    for size in (1, 2):
        target = np.full(900, size, np.float32)
        config = CONFIGS[cyfa_jax].replace(
            optimizer=plateau,
            extra_loss=lambda o, x=target: (o.real[0] * x).mean(),
        )
        kept = tsad_common.Checkpoints(tmp_path, seconds=0)
        _, info = cyfa_jax.fit(KEY, rows.train, config, progress=kept)
        assert np.allclose(info.terms["extra"], size) and len(list(tmp_path.iterdir())) == size
    tsad_common.save(tmp_path / "run", info.run)  # whose best value so far is infinite


def test_a_detector_takes_a_state_and_needs_its_parts_to_load(rows, tsad):
    parts = parts_for(cyfa_jax)
    config = CONFIGS[cyfa_jax].replace(**parts, raw_branch=True)
    state, info = cyfa_jax.fit(KEY, rows.train, config)
    train, test = (pd.DataFrame(x, columns=list("abc")) for x in (rows.train, rows.test))
    detector = Detector.from_state(state, config, train)
    scores = detector.decision_function(test[["c", "b", "a"]])
    np.testing.assert_allclose(scores, cyfa_jax.score(state, rows.test, config), rtol=1e-4)
    with pytest.warns(UserWarning, match="Missing"):
        assert not detector.predict(test.assign(a=test["a"].mask(test.index < 2)))[:30].any()
    with pytest.raises(InputError, match="other rows"):
        Detector.from_state(state, config, train - 20)

    detector.save("model")
    np.testing.assert_array_equal(Detector.load("model", **parts).decision_function(test), scores)
    test.to_csv("test.csv", index=False)
    refused = tsad("score", "model", "test.csv", "--out", "out")
    assert refused.status == 2 and "Detector.load(path, encoder=..., optimizer" in refused.err
    for other in (Mine(False, "relu"), nn.Dense(3)):
        with pytest.raises(InputError, match="another encoder"):
            Detector.load("model", **parts | {"encoder": other})

    tsad_common.save("run", info.run)
    chex.assert_trees_all_equal(tsad_common.load("run"), info.run)


def test_a_detector_goes_on_from_another_and_can_be_watched(rows, tmp_path):
    train, seen = pd.DataFrame(rows.train, columns=list("abc")), {}
    settings, watching = CONFIGS[cyfa_jax].settings(), {"callback": seen.__setitem__}

    def fit(train, **more):
        return Detector("cyfa", settings=settings).fit(
            train, validation=train[:99], **watching, **more
        )

    first = fit(train)
    second = fit(train[["c", "a", "b"]], start=first)
    assert list(seen) == list(range(1, 2 * STEPS + 1)) and second.channels_ == list("abc")
    assert seen[12]["validation/cycle"] == second.info_.validation["cycle"][-1]
    assert second.info_.losses.mean() < first.info_.losses.mean()
    assert first.seconds_.compiling > first.seconds_.fitting > 0

    second.save(tmp_path)
    tuned = fit(train, start=Detector.load(tmp_path))
    assert tuned.info_.run.step == STEPS and tuned.info_.losses[0] < first.info_.losses[0]
    with pytest.raises(InputError, match="another network"):
        Detector("vace").fit(train, start=first)
    with pytest.raises(InputError, match="Validation"):
        Detector("cyfa").fit(train, validation=[train[:9], train[20:29]])
    with pytest.raises(InputError, match="pca trains no network, so it takes no start"):
        Detector("pca").fit(train, start=first)
