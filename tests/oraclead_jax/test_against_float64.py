"""The network, loss and scores against a plain float64 NumPy version."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from scipy.stats import gmean

import oraclead_jax
from oraclead_jax import Batch, Config, train_step
from oraclead_jax.kernels.gradients import loss_and_gradient
from oraclead_jax.losses import batch_distances
from oraclead_jax.network import decode, encode

PAPER = Config.paper(hidden=8, heads=2, window=5, batch=6, epochs=2)
KEY = jax.random.key(0)


def lstm(weights, inputs, start):
    for layer in range(1, len(weights) // 2 + 1):
        kernel, bias = weights[f"kernel_{layer}"], weights[f"bias_{layer}"]
        hidden, cell, outputs = start, np.zeros_like(start), []
        for x in inputs:
            i, f, g, o = np.split(kernel @ np.r_[x, hidden] + bias, 4)
            cell = expit(f) * cell + expit(i) * np.tanh(g)
            hidden = expit(o) * np.tanh(cell)
            outputs.append(hidden)
        inputs = np.array(outputs)
    return inputs


def network(params, window, config):
    """One window's errors [L, C] and distances [C, C]."""
    params, channels = jax.tree.map(lambda x: np.asarray(x, float), params), window.shape[1]
    encoder, attention = params["encoder"], params["encoder"]["attention"]

    def own(part, i):
        return jax.tree.map(lambda x: x if config.shared else x[i], params[part]["channel"])

    def linear(x, layer):
        return x @ layer["kernel"] + layer.get("bias", 0)

    c = []
    for i in range(channels):
        start = encoder["identity"][i] if config.shared else np.zeros(config.hidden)
        states = lstm(own("encoder", i)["lstm"], window[:-1, i, None], start)
        c.append(softmax(linear(states, own("encoder", i)["pool"])) @ states)
    c = np.array(c)
    projected = (linear(c, attention[name]) for name in ("query", "key", "value"))
    heads = zip(*(np.split(x, config.heads, axis=1) for x in projected), strict=True)
    mixed = np.hstack([softmax(q @ k.T / np.sqrt(q.shape[1]), axis=1) @ v for q, k, v in heads])
    c = config.residual * c + linear(mixed, attention["out"])
    nothing, decoders = np.zeros((len(window), 0)), [own("decoder", i) for i in range(channels)]
    rebuilt = [linear(lstm(d["lstm"], nothing, c[i]), d["head"]) for i, d in enumerate(decoders)]
    return np.transpose(rebuilt) - window, cdist(c, c)


def lively(config):
    """Starting weights are so small that attention is uniform, which would test little."""
    state = oraclead_jax.init(KEY, np.zeros((200, 3)), config)
    return state._replace(params=jax.tree.map(lambda x: 4 * x, state.params))


@pytest.fixture(scope="module")
def windows():
    return np.random.default_rng(0).normal(size=(6, 5, 3)).astype(np.float32)


@pytest.mark.parametrize("config", [PAPER, Config(window=5)], ids=["paper", "default"])
def test_network(windows, config):
    params = lively(config).params
    c = jax.jit(lambda: encode(params, {}, windows, config)[0])()
    errors = jax.jit(decode, static_argnums=2)(params, c, config) - windows
    for window, error, one in zip(windows, errors, c, strict=True):
        expected = network(params, window, config)
        np.testing.assert_allclose(error, expected[0], atol=1e-4)
        np.testing.assert_allclose(oraclead_jax.pairwise_distances(one), expected[1], atol=1e-4)


def test_the_loss_and_the_sls_over_two_epochs(windows, monkeypatch):
    monkeypatch.setattr(Config, "block", lambda *_: 4)  # so that blocks are summed
    state, frozen = lively(PAPER), {"learning_rate": 0.0}
    errors, d = map(np.array, zip(*(network(state.params, w, PAPER) for w in windows), strict=True))
    plain = (errors[:, -1] ** 2).sum(axis=1) + 0.1 * (errors[:, :-1] ** 2).sum(axis=(1, 2))
    sls = np.r_[d, d[:2]].mean(axis=0)

    def step(state, count):
        return train_step(state, Batch(windows, np.arange(6) < count, np.int32(2)), PAPER, frozen)

    state, terms = step(state, 6)
    assert terms["loss"] == pytest.approx(plain.mean(), rel=1e-4) and terms["deviation"] == 0
    assert terms["reconstruction"] == pytest.approx((errors[:, :-1] ** 2).sum() / 6, rel=1e-4)
    state, terms = step(state, 2)
    assert terms["loss"] == pytest.approx(plain[:2].mean(), rel=1e-4)
    np.testing.assert_allclose(state.statistics["sls"], sls, atol=1e-4)
    state, terms = step(state, 6)
    assert terms["deviation"] == pytest.approx(((d - sls) ** 2).mean(), rel=1e-3)
    assert terms["loss"] == pytest.approx(plain.mean() + 3 * ((d - sls) ** 2).mean(), rel=1e-4)
    np.testing.assert_allclose(step(state, 6)[0].statistics["sls"], d.mean(axis=0), atol=1e-4)


def test_scores_blame_and_deviation_matrix(waves):
    config, train, test = PAPER.replace(batch=1024), waves(200), waves(30, seed=1)
    state, info = oraclead_jax.fit(KEY, train, config)  # fewer windows than one batch
    assert info.ok and info.losses.shape == (2,) and info.losses[1] < info.losses[0]
    state["params"] = lively(config).params
    rows = np.pad((test - train.mean(0)) / train.std(0), ((4, 0), (0, 0)), mode="edge")
    found = [network(state["params"], rows[t : t + 5], config) for t in range(30)]
    prediction = np.array([np.abs(errors[-1]).mean() for errors, _ in found])
    matrices = np.abs([d - np.asarray(state["sls"]) for _, d in found])
    deviation = np.linalg.norm(matrices, axis=(1, 2))

    def check(value, expected):
        np.testing.assert_allclose(value, expected, atol=1e-4 * expected.max())

    expected = {"product": prediction * deviation, "prediction": prediction, "deviation": deviation}
    damping = np.minimum(np.arange(1, 31) / 5, 1) ** 4
    for name, scores in expected.items():
        check(oraclead_jax.score(state, test, config.replace(score=name)), damping * scores)
    weights, relation = jax.device_get((state["channel_weights"], state["relation"]))
    errors = np.abs([errors[-1] for errors, _ in found]) * np.sqrt(weights["error"])
    surprise = ((rows[4:] - relation["mean"]) @ relation["given_others"]) ** 2 * weights["relation"]
    balanced = (gmean(1 + errors, axis=1) - 1) * deviation**0.5 * (surprise.mean(1) + 0.01) ** 0.25
    check(oraclead_jax.score(state, test, config.replace(score="balanced")), damping * balanced)
    check(oraclead_jax.explain(state, test, config), matrices.sum(axis=2))
    check(oraclead_jax.deviation_matrix(state, test, config, 7), matrices[7])
    check(oraclead_jax.deviation_matrix(state, test, config, 2, 25), matrices[2:25].mean(axis=0))


class TestByHand(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_formulas(self):
        d = self.variant(oraclead_jax.pairwise_distances)(np.array([[0.0, 0], [3, 4]]))
        sls = np.array([[0.0, 2], [2, 0]])
        np.testing.assert_allclose(d, [[0, 5], [5, 0]])
        assert self.variant(oraclead_jax.sls_deviation_loss)(d, sls) == pytest.approx(4.5)
        assert self.variant(oraclead_jax.deviation_score)(d, sls) == pytest.approx(18**0.5)
        np.testing.assert_allclose(self.variant(oraclead_jax.root_cause_scores)(d, sls), [3, 3])


@given(st.integers(0, 999), st.sampled_from(["l2", "l1", "cosine"]))
def test_distances(seed, distance):
    c = np.random.default_rng(seed).normal(size=(5, 4)).astype(np.float32)
    metric = {"l2": "euclidean", "l1": "cityblock", "cosine": "cosine"}[distance]
    found = oraclead_jax.pairwise_distances(c, distance)
    np.testing.assert_allclose(found, cdist(c, c, metric), atol=1e-4)
    assert not np.diag(found).any()


@pytest.mark.parametrize("distance", ["l2", "l1", "cosine"])
@pytest.mark.parametrize(
    "c", [np.zeros((3, 2)), np.ones((3, 2)), np.array([[1.0, 2], [1, 2], [0, 5]])]
)
def test_gradients_are_finite_when_embeddings_coincide(c, distance):
    def total(c):
        d, sls = oraclead_jax.pairwise_distances(c, distance), np.zeros((3, 3), np.float32)
        return oraclead_jax.sls_deviation_loss(d, sls + 1) + oraclead_jax.deviation_score(d, sls)

    assert np.isfinite(jax.grad(total)(c)).all()


@pytest.mark.parametrize(
    "config",
    [PAPER, PAPER.replace(hidden=32), Config(window=5)],
    ids=["paper", "unrolled", "default"],
)
def test_the_hand_written_gradient_matches_finite_differences(windows, config):
    def loss(params):
        errors = np.array([network(params, w, config)[0] for w in windows])
        return ((errors[:, -1] ** 2).sum() + 0.1 * (errors[:, :-1] ** 2).sum()) / len(windows)

    state = lively(config)
    batch, rng = Batch(windows, np.ones(6, bool), np.int32(2)), np.random.default_rng(0)
    _, gradient = jax.jit(lambda: loss_and_gradient(state.params, state, batch, config, None))()
    leaves, structure = jax.tree.flatten(jax.tree.map(lambda x: np.asarray(x, float), state.params))
    for i, slope in enumerate(jax.tree.leaves(gradient)):
        step = 1e-6 * rng.normal(size=slope.shape)
        moved = structure.unflatten([*leaves[:i], leaves[i] + step, *leaves[i + 1 :]])
        expected = np.sum(np.asarray(slope) * step)
        assert loss(moved) - loss(state.params) == pytest.approx(expected, rel=2e-3, abs=1e-10)


@pytest.mark.parametrize(
    ("distances", "far"),
    [(oraclead_jax.pairwise_distances, -2e4), (lambda c: batch_distances(c[None], PAPER)[0], -5)],
    ids=["formula", "kernel"],
)
def test_a_close_pair_keeps_its_distance_and_its_gradient(distances, far):
    c = np.array([[1, 1], [1.0001, 1], [far, 3]], np.float32)
    d, slope = jax.jit(jax.value_and_grad(lambda c: distances(c)[0, 1]))(c)
    assert d == pytest.approx(c[1, 0] - 1, rel=1e-5)
    np.testing.assert_allclose(slope, [[-1, 0], [1, 0], [0, 0]], atol=0.01)
