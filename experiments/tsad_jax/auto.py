"""auto: the product of four kinds of evidence, each calibrated on held-out training rows."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

import vace_jax
from tsad_common import contract
from tsad_common.alarms.stuck import live_channels, raised_blame, raised_scores
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.chunks import Context, map_chunks
from tsad_common.config import MethodConfig
from tsad_common.contract import FitInfo, Segments
from tsad_common.sampling import evenly
from tsad_common.scaling import Scaling, quartiles, standardise
from tsad_common.training.fitting import FitOptions
from tsad_common.training.state import learned, suited
from tsad_common.validation import refuse_unknown
from tsad_common.windows import Runs, take
from tsad_jax.baselines import knn
from tsad_jax.baselines.knn.config import Config as KnnConfig
from tsad_jax.baselines.knn.config import Exponent
from tsad_jax.baselines.knn.state import State as KnnState

# A row is a spike beyond this many upper quartiles of its channel's steps. A quartile holds even
# when the training rows have spikes of their own.
_SPIKE_STEPS = 8.0
_SPIKE_CEILING = 10.0
_STEP_FLOOR, _STEPS_SAMPLED = 0.02, 1024
_CHUNK = 4096
_VACE_BLAME = 0.3


@dataclasses.dataclass(frozen=True, init=False)
class Config(MethodConfig):
    """Settings of auto. Those of a member can also be given, and read, by their own names.

    A `patch` that is a half or a quarter of the member's halves its other lengths with it, as short
    training data does.

    Attributes:
        vace: The config of the member VACE.
        knn: The config of the member knn.
        vace_weight: The exponent of VACE's score in the product.
        spike_weight: The exponent of the evidence of single spikes.
        stuck_guard: Whether a live channel that freezes raises an alarm.

    Examples:
        >>> Config(steps=40) == Config(vace=vace_jax.Config(steps=40))
        True
    """

    vace: vace_jax.Config = vace_jax.Config()  # noqa: RUF009 (it is frozen)
    knn: KnnConfig = KnnConfig()  # noqa: RUF009
    vace_weight: Exponent = 0.35
    spike_weight: Exponent = 0.45
    stuck_guard: bool = True

    traced = ("learning_rate",)
    trains = compile_bound = True

    def __init__(self, **settings: Any) -> None:
        own = [field.name for field in dataclasses.fields(self)]
        vars(self).update({name: settings.get(name, getattr(self, name)) for name in own})
        self.__post_init__()
        refuse_unknown("setting", settings, [*own, *vars(self.vace), *vars(self.knn)])
        of_vace, of_knn = (
            {name: value for name, value in settings.items() if name in vars(member)}
            for member in (self.vace, self.knn)
        )
        vace, patch = self.vace, self.vace.replace(**of_vace).patch
        if vace.shorten and vace.patch in (2 * patch, 4 * patch):
            vace = vace.with_patch(patch)
        vars(self).update(vace=vace.replace(**of_vace), knn=self.knn.replace(**of_knn))

    def __getattr__(self, name: str) -> Any:
        if name in (members := vars(self.vace) | vars(self.knn)):
            return members[name]
        raise AttributeError(f"auto has no setting {name!r}")

    def replace(self, /, **settings: Any) -> Self:
        return dataclasses.replace(self, **settings)

    def settings(self) -> dict[str, Any]:
        own = {name: x for name, x in vars(self).items() if not isinstance(x, MethodConfig)}
        named = {name: getattr(self.vace, name) for name in ("patch", "steps", "learning_rate")}
        implied = Config(**named).vace.settings()
        changed = {name: x for name, x in self.vace.settings().items() if x != implied.get(name)}
        return self.knn.settings() | own | named | changed

    def parts(self) -> dict[str, Any]:
        return self.vace.parts()

    def probe(self, state: Any) -> Array:
        return self.vace.probe(state["vace"])

    def hyper(self) -> dict[str, float]:
        return {name: x for name, x in self.vace.hyper().items() if name in self.traced}

    @property
    def context(self) -> Context:
        return Context(*map(max, self.knn.context, self.vace.context, strict=True))

    @property
    def min_rows(self) -> int:
        return self.vace.min_rows

    @property
    def full_rows(self) -> int:
        return self.vace.full_rows

    @property
    def min_train_rows(self) -> int:
        return max(self.vace.min_train_rows, self.knn.min_train_rows)

    @property
    def min_validation_rows(self) -> int:
        return self.vace.min_validation_rows

    @property
    def slow_fit(self) -> bool:
        return self.vace.slow_fit

    @property
    def phase(self) -> int:
        return self.knn.phase

    def suited_to(self, run_lengths: Sequence[int]) -> Self:
        return self.replace(vace=self.vace.suited_to(run_lengths))

    def fitted_as(self, learned: Mapping[str, Any]) -> Self:
        return self.replace(vace=self.vace.fitted_as(learned.get("vace", learned)))

    def frozen(self) -> Self:
        return self.replace(vace=self.vace.frozen())


class State(contract.State):
    """A fitted auto, beside its `scaling` and `threshold`.

    Attributes:
        vace: The state of the member VACE.
        knn: The state of the member knn.
        usual_vace: The mean of VACE's held-out scores.
        spike_weights: Scales each channel's spikes to 1 where they begin to count, [C].
        live: Which channels never stood still in training, and so can be found stuck, [C].
    """

    vace: vace_jax.State
    knn: KnnState
    usual_vace: Array
    spike_weights: Array
    live: Array


def fit(
    key: Array, train: ArrayLike, config: Config, **options: Unpack[FitOptions]
) -> tuple[State, FitInfo]:
    """Fit the members, and set the threshold by the product of their held-out scores.

    Safe under `jit`, and under `vmap` over keys or `hyper`.

    Args:
        key: A random key, for VACE.
        train: Normal rows, [T, C].
        config: The settings. VACE's patches are shortened to suit T; with padding or several runs,
            pass `config.suited_to(run_lengths)`.
        **options: Those of `vace_jax.fit`. A `start` may also be a state of `auto`.

    Returns:
        The state, and a `FitInfo` with VACE's curves and run. Check `info.ok`: traced code cannot
            raise.
    """
    config = suited(config, jnp.shape(train)[:1], start := options.get("start"))
    if start is not None:
        options["start"] = learned(start).get("vace", start)
    vace, info = vace_jax.fit(key, train, config.vace, **options)
    return _joined(key, vace, info, train, config, options.get("segments"))


@jax.jit(static_argnames="config")
def _joined(
    key: Array,
    vace: vace_jax.State,
    info: FitInfo,
    train: ArrayLike,
    config: Config,
    segments: Segments,
) -> tuple[State, FitInfo]:
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    near, near_info = knn.fit(key, values, config.knn, segments=segments)
    has_score = info.held_out_mask & near_info.held_out_mask

    scaling, (sample, real) = near["scaling"], evenly(runs.before > 0, _STEPS_SAMPLED)
    rows = standardise(values, scaling)
    step = quartiles(jnp.abs(take(rows, sample) - take(rows, sample - 1)), real)[2]
    spike_weights = jnp.where(step > 0, 1 / (_SPIKE_STEPS * (step + _STEP_FLOOR)), 0)
    usual = info.held_out_scores.mean(where=has_score)
    spikes = _spikes(values, runs, scaling, spike_weights)
    held_out = _product(info.held_out_scores / usual, near_info.held_out_scores, spikes, config)
    held_out *= has_score
    state = State(
        scaling=scaling,
        vace=vace,
        knn=near,
        usual_vace=usual,
        spike_weights=spike_weights,
        live=live_channels(values, runs),
        threshold=default_threshold(held_out, has_score),
    )
    status = contract.fit_info(state, values, held_out, has_score, has_score.any()).status
    status = jnp.where(info.ok, jnp.where(near_info.ok, status, near_info.status), info.status)
    return state, info._replace(
        status=status, held_out_scores=held_out, held_out_mask=has_score, diagnostics={}
    )


@jax.jit(static_argnames="config")
def score(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Score each row by the product of the members' evidence.

    With `vace` and `knn` for the scores of those methods:

        score = (vace / its held-out mean)^vace_weight * knn * spike^spike_weight

    `spike` runs from 1 to 10, and grows as a row leaves the range of the two beside it. The stuck
    guard then lifts the score past the threshold where a channel is stuck. A row's score depends on
    the `config.context` rows around it, later ones included.

    Args:
        state: From `fit`.
        series: The rows to score, [T, C].
        config: The one given to `fit`.
        segments: A run id per row, [T], with -1 for padding, which scores 0.

    Returns:
        The scores, [T]; higher is more anomalous.
    """
    shortened = config.vace.fitted_as(state["vace"])
    values, runs = contract.checked_for_scoring(state, series, segments, shortened)
    vace = vace_jax.score(state["vace"], values, config.vace, segments=segments)
    near = knn.score(state["knn"], values, config.knn, segments=segments)
    spikes = _spikes(values, runs, state["scaling"], state["spike_weights"])
    scores = _product(vace / state["usual_vace"], near, spikes, config)
    return raised_scores(scores, state, values, runs) if config.stuck_guard else scores


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give the evidence against each channel at each row: knn's, plus 0.3 of VACE's.

    The stuck guard puts a stuck channel first. The arguments are those of `score`.

    Returns:
        The evidence, [T, C]. It is not negative.
    """
    shortened = config.vace.fitted_as(state["vace"])
    values, runs = contract.checked_for_scoring(state, series, segments, shortened)
    blame = knn.explain(state["knn"], values, config.knn, segments=segments)
    blame += _VACE_BLAME * vace_jax.explain(state["vace"], values, config.vace, segments=segments)
    return raised_blame(blame, state, values, runs) if config.stuck_guard else blame


def _product(vace: Array, near: Array, spikes: Array, config: Config) -> Array:
    return vace**config.vace_weight * near * spikes**config.spike_weight


def _spikes(values: Array, runs: Runs, scaling: Scaling, weights: Array) -> Array:
    """How far each row lies outside the range of the two beside it, [T]; 1 if it is no spike."""

    def of_chunk(chunk: Array, runs: Runs) -> Array:
        rows, index = standardise(chunk, scaling), jnp.arange(len(chunk))
        earlier = take(rows, jnp.where(runs.before > 0, index - 1, index + (runs.after > 0)))
        later = take(rows, jnp.where(runs.after > 0, index + 1, index - (runs.before > 0)))
        low, high = jnp.minimum(earlier, later), jnp.maximum(earlier, later)
        outside = jnp.maximum(rows - high, low - rows)
        return (outside * weights[None]).max(axis=1).clip(1, _SPIKE_CEILING)

    return map_chunks(of_chunk, values, runs, Context(1, 1), _CHUNK)
