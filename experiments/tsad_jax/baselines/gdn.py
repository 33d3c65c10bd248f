"""GDN (Deng and Hooi, AAAI 2021): predict each channel from its neighbours in a learned graph."""

import dataclasses
import functools
from typing import Any, TypedDict, Unpack

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from tsad_common import contract
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.causal import CausalConfig, causal_scores, judge_held_out, judge_rows, smoothed
from tsad_common.chunks import block_size
from tsad_common.config import Holdout, Length
from tsad_common.contract import FitInfo, Hyper, Segments
from tsad_common.nn.weights import Params, init_at_once, uniform_for
from tsad_common.scaling import Scaling, quartiles
from tsad_common.training import fitting
from tsad_common.training.fitting import FitOptions, Method
from tsad_common.training.rows import TrainingRows, rows_with_holdout
from tsad_common.training.state import Start, Terms, TrainState, start_training
from tsad_common.training.step import Judged, descend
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
    trains = takes_skip = True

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
    params: Params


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
        params = {
            name: self.param(name, uniform_for(n), shape) for name, (shape, n) in specs.items()
        }
        v, features = params["embedding"], past.swapaxes(1, 2) @ params["features"]
        cosines = lax.stop_gradient(jnp.dot(unit(v), unit(v).T, precision="highest"))
        linked = cosines >= lax.top_k(cosines, min(self.config.neighbours, channels))[0][:, -1:]
        ends = (v @ params["attention"][0])[None] + features @ params["attention"][1]
        logits = nn.leaky_relu(ends[:, :, None, 0] + ends[:, None, :, 1], _LEAK)
        mixed = nn.relu(nn.softmax(logits, where=linked[None]) @ features)
        return (mixed * v[None]) @ params["head"][:-1] + params["head"][-1]


def fit(
    key: Array, train: ArrayLike, config: Config, **options: Unpack[FitOptions]
) -> tuple[State, FitInfo]:
    """Train the network, and take the median and quartiles of its errors from held-out rows.

    GDN's authors take those from the test errors instead.

    Args:
        key: A random key.
        train: Normal rows, [T, C]. The share `config.holdout` is kept back for calibration.
        config: The settings.
        **options: `segments`, `hyper`, `start`, `validation`, `callback` and `progress`.

    Returns:
        The state and a `FitInfo`. Check `info.ok`: traced code cannot raise.
    """
    return fitting.fit(_PARTS, key, train, config, **options)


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


def _window_errors(trained: Trained, windows: Array, config: Config) -> Array:
    return jnp.abs(_errors(trained["params"], windows, config))


def _window_scores(state: State, windows: Array, config: Config) -> Array:
    return (_window_errors(state, windows, config) - state["median"][None]) / state["spread"][None]


def _prepare(
    series: ArrayLike, config: Config, segments: Segments, scaling: Scaling | None = None
) -> TrainingRows:
    return rows_with_holdout(series, config, segments, scaling, config.min_rows, config.stride)


def _optimiser(config: Config, hyper: Hyper | None = None) -> optax.GradientTransformation:
    return optax.flatten(optax.adam(contract.resolve_hyper(config, hyper)["learning_rate"]))


def _init(key: Array, train: ArrayLike, config: Config, start: Start) -> TrainState:
    past = jnp.zeros((1, config.window, jnp.shape(train)[1]), jnp.float32)
    params = init_at_once(Network(config), key, past)
    return start_training(key, params, {"collections": {}}, _optimiser(config), start)


def _draw(key: Array, rows: TrainingRows, config: Config, step: Array | None) -> Array:
    starts = rows.random_starts(key, step, config.batch)
    return gather(rows.inputs, starts, config.min_rows)


def _loss(
    params: Params, run: TrainState, windows: Array, config: Config, *_: Any, train: bool = True
) -> Judged:
    mean_square = jnp.mean(_errors(params, windows, config) ** 2)
    return mean_square, ({"loss": mean_square}, run.statistics)


def _train_step(
    run: TrainState, windows: Array, config: Config, hyper: Hyper | None
) -> tuple[TrainState, Terms]:
    objective = functools.partial(_loss, run=run, windows=windows, config=config)
    return descend(run, objective, _optimiser(config, hyper))


def _calibrate(
    _: Array, run: TrainState, train: ArrayLike, config: Config, segments: Segments
) -> tuple[State, FitInfo]:
    values, runs, scaling, _, held, allowed, _ = _prepare(train, config, segments)
    trained = Trained(scaling=scaling, params=run.params)
    has_score = held & (runs.before >= config.window)
    errors = judge_held_out(_window_errors, trained, values, runs, config, has_score)
    low, median, high = quartiles(errors, has_score)
    spread = high - low + _SPREAD_FLOOR
    held_out = smoothed((errors - median[None]) / spread[None], runs, config).max(1) * has_score
    threshold = default_threshold(held_out, has_score)
    state: State = {**trained, "median": median, "spread": spread, "threshold": threshold}
    long_enough = allowed.any() & has_score.any()
    return state, contract.fit_info(state, values, held_out, has_score, long_enough, run=run)


def _length(_: TrainingRows, config: Config) -> tuple[int, int]:
    return config.steps, config.steps


_PARTS = Method(("loss",), _prepare, _length, _init, _draw, _loss, _train_step, _calibrate)
