"""GDN (Deng and Hooi, AAAI 2021): predict each channel from its neighbours in a learned graph."""

import dataclasses
from typing import Any, TypedDict

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from tsad_common import contract, training
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.causal import CausalConfig, causal_scores, judge_held_out, judge_rows, smoothed
from tsad_common.chunks import block_size
from tsad_common.config import Holdout, Length
from tsad_common.contract import FitInfo, Hyper, Segments
from tsad_common.folds import held_out_split
from tsad_common.nn.weights import Params, uniform_params
from tsad_common.sampling import pick, uniform
from tsad_common.scaling import Scaling, fit_scaling, quartiles, standardise
from tsad_common.training import Progress, TrainState
from tsad_common.validation import Count, NonNegative
from tsad_common.vectors import unit
from tsad_common.windows import gather

_WINDOWS_TO_TRAIN, _ROWS_TO_TRAIN = 5, 100
_VALUES_IN_CACHE = 1 << 18
_LEAK, _SPREAD_FLOOR = 0.2, 0.01


@dataclasses.dataclass(frozen=True)
class Config(CausalConfig):
    """Settings of GDN. All lengths are in rows.

    Attributes:
        window: A row is predicted from this many rows before it.
        embedding: The size of each channel's learned vector, and of its features.
        neighbours: A channel is predicted from this many with the nearest vectors, itself included.
        steps: The number of training steps.
        batch: The windows that are drawn at random for a step.
        stride: The rows from the start of one training window to the next.
        learning_rate: Adam's learning rate.
        holdout: The share of the training rows that is kept back for calibration.
        smoothing: A channel's evidence is the mean over this many rows, ending at its own.
    """

    window: Length = 5
    embedding: Length = 64
    neighbours: Length = 15
    steps: Count = 1000
    batch: Count = 64
    stride: Length = 1
    learning_rate: NonNegative = 1e-3
    holdout: Holdout = 0.2
    smoothing: Length = 4

    traced = ("learning_rate",)
    takes_skip = True

    @property
    def min_rows(self) -> int:
        return self.window + 1

    @property
    def min_train_rows(self) -> int:
        return max(_WINDOWS_TO_TRAIN * self.min_rows, _ROWS_TO_TRAIN)

    def block(self, channels: int) -> int:
        return block_size(channels * (channels + self.embedding), _VALUES_IN_CACHE)


class Trained(TypedDict):
    """The trained network.

    Attributes:
        scaling: The statistics of each channel in training.
        params: The variables of the `Network`.
    """

    scaling: Scaling
    params: dict[str, Params]


class State(Trained):
    """A fitted GDN: the fields of `Trained`, and its calibration.

    Attributes:
        median: The median of each channel's absolute error on held-out rows, [C].
        spread: The distance between its quartiles, plus 0.01, [C].
        threshold: A row raises an alarm when its score is above this scalar.
    """

    median: Array
    spread: Array
    threshold: Array


class Network(nn.Module):
    """From past rows [B, W, C] to the next row [B, C], by one graph-attention layer."""

    config: Config

    @nn.compact
    def __call__(self, past: Array) -> Array:
        _, window, channels = past.shape
        size = self.config.embedding
        specs = {
            "embedding": ((channels, size), 1),
            "features": ((window, size), window),
            "attention": ((2, size, 2), 2 * size),
            "head": ((size + 1,), size),
        }
        params = uniform_params(self, specs)
        v, features = params["embedding"], past.swapaxes(1, 2) @ params["features"]
        cosines = lax.stop_gradient(jnp.dot(unit(v), unit(v).T, precision="highest"))
        linked = cosines >= lax.top_k(cosines, min(self.config.neighbours, channels))[0][:, -1:]
        ends = (v @ params["attention"][0])[None] + features @ params["attention"][1]
        logits = nn.leaky_relu(ends[:, :, None, 0] + ends[:, None, :, 1], _LEAK)
        mixed = nn.relu(nn.softmax(logits, where=linked[None]) @ features)
        return (mixed * v[None]) @ params["head"][:-1] + params["head"][-1]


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
    """Train the network, and take the median and quartiles of its errors from held-out rows.

    GDN's authors take those from the test errors instead.

    Args:
        key: A random key.
        train: Normal rows, [T, C]. The share `config.holdout` is kept back for calibration.
        config: The settings.
        segments: A run id per row, [T], with -1 for padding. No window crosses a change of id.
        hyper: A traced value for `learning_rate`.
        progress: Called after each training step with the steps done and their total.

    Returns:
        The state and a `FitInfo`. Check `info.ok`: traced code cannot raise.
    """
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    rate = contract.resolve_hyper(config, hyper)["learning_rate"]
    init_key, batch_key = jax.random.split(key)
    scaling = fit_scaling(values, runs.fits(1))
    rows = standardise(values, scaling)
    held, allowed = held_out_split(runs, config.holdout, config.min_rows, config.min_rows)
    allowed &= runs.before % config.stride == 0
    starts = pick(uniform(batch_key, config.steps, config.batch), allowed)

    def step(state: TrainState) -> tuple[TrainState, Array]:
        windows = gather(rows, starts[state.step], config.min_rows)
        loss, gradients = jax.value_and_grad(_loss)(state.params, windows, config)
        return training.apply_adamw(state, gradients, {}, rate, jnp.zeros(())), loss

    start = training.start_training(Network(config).init(init_key, rows[None, : config.window]), {})
    run, losses, diverged_at = training.run_steps(step, start, config.steps, None, progress)
    trained = Trained(scaling=scaling, params=run.params)
    has_score = held & (runs.before >= config.window)
    errors = judge_held_out(_window_errors, trained, values, runs, config, has_score)
    low, median, high = quartiles(errors, has_score)
    spread = high - low + _SPREAD_FLOOR
    held_out = smoothed((errors - median[None]) / spread[None], runs, config).max(1) * has_score
    threshold = default_threshold(held_out, has_score)
    state: State = {**trained, "median": median, "spread": spread, "threshold": threshold}
    status = contract.fit_status(state, values, allowed.any() & has_score.any(), diverged_at)
    return state, FitInfo(status, diverged_at, losses, held_out, has_score, {})


@jax.jit(static_argnames=("config", "skip"))
def score(
    state: State, series: ArrayLike, config: Config, *, segments: Segments = None, skip: int = 0
) -> Array:
    """Score each row by the largest of the channels' `explain`. No score depends on a later row.

    Args:
        state: From `fit`.
        series: The rows to score, [T, C]. A run's first row stands in for the rows before it.
        config: The one given to `fit`.
        segments: A run id per row, [T], with -1 for padding, which scores 0.
        skip: This many first rows are only context. They cost nothing, and score 0.

    Returns:
        The scores, [T]; higher is more anomalous.
    """
    return causal_scores(_window_scores, state, series, segments, config, skip)


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give the evidence against each channel at each row: how unusual its prediction error is.

    With the median and the interquartile range (IQR) of the channel's held-out |error|:

        evidence = max(trailing mean of (|error| - median) / (IQR + 0.01), 0)

    The arguments are those of `score`, without `skip`.

    Returns:
        The evidence, [T, C].
    """
    values, runs = contract.checked_for_scoring(state, series, segments, config)
    found = judge_rows(_window_scores, state, values, runs, config, runs.fits(1))
    return smoothed(found, runs, config)


def _errors(params: Any, windows: Array, config: Config) -> Array:
    return jnp.asarray(Network(config).apply(params, windows[:, :-1])) - windows[:, -1]


def _loss(params: Any, windows: Array, config: Config) -> Array:
    return jnp.mean(_errors(params, windows, config) ** 2)


def _window_errors(trained: Trained, windows: Array, config: Config) -> Array:
    return jnp.abs(_errors(trained["params"], windows, config))


def _window_scores(state: State, windows: Array, config: Config) -> Array:
    return (_window_errors(state, windows, config) - state["median"][None]) / state["spread"][None]
