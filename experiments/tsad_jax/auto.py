"""auto: the product of four kinds of evidence, each calibrated on held-out training rows."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

import vace_jax
from tsad_common import contract
from tsad_common.chunks import Context, map_chunks
from tsad_common.contract import FitInfo, Hyper, State
from tsad_common.sampling import evenly
from tsad_common.scaling import quartiles, standardise
from tsad_common.stuck import live_channels, raised_blame, raised_scores
from tsad_common.thresholds import default_threshold
from tsad_common.training import Progress
from tsad_common.windows import Runs, take
from tsad_jax.baselines import knn

# A row is a spike beyond this many upper quartiles of its channel's steps. A quartile holds even
# when the training rows have spikes of their own.
_SPIKE_STEPS = 8.0
_SPIKE_CEILING = 10.0
_VACE_BLAME = 0.3


@dataclasses.dataclass(frozen=True)
class Config(knn.Config):
    """The settings of knn, and those of the other members. docs/auto.md explains each."""

    vace_weight: float = 0.35
    spike_weight: float = 0.45
    stuck_guard: bool = True
    patch: int = 96
    steps: int = 20
    learning_rate: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("vace_weight spike_weight", 0, 2)
        self.vace  # noqa: B018 (checks the settings that VACE takes)

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """There is no published form, so this is the default."""
        return cls().replace(**settings)

    @functools.cached_property
    def vace(self) -> vace_jax.Config:
        config = vace_jax.Config(steps=self.steps, learning_rate=self.learning_rate)
        return (
            config.with_patch(self.patch)
            if self.patch in (24, 48)
            else config.replace(patch=self.patch)
        )

    @functools.cached_property
    def near(self) -> knn.Config:
        return knn.Config(**{f.name: getattr(self, f.name) for f in dataclasses.fields(knn.Config)})

    @property
    def context(self) -> Context:
        return Context(*map(max, super().context, self.vace.context))

    @property
    def min_rows(self) -> int:
        return self.vace.min_rows

    @property
    def min_train_rows(self) -> int:
        return max(self.vace.min_train_rows, self.near.min_train_rows)

    @property
    def traced(self) -> tuple[str, ...]:
        return ("learning_rate",)

    def suited_to(self, run_lengths: Sequence[int]) -> Self:
        return self.replace(patch=self.vace.suited_to(run_lengths).patch)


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
    """Fit the members, and set the threshold by the product of their held-out scores."""
    config = config.suited_to(jnp.shape(train)[:1])
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    rates = contract.resolve_hyper(config, hyper)
    vace, info = vace_jax.fit(
        key, values, config.vace, segments=segments, hyper=rates, progress=progress
    )
    near, near_info = knn.fit(key, values, config.near, segments=segments)
    has_score = info.held_out_mask & near_info.held_out_mask

    rows, (sample, real) = standardise(values, near["scaling"]), evenly(runs.before > 0, 1024)
    step = quartiles(jnp.abs(take(rows, sample) - take(rows, sample - 1)), real)[2]
    state = {
        "scaling": near["scaling"],
        "vace": vace,
        "knn": near,
        "usual_vace": info.held_out_scores.mean(where=has_score),
        "spike_weights": jnp.where(step > 0, 1 / (_SPIKE_STEPS * (step + 0.02)), 0),
        "live": live_channels(values, runs),
    }
    fused = _fused(state, info.held_out_scores, near_info.held_out_scores, values, runs, config)
    held_out = fused * has_score
    state["threshold"] = default_threshold(held_out, has_score)
    status = contract.fit_status(state, values, has_score.any(), info.diverged_at)
    status = jnp.where(info.ok, jnp.where(near_info.ok, status, near_info.status), info.status)
    return state, FitInfo(status, info.diverged_at, info.losses, held_out, has_score, {})


@functools.partial(jax.jit, static_argnames="config")
def score(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """The product of the members, lifted past the threshold where a live channel is stuck, [T]."""
    values, runs = contract.checked_for_scoring(state, series, segments, _fitted(state, config))
    vace = vace_jax.score(state["vace"], values, config.vace, segments=segments)
    near = knn.score(state["knn"], values, config.near, segments=segments)
    scores = _fused(state, vace, near, values, runs, config)
    return raised_scores(scores, state, values, runs) if config.stuck_guard else scores


@functools.partial(jax.jit, static_argnames="config")
def explain(
    state: State, series: ArrayLike, config: Config, *, segments: ArrayLike | None = None
) -> Array:
    """The evidence of knn's shortest windows and of VACE against each channel, [T, C]."""
    values, runs = contract.checked_for_scoring(state, series, segments, _fitted(state, config))
    blame = knn.explain(state["knn"], values, config.near, segments=segments)
    blame += _VACE_BLAME * vace_jax.explain(state["vace"], values, config.vace, segments=segments)
    return raised_blame(blame, state, values, runs) if config.stuck_guard else blame


def _fused(
    state: State, vace: Array, near: Array, values: Array, runs: Runs, config: Config
) -> Array:
    def spike(chunk: Array, runs: Runs) -> Array:
        """How far each row lies outside the range of the two beside it."""
        rows, index = standardise(chunk, state["scaling"]), jnp.arange(len(chunk))
        earlier = take(rows, jnp.where(runs.before > 0, index - 1, index + (runs.after > 0)))
        later = take(rows, jnp.where(runs.after > 0, index + 1, index - (runs.before > 0)))
        outside = jnp.maximum(
            rows - jnp.maximum(earlier, later), jnp.minimum(earlier, later) - rows
        )
        return (outside * state["spike_weights"][None]).max(axis=1).clip(1, _SPIKE_CEILING)

    spikes = map_chunks(spike, values, runs, Context(1, 1), 4096)
    return (vace / state["usual_vace"]) ** config.vace_weight * near * spikes**config.spike_weight


def _fitted(state: State, config: Config) -> Config:
    """`config` as `fit` shortened it."""
    return config.replace(patch=len(state["vace"]["patch_rows"]))
