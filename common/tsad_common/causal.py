"""Calibration and scoring for the methods that judge each row by the window that ends at it."""

from abc import abstractmethod
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from tsad_common.chunks import Context, map_rows
from tsad_common.config import MethodConfig
from tsad_common.contract import State
from tsad_common.evidence import Parts, fit_weights
from tsad_common.stuck import STUCK_ROWS, raised_blame, raised_scores
from tsad_common.thresholds import default_threshold
from tsad_common.windows import Runs, any_ahead, pad_axis, trailing_mean, warm_up


class CausalConfig(MethodConfig):
    """A subclass declares these three among its own settings."""

    window: int
    smoothing: int
    stuck_guard: bool

    @property
    def context(self) -> Context:
        return Context(max(self.window + self.smoothing - 2, self.stuck_guard * STUCK_ROWS - 1), 0)

    @property
    def min_rows(self) -> int:
        return self.window

    @abstractmethod
    def block(self, channels: int) -> int:
        """Windows to pass through the network together."""


def held_out_parts(
    block: Callable[[Array], Parts], has_score: Array, channels: int, config: CausalConfig
) -> Parts:
    """`block(rows)` for the rows that `has_score`, and those that their smoothing reaches."""
    return map_rows(block, any_ahead(has_score, config.smoothing), config.block(channels))


def calibrate(
    fuse: Callable[..., Array],
    state: State,
    parts: Parts,
    runs: Runs,
    has_score: Array,
    config: CausalConfig,
) -> tuple[State, Array]:
    """Add channel weights and a threshold from `held_out_parts`; also return those rows' scores."""
    state = state | {"channel_weights": fit_weights(parts, has_score)}
    held_out = trailing_mean(fuse(state, parts, config), runs, config.smoothing) * has_score
    return state | {"threshold": default_threshold(held_out, has_score)}, held_out


def causal_scores(
    block: Callable[[Array], Array],
    state: State,
    values: Array,
    runs: Runs,
    config: CausalConfig,
    skip: int = 0,
) -> Array:
    """`block(rows)` for `config.block` rows at a time, smoothed, [T]. The first `skip` score 0."""
    size = config.block(values.shape[1])
    first = max(skip - config.smoothing + 1, 0)
    scores = map_rows(lambda rows: block(first + rows), runs.fits(1)[first:], size)
    scores = pad_axis(scores, first, 0) * warm_up(runs, config.window)
    scores = trailing_mean(scores, runs, config.smoothing)
    if config.stuck_guard:
        scores = raised_scores(scores, state, values, runs)
    return jnp.where(jnp.arange(len(scores)) >= skip, scores, 0)


def causal_blame(
    block: Callable[[Array], Array],
    state: State,
    values: Array,
    runs: Runs,
    config: CausalConfig,
) -> Array:
    """`block(rows)` for `config.block` rows at a time, [T, C]."""
    blame = map_rows(block, runs.fits(1), config.block(values.shape[1]))
    return raised_blame(blame, state, values, runs) if config.stuck_guard else blame
