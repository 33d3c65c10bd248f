"""KDA, kernel density attention: how rare a window is among the training windows."""

import dataclasses
import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common import contract
from tsad_common.chunks import Context, block_size, map_rows
from tsad_common.config import MAX_WINDOW, MethodConfig
from tsad_common.contract import FitInfo, Hyper, State
from tsad_common.folds import FOLDS
from tsad_common.sampling import evenly
from tsad_common.scaling import fit_scaling, scaled_windows
from tsad_common.training import Progress
from tsad_common.windows import Runs, take, warm_up


@dataclasses.dataclass(frozen=True)
class Config(MethodConfig):
    """Settings of KDA. Beyond `max_windows`, training windows are taken evenly."""

    window: int = 48
    stride: int = 8
    max_windows: int = 1024
    bandwidth: Literal["median", "scott"] = "median"
    bandwidth_factor: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("window stride", 1, MAX_WINDOW)
        self.require("max_windows", 8, 8192)
        self.require("bandwidth_factor", 1e-3)

    @property
    def context(self) -> Context:
        return Context(self.window - 1, 0)

    @property
    def min_rows(self) -> int:
        return self.window

    @property
    def min_train_rows(self) -> int:
        return 4 * (self.window + self.stride)

    @property
    def traced(self) -> tuple[str, ...]:
        return ("bandwidth_factor",)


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
    """Keep the training windows and choose the bandwidth. Nothing is random."""
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    scaling = fit_scaling(values, runs.fits(1))
    whole = runs.before >= config.window - 1
    capacity = min(config.max_windows, -(-len(values) // config.stride))
    ends, mask = evenly(whole & ((runs.before + 1 - config.window) % config.stride == 0), capacity)
    bank = scaled_windows(values, runs, ends, config.window, scaling).reshape(capacity, -1)
    if config.bandwidth == "median":
        pairs = jnp.triu(mask[:, None] & mask[None], 1)
        variance = jnp.nanmedian(jnp.where(pairs, _squared_distances(bank, bank), jnp.nan))
    else:
        variance = mask.sum() ** (-2 / (bank.shape[1] + 4))
    factor = contract.resolve_hyper(config, hyper)["bandwidth_factor"]
    variance = jnp.where(variance > 1e-3, variance, 1) * factor**2
    state = {"scaling": scaling, "bank": bank, "mask": mask, "variance": variance}

    # A window is held out with those around it, which are as good as copies of it.
    reach = jnp.maximum(config.window, runs.fits(1).sum() // (4 * FOLDS))

    def block(rows: Array) -> Array:
        apart = mask[None] & (jnp.abs(rows[:, None] - ends[None]) >= reach)
        return _judged(state, values, runs, rows, apart, config)[0]

    held_out = map_rows(block, whole, _block(state))
    return contract.untrained_result(state, values, held_out, whole, mask.sum() > 1)


@functools.partial(jax.jit, static_argnames="config")
def score(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """The negative log density of the window that ends at each row, less its constant, [T]."""
    return _rows(state, series, segments, config)[0]


@functools.partial(jax.jit, static_argnames="config")
def explain(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """Each channel's squared distance from the kernel-weighted mean window, [T, C]."""
    return _rows(state, series, segments, config)[1]


def _rows(
    state: State, series: ArrayLike, segments: ArrayLike | None, config: Config
) -> tuple[Array, Array]:
    values, runs = contract.checked_for_scoring(state, series, segments, config)

    def block(rows: Array) -> tuple[Array, Array]:
        return _judged(state, values, runs, rows, state["mask"][None], config)

    return map_rows(block, runs.fits(1), _block(state))


def _judged(
    state: State, series: Array, runs: Runs, rows: Array, mask: Array, config: Config
) -> tuple[Array, Array]:
    windows = scaled_windows(series, runs, rows, config.window, state["scaling"])
    distances = _squared_distances(windows.reshape(len(rows), -1), state["bank"])
    logits = jnp.where(mask, -distances / (2 * state["variance"]), -jnp.inf)
    expected = (jax.nn.softmax(logits) @ state["bank"]).reshape(windows.shape)
    rarity = jnp.log(mask.sum(axis=1)) - jax.nn.logsumexp(logits, axis=1)
    return rarity * take(warm_up(runs, config.window), rows), ((windows - expected) ** 2).sum(
        axis=1
    )


def _squared_distances(x: Array, bank: Array) -> Array:
    products = jnp.dot(x, bank.T, precision="highest")
    return ((x**2).sum(1)[:, None] + (bank**2).sum(1)[None] - 2 * products).clip(0)


def _block(state: State) -> int:
    return block_size(sum(state["bank"].shape))
