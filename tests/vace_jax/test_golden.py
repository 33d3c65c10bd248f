"""The `paper` preset against arrays from the authors' code, through the library's own path."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vace_jax
from tsad_common.windows import find_runs, gather
from vace_jax.fit import batch_loss
from vace_jax.reference import shape_parts

CONFIG = vace_jax.Config.paper(widths=(16, 32, 16, 8))
LAYERS = range(5)


@pytest.fixture(scope="module")
def expected(golden):
    return dict(np.load(golden / "vace.npz"))


def to_ours(kernel, layer):
    """PyTorch keeps kernels as [out, in, width]."""
    return kernel.T.reshape(7, 3, 8) if layer == 0 else kernel.T


def to_theirs(kernel, layer):
    return kernel.reshape(7, 1, 24).T if layer == 0 else kernel.T


@pytest.fixture(scope="module")
def computed(expected):
    params = {f"conv{i}": to_ours(expected[f"conv{i}"], i) for i in LAYERS}
    params |= {f"{name}{i}": expected[f"{name}{i}"] for name in ("scale", "shift") for i in LAYERS}
    return jax.device_get(jax.jit(lambda: training(params, expected) | scoring(params, expected))())


def training(params, expected):
    anchors = expected["anchors"]
    windows = gather(expected["train"], np.r_[anchors, anchors - 96, anchors + 96], 96)
    triples = jnp.arange(24).reshape(3, 8)[jnp.array([1, 0, 2])]
    batch = vace_jax.Batch(windows, jnp.ones(24), triples, jnp.ones(8, bool))
    start = vace_jax.init(jax.random.key(0), 3, CONFIG).statistics
    (loss, running), grads = jax.value_and_grad(batch_loss, has_aux=True)(
        params, start, batch, CONFIG
    )
    z, _ = vace_jax.Encoder(CONFIG).apply(
        {"params": params, "batch_stats": start}, windows, batch.weights, mutable="batch_stats"
    )
    found = {"loss": loss, "batch_embeddings": z[:, 0]}
    found |= {f"grad_conv{i}": to_theirs(grads[f"conv{i}"], i) for i in LAYERS}
    return found | {f"running_{name}": value for name, value in running.items()}


def scoring(params, expected):
    statistics = {name[5:]: value for name, value in expected.items() if name.startswith("eval_")}
    state = {
        "network": {"params": params, "batch_stats": statistics},
        "scaling": {"mean": np.zeros(3)},
        "patch_rows": np.arange(96),
        "calibration": {},
    }
    train, test = (vace_jax.embed(state, expected[name], CONFIG) for name in ("train", "test"))
    mean, chol = vace_jax.fit_gaussian(train)
    state["reference"] = {
        "embedding": {"mean": mean, "chol": chol},
        "velocity": {"members": expected["bank"], "mask": np.ones(26, bool)},
    }
    parts = shape_parts(state["reference"], test, CONFIG)
    moves = find_runs(len(test)).fits(49)
    shape = vace_jax.geometry(train)
    order = ("participation_ratio", "entropy_rank", "active_dimensions", "top_share")
    return {
        "train_embeddings": train,
        "test_embeddings": test,
        "position": parts["position"],
        "direction": jnp.where(moves, parts["direction"], parts["direction"].mean(where=moves)),
        "point_scores": vace_jax.score(state, expected["test"], CONFIG),
        "geometry": jnp.array([shape[name] for name in order]),
    }


def test_every_output_array_is_reproduced(expected, computed):
    inputs = ("train", "test", "anchors", "bank")
    weights = ("conv", "scale", "shift", "eval_")
    outputs = {name for name in expected if name not in inputs and not name.startswith(weights)}
    assert outputs == set(computed)
    for name in outputs:
        tolerance = 1e-4 * np.abs(expected[name]).max()
        assert computed[name].shape == expected[name].shape, name
        np.testing.assert_allclose(computed[name], expected[name], 0, tolerance, err_msg=name)
