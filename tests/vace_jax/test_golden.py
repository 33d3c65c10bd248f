"""The `paper` preset against arrays from the authors' code, through the library's own path."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vace_jax
from tsad_common.windows import find_runs, gather
from vace_jax.reference import shape_parts

CONFIG = vace_jax.Config.paper(widths=(16, 32, 16, 8))
LAYERS = dict(enumerate(["depthwise", "pointwise", "temporal_1", "temporal_2", "temporal_3"]))


@pytest.fixture(scope="module")
def expected(golden):
    return dict(np.load(golden / "vace.npz"))


def of_norms(expected, **ours_by_theirs):
    return {
        f"{name}_norm": {ours: expected[f"{theirs}{i}"] for theirs, ours in ours_by_theirs.items()}
        for i, name in LAYERS.items()
    }


@pytest.fixture(scope="module")
def computed(expected):
    """PyTorch keeps kernels as [out, in, width]."""
    params = {name: {"kernel": expected[f"conv{i}"].T} for i, name in LAYERS.items()}
    params = {"encoder": params | of_norms(expected, scale="scale", shift="bias")}
    return jax.device_get(jax.jit(lambda: training(params, expected) | scoring(params, expected))())


def training(params, expected):
    anchors = expected["anchors"]
    windows = gather(expected["train"], np.r_[anchors, anchors - 96, anchors + 96], 96)
    triples = jnp.arange(24).reshape(3, 8)[jnp.array([1, 0, 2])]
    batch = vace_jax.Batch(windows, jnp.ones(24), triples, jnp.ones(8, bool))
    run = vace_jax.init(jax.random.key(0), expected["train"], CONFIG)
    (loss, (_, statistics)), grads = jax.value_and_grad(vace_jax.loss, has_aux=True)(
        params, run, batch, CONFIG
    )
    variables = {"params": params["encoder"], **run.statistics["collections"]}
    z, _ = vace_jax.Encoder(CONFIG).apply(variables, windows, mutable="batch_stats")
    found = {"loss": loss, "batch_embeddings": z}
    for i, name in LAYERS.items():
        running = statistics["collections"]["batch_stats"][f"{name}_norm"]
        found |= {f"running_{kind}{i}": value for kind, value in running.items()}
        found[f"grad_conv{i}"] = grads["encoder"][name]["kernel"].T
    return found


def scoring(params, expected):
    state = {
        "params": params,
        "collections": {"batch_stats": of_norms(expected, eval_mean="mean", eval_var="var")},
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
