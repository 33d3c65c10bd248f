"""What `fit`, `score` and `explain` take and return, for every method."""

import enum
from collections.abc import Mapping
from typing import NamedTuple, Self, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tsad_common.config import MethodConfig
from tsad_common.errors import FitError, InputError
from tsad_common.scaling import Scaling
from tsad_common.training.state import Terms, TrainState
from tsad_common.validation import refuse_unknown
from tsad_common.windows import Runs, find_runs

Segments = ArrayLike | None
"""A run id for each row, [T], with -1 for padding; None for one run. No window crosses two ids."""

Hyper = Mapping[str, ArrayLike]
"""Traced values that stand in for the settings of the same names."""


class State(TypedDict):
    """What every method's state holds. Each adds its own fields; all are arrays or dictionaries.

    Attributes:
        scaling: The statistics of each channel in training.
        threshold: A row raises an alarm when its score is above this scalar.
    """

    scaling: Scaling
    threshold: Array


class Status(enum.IntEnum):
    """How a fit ended.

    Attributes:
        OK: The state is sound.
        TOO_SHORT: No training run is long enough.
        BAD_DATA: The training rows hold NaN or infinite values.
        DIVERGED: The loss stopped being finite, or the weights exploded.
        NOT_FINITE: The fitted state holds NaN or infinite values.
        COLLAPSED: All embeddings coincide.
    """

    OK = 0
    TOO_SHORT = 1
    BAD_DATA = 2
    DIVERGED = 3
    NOT_FINITE = 4
    COLLAPSED = 5


_FAILURES = {
    Status.TOO_SHORT: "No training run is long enough. Give longer runs or a shorter window.",
    Status.BAD_DATA: "The training rows hold NaN or infinite values. Fill or remove them.",
    Status.DIVERGED: "Training diverged at step {step}. Lower the setting learning_rate.",
    Status.NOT_FINITE: "The fitted model is not finite. Look for extreme values in the data.",
    Status.COLLAPSED: (
        "Training collapsed: all embeddings coincide. Lower the learning rate, or the weight of "
        "the loss that pulls them together."
    ),
}


class FitInfo(NamedTuple):
    """What a fit found out, besides the state.

    Attributes:
        status: How the fit ended, as a `Status`.
        diverged_at: The training step that diverged, counting from 1, or 0.
        losses: The loss of each training step, which is `terms["loss"]`.
        held_out_scores: The score of each training row by a model that had not seen it, [T]. These
            set the threshold.
        held_out_mask: Which rows have such a score, [T].
        diagnostics: The method's own scalars, by name.
        terms: The curve of the loss, and of each of its terms without its weight, [steps]. Under
            `jit` or `vmap` a shape cannot follow the data, so a curve may go on with zeros.
        validation: The same curves for the `validation` rows, if there were any.
        steps: The number of steps that this fit took.
        run: The network and its optimiser, for `calibrate` or `fit(start=)`; else None.
    """

    status: Array
    diverged_at: Array
    losses: Array
    held_out_scores: Array
    held_out_mask: Array
    diagnostics: dict[str, Array]
    terms: Terms
    validation: Terms
    steps: Array
    run: TrainState | None

    @property
    def ok(self) -> Array:
        """Whether the state is sound."""
        return self.status == Status.OK

    def trimmed(self) -> Self:
        """This, with its curves cut to the steps that were taken. For one fit, not traced."""
        if (steps := int(self.steps)) == len(self.losses):
            return self
        curves = self.losses, self.terms, self.validation
        losses, terms, validation = jax.tree.map(lambda x: np.asarray(x)[:steps], curves)
        return self._replace(losses=losses, terms=terms, validation=validation)

    def raise_if_failed(self) -> None:
        """Raise `FitError` unless the state is sound. For one fit, outside traced code."""
        if not self.ok:
            raise FitError(_FAILURES[Status(int(self.status))].format(step=int(self.diverged_at)))


def fit_info(
    state: State,
    train: Array,
    held_out: Array,
    has_score: Array,
    long_enough: Array,
    *,
    collapsed: Array | bool = False,
    diagnostics: dict[str, Array] | None = None,
    run: TrainState | None = None,
) -> FitInfo:
    """Say how a calibration ended. Safe in traced code.

    Args:
        state: The fitted state, which must be finite.
        train: The training rows from `checked_series`, [T, C], which must be finite.
        held_out: Each training row's score by a model that had not seen it, [T].
        has_score: Which rows have such a score, [T].
        long_enough: Whether some run was long enough to train on.
        collapsed: Whether the embeddings all coincide.
        diagnostics: The method's own scalars.
        run: The trained network, if there is one.

    Returns:
        A `FitInfo` without curves. Its status is the first `Status` that applies.
    """
    finite = jnp.isfinite(jnp.concatenate([jnp.ravel(x) for x in jax.tree.leaves(state)])).all()
    faults: list[ArrayLike] = [~long_enough, ~jnp.isfinite(train).all(), False, ~finite, collapsed]
    status = jnp.select(faults, [int(status) for status in _FAILURES], int(Status.OK))
    held_out, zero = jnp.where(has_score, held_out, 0), jnp.zeros((), jnp.int32)
    found = diagnostics or {}
    return FitInfo(status, zero, jnp.zeros(0), held_out, has_score, found, {}, {}, zero, run)


def require_rows(given: int, needed: int, purpose: str) -> None:
    """Refuse a series that is too short for `purpose`, such as "Training"."""
    if given < needed:
        raise InputError(
            f"{purpose} needs at least {needed} consecutive rows, but {given} were given. "
            "Give more rows, or set a shorter window."
        )


def require_channels(given: int, fitted: int) -> None:
    """Refuse a series whose channel count is not the model's."""
    if given != fitted:
        raise InputError(
            f"The model was fitted on {fitted} channels, but the data has {given}. "
            "Give the same channels as in training."
        )


def checked_series(
    series: ArrayLike, segments: Segments, min_rows: int, purpose: str
) -> tuple[Array, Runs]:
    """Check the shape of a series, and find its runs. Safe in traced code.

    Args:
        series: The rows, [T, C].
        segments: A run id per row, [T], with -1 for padding; None for one run.
        min_rows: The least T that will do.
        purpose: What the rows are for, such as "Training". It starts the error's message.

    Returns:
        The series as float32 with zeros in its padding, [T, C], and its `Runs`.

    Raises:
        InputError: If a shape is wrong, there are too few rows, or the ids are not integers.

    Examples:
        >>> values, runs = checked_series([[1], [2], [3]], [0, 0, -1], 2, "Training")
        >>> values.tolist(), runs.fits(2).tolist()
        ([[1.0], [2.0], [0.0]], [True, False, False])
    """
    values = jnp.asarray(series, jnp.float32)
    if values.ndim != 2 or values.shape[1] == 0:
        raise InputError(f"A series must have shape [rows, channels], not {values.shape}.")
    require_rows(len(values), min_rows, purpose)
    if segments is None:
        return values, find_runs(len(values))
    ids = jnp.asarray(segments)
    if ids.shape != (len(values),) or not jnp.issubdtype(ids.dtype, jnp.integer):
        raise InputError(
            f"segments must be {len(values)} integers, one per row, not {ids.dtype} {ids.shape}."
        )
    return jnp.where((ids >= 0)[:, None], values, 0), find_runs(len(values), ids)


def checked_for_scoring(
    state: State, series: ArrayLike, segments: Segments, config: MethodConfig
) -> tuple[Array, Runs]:
    """`checked_series` for a series that must have the channels of the state's `scaling`."""
    values, runs = checked_series(series, segments, config.min_rows, "Scoring")
    require_channels(values.shape[1], len(state["scaling"]["mean"]))
    return values, runs


def resolve_hyper(config: MethodConfig, hyper: Hyper | None) -> dict[str, Array]:
    """The values of the `traced` settings, from `hyper` where it has them, else from `config`."""
    refuse_unknown("hyper entry", hyper or {}, config.traced)
    values = {**{name: getattr(config, name) for name in config.traced}, **(hyper or {})}
    return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}
