"""KDA, kernel density attention: how rare a window is among the training windows."""

import dataclasses
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from msgspec import Meta

from tsad_common import contract
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.causal import CausalConfig, causal_blame, causal_scores, windows_at
from tsad_common.chunks import block_size, map_rows
from tsad_common.config import Length
from tsad_common.contract import FitInfo, Hyper, Segments
from tsad_common.sampling import evenly
from tsad_common.scaling import fit_scaling
from tsad_common.training import Progress

_WINDOWS_TO_TRAIN = 4
_GAPS_TO_ALL_ROWS = 24
_NO_VARIANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Config(CausalConfig):
    """Settings of KDA. All lengths are in rows.

    Attributes:
        window: The length of a window.
        stride: The rows from the start of one training window to the next.
        max_windows: The most training windows to keep. If there are more, they are taken evenly.
        bandwidth: The rule for the kernel's width: the "median" distance between the K kept
            windows, or "scott" for K^(-1 / (W C + 4)).
        bandwidth_factor: Multiplies that width.
    """

    window: Length = 48
    stride: Length = 8
    max_windows: Annotated[int, Meta(ge=8, le=8192)] = 1024
    bandwidth: Literal["median", "scott"] = "median"
    bandwidth_factor: Annotated[float, Meta(ge=1e-3)] = 1.0

    traced = ("bandwidth_factor",)

    @property
    def min_train_rows(self) -> int:
        return _WINDOWS_TO_TRAIN * (self.window + self.stride)

    def block(self, channels: int) -> int:
        return block_size(self.max_windows + self.window * channels)


class State(contract.State):
    """A fitted KDA, beside its `scaling` and `threshold`.

    Attributes:
        bank: Standardised training windows, each as one vector, [K, W * C].
        mask: Which of them exist, [K].
        variance: The square of the kernel's bandwidth.
    """

    bank: Array
    mask: Array
    variance: Array


@jax.jit(static_argnames=("config", "progress"))
def fit(
    key: Array,
    train: ArrayLike,
    config: Config,
    *,
    segments: Segments = None,
    hyper: Hyper | None = None,
    progress: Progress | None = None,
) -> tuple[State, FitInfo]:
    """Keep the training windows and choose the bandwidth.

    The threshold comes from scoring each training window without its neighbours in time.

    Args:
        key: Ignored; nothing is random.
        train: Normal rows, [T, C].
        config: The settings.
        segments: A run id per row, [T], with -1 for padding. No window crosses a change of id.
        hyper: A traced value for `bandwidth_factor`.
        progress: Ignored; there are no training steps.

    Returns:
        The state and a `FitInfo`. Check `info.ok`: traced code cannot raise.
    """
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    scaling = fit_scaling(values, runs.fits(1))
    whole = runs.before >= config.window - 1
    capacity = min(config.max_windows, -(-len(values) // config.stride))
    ends, mask = evenly(whole & ((runs.before + 1 - config.window) % config.stride == 0), capacity)
    bank = windows_at(ends, scaling, values, runs, config.window).reshape(capacity, -1)
    if config.bandwidth == "median":
        pairs = jnp.triu(mask[:, None] & mask[None], 1)
        variance = jnp.nanmedian(jnp.where(pairs, _squared_distances(bank, bank), jnp.nan))
    else:
        variance = mask.sum() ** (-2 / (bank.shape[1] + 4))
    factor = contract.resolve_hyper(config, hyper)["bandwidth_factor"]
    variance = jnp.where(variance > _NO_VARIANCE, variance, 1) * factor**2

    # A window is held out with those around it, which are as good as copies of it.
    reach = jnp.maximum(config.window, runs.fits(1).sum() // _GAPS_TO_ALL_ROWS)

    def block(rows: Array) -> Array:
        apart = mask[None] & (jnp.abs(rows[:, None] - ends[None]) >= reach)
        windows = windows_at(rows, scaling, values, runs, config.window)
        return _rarity(_logits(windows, bank, apart, variance), apart)

    held_out = map_rows(block, whole, config.block(values.shape[1]))
    threshold = default_threshold(held_out, whole)
    state = State(scaling=scaling, bank=bank, mask=mask, variance=variance, threshold=threshold)
    return state, contract.fit_info(state, values, held_out, whole, mask.sum() > 1)


@jax.jit(static_argnames="config")
def score(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Score each row by how rare the window that ends at it is. No score depends on a later row.

    This is the negative log kernel density, less its constant. For a standardised window x, the
    kept windows b and the bandwidth h:

        score = -log(mean over b of exp(-||x - b||^2 / (2 h^2)))

    Args:
        state: From `fit`.
        series: The rows to score, [T, C]. A run's first row stands in for the rows before it.
        config: The one given to `fit`.
        segments: A run id per row, [T], with -1 for padding, which scores 0.

    Returns:
        The scores, [T]; higher is more anomalous.
    """
    return causal_scores(_window_scores, state, series, segments, config, skip=0)


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give each channel's squared distance from the kernel-weighted mean of the kept windows.

    The arguments are those of `score`.

    Returns:
        The evidence against each channel at each row, [T, C].
    """
    return causal_blame(_window_blame, state, series, segments, config)


def _window_scores(state: State, windows: Array, config: Config) -> Array:
    mask = state["mask"][None]
    return _rarity(_logits(windows, state["bank"], mask, state["variance"]), mask)


def _window_blame(state: State, windows: Array, config: Config) -> Array:
    logits = _logits(windows, state["bank"], state["mask"][None], state["variance"])
    expected = (jax.nn.softmax(logits) @ state["bank"]).reshape(windows.shape)
    return ((windows - expected) ** 2).sum(axis=1)


def _logits(windows: Array, bank: Array, mask: Array, variance: Array) -> Array:
    distances = _squared_distances(windows.reshape(len(windows), -1), bank)
    return jnp.where(mask, -distances / (2 * variance), -jnp.inf)


def _rarity(logits: Array, mask: Array) -> Array:
    return jnp.log(mask.sum(axis=1)) - jax.nn.logsumexp(logits, axis=1)


def _squared_distances(x: Array, bank: Array) -> Array:
    products = jnp.dot(x, bank.T, precision="highest")
    return ((x**2).sum(1)[:, None] + (bank**2).sum(1)[None] - 2 * products).clip(0)
