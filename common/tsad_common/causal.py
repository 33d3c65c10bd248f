"""Calibration and scoring for the methods that judge each row by the window that ends at it.

Such a method supplies a *judge*: a function of its state, of standardised windows [B, W, C] and of
its config, which gives one result per window. This module does the rest.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common.alarms.stuck import STUCK_ROWS, live_channels, raised_blame, raised_scores
from tsad_common.chunks import Context, map_rows
from tsad_common.config import MethodConfig
from tsad_common.contract import Segments, checked_for_scoring
from tsad_common.evidence import Relation, fit_relation
from tsad_common.nn.weights import Params
from tsad_common.scaling import Scaling, standardise
from tsad_common.training.rows import TrainingRows
from tsad_common.training.state import TrainState
from tsad_common.windows import Runs, any_ahead, pad_axis, past_windows, trailing_mean, warm_up

Judge = Callable[[Any, Array, Any], Any]


class CausalConfig(MethodConfig):
    """The settings of such a method. Its windows have `min_rows` rows.

    Attributes:
        window: The method's own window length, which a subclass declares as a setting.
        smoothing: A score is the mean over this many rows.
        stuck_guard: Whether a stuck channel raises an alarm. The state must then hold `live`.
    """

    window: int
    smoothing: int = 1
    stuck_guard: bool = False

    @property
    def context(self) -> Context:
        guarded = STUCK_ROWS - 1 if self.stuck_guard else 0
        return Context(max(self.min_rows + self.smoothing - 2, guarded), 0)

    @property
    def min_rows(self) -> int:
        return self.window

    @abstractmethod
    def block(self, channels: int) -> int:
        """How many windows of this many `channels` to judge together."""


class Autoencoder(TypedDict):
    """What CyFA and OracleAD know once they are trained, before they are calibrated.

    Attributes:
        scaling: The statistics of each channel in training.
        params: The parameters of the `encoder` and of the `decoder`.
        collections: The encoder's other Flax variables, such as `batch_stats`.
        relation: How the channels move together.
        live: Which channels never stood still in training, and so can be found stuck, [C].
    """

    scaling: Scaling
    params: Params
    collections: Params
    relation: Relation
    live: Array


def autoencoder_of(run: TrainState, rows: TrainingRows) -> Autoencoder:
    """The network of `run`, with what its training `rows` say about the channels."""
    return Autoencoder(
        scaling=rows.scaling,
        params=run.params,
        collections=run.statistics["collections"],
        relation=fit_relation(rows.inputs, rows.runs.fits(1) & ~rows.held),
        live=live_channels(rows.values, rows.runs),
    )


def windows_at(rows: Array, scaling: Scaling, values: Array, runs: Runs, width: int) -> Array:
    """The windows of `values` [T, C] that end at `rows` [B], standardised, [B, width, C]."""
    return jax.vmap(standardise, (0, None))(past_windows(values, runs, rows, width), scaling)


def judge_rows(
    judge: Judge, state: Any, values: Array, runs: Runs, config: CausalConfig, wanted: Array
) -> Any:
    """The judge's result for the last N rows of `values`; zero where not `wanted` [N]."""
    first = len(values) - len(wanted)

    def block(rows: Array) -> Any:
        windows = windows_at(first + rows, state["scaling"], values, runs, config.min_rows)
        return judge(state, windows, config)

    return map_rows(block, wanted, config.block(values.shape[1]))


def judge_held_out(
    judge: Judge, state: Any, train: Array, runs: Runs, config: CausalConfig, has_score: Array
) -> Any:
    """`judge_rows` for the rows that `has_score` [T], and those that their smoothing reaches."""
    return judge_rows(judge, state, train, runs, config, any_ahead(has_score, config.smoothing))


def smoothed(scores: Array, runs: Runs, config: CausalConfig) -> Array:
    """`scores` [T] or [T, C], with a run's first rows damped, as a trailing mean [T, 1 or C]."""

    def one(column: Array) -> Array:
        return trailing_mean(column * warm_up(runs, config.min_rows), runs, config.smoothing)

    return jax.vmap(one, 1, 1)(scores.reshape(len(scores), -1)).clip(0)


def causal_scores(
    judge: Judge, state: Any, series: ArrayLike, segments: Segments, config: CausalConfig, skip: int
) -> Array:
    """A causal method's `score`.

    Args:
        judge: Takes the state, standardised windows [B, W, C] and the config. It gives a score for
            each window, [B], or for each of its channels, [B, C], of which the worst counts.
        state: The method's state, with its `scaling`.
        series: The rows, [T, C].
        segments: A run id per row, [T], with -1 for padding; None for one run.
        config: The settings.
        skip: This many first rows are only context, and score 0.

    Returns:
        The smoothed scores, [T].
    """
    values, runs = checked_for_scoring(state, series, segments, config)
    first = max(skip - config.smoothing + 1, 0)
    found = judge_rows(judge, state, values, runs, config, runs.fits(1)[first:])
    scores = smoothed(pad_axis(found, first, 0), runs, config).max(axis=1)
    if config.stuck_guard:
        scores = raised_scores(scores, state, values, runs)
    return jnp.where(jnp.arange(len(scores)) >= skip, scores, 0)


def causal_blame(
    judge: Judge, state: Any, series: ArrayLike, segments: Segments, config: CausalConfig
) -> Array:
    """A causal method's `explain`, [T, C].

    The arguments are those of `causal_scores`, but the judge gives the evidence against each
    channel, [B, C].
    """
    values, runs = checked_for_scoring(state, series, segments, config)
    blame = judge_rows(judge, state, values, runs, config, runs.fits(1))
    return raised_blame(blame, state, values, runs) if config.stuck_guard else blame
