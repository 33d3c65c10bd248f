"""CyFA written again with loops, in float64 NumPy."""

import chex
import jax
import numpy as np
import pytest
from scipy.special import expit

import cyfa_jax

SMALL = {"window": 8, "hidden": 6, "latent": 3, "epochs": 2, "stride": 1}


def linear(x, layer):
    return x @ layer["kernel"] + layer["bias"]


def convolve(x, kernel, bias):
    padded = np.pad(x, ((1, 1), (0, 0)))
    rows = [sum(padded[t + i] @ kernel[i] for i in range(4)) for t in range(0, len(x), 2)]
    return np.array(rows) + bias


def convolve_transposed(x, kernel, bias):
    out = np.zeros((2 * len(x) + 2, kernel.shape[-1]))
    for t, row in enumerate(x):
        for i in range(4):
            out[2 * t + i] += row @ kernel[3 - i]
    return out[1:-1] + bias


def encode(p, x, scaling, config):
    raw = x * scaling["sd"] + scaling["mean"]
    x = np.hstack([x, np.sign(raw) * np.log1p(np.abs(raw)) / 10])
    for name in ("conv_1", "conv_2"):
        x = np.maximum(convolve(x, **p[name]), 0)
    if config.encoder == "gru":
        state = np.zeros(config.hidden)
        for row in x:
            a = np.split(linear(row, p["gru"]["input"]), 3)
            b = np.split(linear(state, p["gru"]), 3)
            update = expit(a[1] + b[1])
            state = (1 - update) * np.tanh(a[2] + expit(a[0] + b[0]) * b[2]) + update * state
        x = state
    return linear(x.ravel(), p["code"])


def decode(p, z, config):
    x = linear(z, p["expand"]).reshape(-1, config.hidden)
    for name in ("up_1", "up_2"):
        x = convolve_transposed(np.maximum(x, 0), **p[name])
    return x


def cycles(state, window, config):
    params, scaling = state["params"], state["scaling"]
    codes, rebuilt = [encode(params["encoder"], window, scaling, config)], []
    for _ in range(config.cycles):
        rebuilt.append(decode(params["decoder"], codes[-1], config))
        codes.append(encode(params["encoder"], rebuilt[-1], scaling, config))
    return rebuilt[0], codes


@pytest.fixture(scope="module", params=[("gru", 1, "mse"), ("light", 3, "cosine")], ids=str)
def case(request, waves):
    own = dict(zip(("encoder", "cycles", "cycle_distance"), request.param, strict=True))
    config, series = cyfa_jax.Config.paper(**SMALL, **own), 5 * waves(300) + 20
    state, _ = cyfa_jax.fit(jax.random.key(0), series, config)
    exact = jax.tree.map(lambda x: np.asarray(x, np.float64), state)
    rows = (series - exact["scaling"]["mean"]) / exact["scaling"]["sd"]
    return config, series, state, exact, np.stack([rows[t : t + 8] for t in range(30)])


def test_scores(case):
    config, series, state, exact, windows = case
    each = []
    for window in windows:
        rebuilt, codes = cycles(exact, window, config)
        each.append(
            0.6 * np.linalg.norm(codes[0] - codes[-1]) + 0.4 * np.linalg.norm(window - rebuilt)
        )
    expected = np.convolve(each, np.ones(5) / 5, "valid")
    np.testing.assert_allclose(cyfa_jax.score(state, series, config)[11:37], expected, rtol=1e-5)


def test_loss(case):
    config, series, state, exact, windows = case

    def distance(a, b):
        cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
        return np.mean((a - b) ** 2) if config.cycle_distance == "mse" else 1 - cosine

    each, z = [], []
    for window in windows[:25]:
        rebuilt, codes = cycles(exact, window, config)
        moved = np.mean([distance(codes[0], later) for later in codes[1:]])
        each.append(np.mean((window - rebuilt) ** 2) + 0.5 * moved)
        z.append(codes[0])
    expected = np.mean(each) + 0.01 * np.mean(np.mean(z, 0) ** 2 + (np.var(z, 0) - 1) ** 2)
    start = cyfa_jax.init(jax.random.key(0), series, config, start=state)
    batch = cyfa_jax.Batch(windows.astype(np.float32), np.arange(30) < 25, state["scaling"])
    loss, _ = jax.jit(cyfa_jax.loss, static_argnums=3)(start.params, start, batch, config)
    assert loss == pytest.approx(expected, rel=1e-5)


class TestByHand(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_formulas_and_their_gradients_at_zero(self):
        z, moved, x = np.array([3.0, 0.0]), np.array([0.0, 4.0]), np.ones((2, 2))
        assert self.variant(cyfa_jax.cycle_loss)(z, moved) == 12.5
        assert self.variant(cyfa_jax.prior_loss)(np.array([[3.0], [-1.0]])) == 1 + 3**2
        assert self.variant(cyfa_jax.cycle_score)(x, 0 * x, z, moved) == pytest.approx(3.8)
        assert not self.variant(jax.grad(cyfa_jax.cycle_score, 2))(x, x, z, z).any()
