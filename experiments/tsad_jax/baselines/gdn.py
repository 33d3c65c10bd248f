"""GDN (Deng and Hooi, AAAI 2021): predict each channel from its neighbours in a learned graph."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from tsad_common import contract, training
from tsad_common.chunks import Context, block_size, map_rows
from tsad_common.config import MAX_WINDOW, MethodConfig
from tsad_common.contract import FitInfo, Hyper, State
from tsad_common.folds import held_out_split
from tsad_common.neighbours import unit
from tsad_common.sampling import pick
from tsad_common.scaling import fit_scaling, quartiles, scaled_windows, standardise
from tsad_common.thresholds import default_threshold
from tsad_common.training import Progress, TrainState
from tsad_common.weights import uniform_params
from tsad_common.windows import Runs, any_ahead, gather, trailing_mean, warm_up


@dataclasses.dataclass(frozen=True)
class Config(MethodConfig):
    """Settings of GDN. A row is predicted from the `window` rows before it."""

    window: int = 5
    embedding: int = 64
    neighbours: int = 15
    steps: int = 1000
    batch: int = 64
    stride: int = 1
    learning_rate: float = 1e-3
    holdout: float = 0.2
    smoothing: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("window embedding neighbours stride smoothing", 1, MAX_WINDOW)
        self.require("steps batch", 1)
        self.require("learning_rate", 0)
        self.require("holdout", 0.05, 0.5)

    @property
    def context(self) -> Context:
        return Context(self.window + self.smoothing - 1, 0)

    @property
    def min_rows(self) -> int:
        return self.window + 1

    @property
    def min_train_rows(self) -> int:
        return max(5 * self.min_rows, 100)

    @property
    def traced(self) -> tuple[str, ...]:
        return ("learning_rate",)


class Network(nn.Module):
    """From past rows [B, W, C] to the next row [B, C], by one graph-attention layer."""

    config: Config

    @nn.compact
    def __call__(self, past: Array) -> Array:
        _, window, channels = past.shape
        size = self.config.embedding
        layout = {
            "embedding": ((channels, size), 1),
            "features": ((window, size), window),
            "attention": ((2, size, 2), 2 * size),
            "head": ((size + 1,), size),
        }
        params = uniform_params(self, layout)
        v, features = params["embedding"], past.swapaxes(1, 2) @ params["features"]
        cosines = lax.stop_gradient(jnp.dot(unit(v), unit(v).T, precision="highest"))
        linked = cosines >= lax.top_k(cosines, min(self.config.neighbours, channels))[0][:, -1:]
        ends = (v @ params["attention"][0])[None] + features @ params["attention"][1]
        logits = nn.leaky_relu(ends[:, :, None, 0] + ends[:, None, :, 1], 0.2)
        mixed = nn.relu(nn.softmax(logits, where=linked[None]) @ features)
        return (mixed * v[None]) @ params["head"][:-1] + params["head"][-1]


@functools.partial(jax.jit, static_argnames=("config", "progress"))
def fit(
    key: Array,
    train: ArrayLike,
    config: Config,
    *,
    segments: ArrayLike | None = None,
    hyper: Hyper | None = None,
    progress: Progress | None = None,
) -> tuple[State, FitInfo]:
    """Train the network, and take each channel's median error and its IQR from held-out rows."""
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    rate = contract.resolve_hyper(config, hyper)["learning_rate"]
    init_key, batch_key = jax.random.split(key)
    scaling = fit_scaling(values, runs.fits(1))
    rows = standardise(values, scaling)
    held, allowed = held_out_split(runs, config.holdout, config.min_rows, config.min_rows)
    allowed &= runs.before % config.stride == 0
    starts = pick(jax.random.uniform(batch_key, (config.steps, config.batch), jnp.float32), allowed)

    def step(state: TrainState) -> tuple[TrainState, Array]:
        windows = gather(rows, starts[state.step], config.min_rows)
        loss, gradients = jax.value_and_grad(lambda p: (_errors(p, windows, config) ** 2).mean())(
            state.params
        )
        return training.apply_adamw(state, gradients, {}, rate, jnp.zeros(())), loss

    start = training.start_training(Network(config).init(init_key, rows[None, : config.window]), {})
    trained, losses, diverged_at = training.run_steps(step, start, config.steps, None, progress)
    state = {"scaling": scaling, "params": trained.params}
    has_score = held & (runs.before >= config.window)
    errors = _row_errors(state, values, runs, any_ahead(has_score, config.smoothing), config)
    low, median, high = quartiles(errors, has_score)
    state |= {"median": median, "spread": high - low + 0.01}
    held_out = _smoothed(state, errors, runs, config).max(axis=1) * has_score
    state["threshold"] = default_threshold(held_out, has_score)
    status = contract.fit_status(state, values, allowed.any() & has_score.any(), diverged_at)
    return state, FitInfo(status, diverged_at, losses, held_out, has_score, {})


@functools.partial(jax.jit, static_argnames="config")
def score(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """The largest of the channels' `explain`, [T]."""
    return explain(state, series, config, segments=segments).max(axis=1)


@functools.partial(jax.jit, static_argnames="config")
def explain(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """A trailing mean of (|error| - median) / (IQR + 0.01), cut off at zero, [T, C]."""
    values, runs = contract.checked_for_scoring(state, series, segments, config)
    return _smoothed(state, _row_errors(state, values, runs, runs.fits(1), config), runs, config)


def _errors(params: Any, windows: Array, config: Config) -> Array:
    return jnp.asarray(Network(config).apply(params, windows[:, :-1])) - windows[:, -1]


def _row_errors(state: State, series: Array, runs: Runs, wanted: Array, config: Config) -> Array:
    def block(rows: Array) -> Array:
        windows = scaled_windows(series, runs, rows, config.min_rows, state["scaling"])
        return jnp.abs(_errors(state["params"], windows, config))

    channels = series.shape[1]
    return map_rows(block, wanted, block_size(channels * (channels + config.embedding), 1 << 18))


def _smoothed(state: State, errors: Array, runs: Runs, config: Config) -> Array:
    scaled = (errors - state["median"][None]) / state["spread"][None]
    scaled *= warm_up(runs, config.min_rows)[:, None]
    return jax.vmap(lambda x: trailing_mean(x, runs, config.smoothing), 1, 1)(scaled).clip(0)
