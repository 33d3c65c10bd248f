"""`fit` as the composition of a method's public parts.

It is one traced program. When someone watches it, or keeps checkpoints, the same three stages
are instead run from the host, with the steps in short stretches.
"""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.typing import ArrayLike

from tsad_common.backend import default_platform, only_for
from tsad_common.contract import FitInfo, Hyper, Segments, Status, require_channels
from tsad_common.errors import InputError
from tsad_common.training.checkpoints import Checkpoints
from tsad_common.training.loop import Loop, begin_loop, run_steps
from tsad_common.training.rows import TrainingRows
from tsad_common.training.state import Progress, Start, Terms, TrainState

Callback = Callable[[int, dict[str, float]], Any]
"""Called with the number of a step, counting from 1 over the whole run, and with its terms."""

_CompilerOptions = tuple[tuple[str, Any], ...]
_SECONDS_TO_A_STRETCH = 0.25


class FitOptions(TypedDict, total=False):
    """The keyword arguments of a network's `fit`. All are optional.

    Attributes:
        segments: A run id per training row, [T], with -1 for padding.
        hyper: Traced values for the config's `traced` settings, such as `learning_rate`.
        start: An earlier `info.run` to go on from, or a fitted state whose weights to fine-tune.
        validation: Other normal rows, [N, C]. Before each step, a new batch of them is judged for
            `info.validation`. They do not affect the model. If no run of them is long enough, the
            curves are NaN.
        validation_segments: The `segments` of those rows, [N].
        callback: Called for each step with its number and its terms, as floats. The terms of the
            validation batch are named `validation/loss` and so on.
        progress: Called for each step with the steps done and their total. `Checkpoints` also
            saves the fit from time to time, and resumes it.
    """

    segments: Segments
    hyper: Hyper | None
    start: Start
    validation: ArrayLike | None
    validation_segments: Segments
    callback: Callback | None
    progress: Progress | None


class Method(NamedTuple):
    """The parts that `fit` composes. All but the first three are the method's public functions.

    Attributes:
        terms: The names of the terms that `loss` gives.
        prepare: Maps `(series, config, segments, scaling=None)` to `TrainingRows`. A `scaling`
            marks rows for validation, of which none is held out.
        length: Maps `(rows, config)` to the steps to take, and a bound on them that is not traced.
        init: Makes the run.
        draw: `sample_batch` for rows that are prepared: `(key, rows, config, step)`.
        loss: Judges a batch.
        train_step: Takes a step.
        calibrate: Turns the run into a state.
    """

    terms: tuple[str, ...]
    prepare: Callable[..., TrainingRows]
    length: Callable[..., tuple[Array | int, int]]
    init: Callable[..., TrainState]
    draw: Callable[..., Any]
    loss: Callable[..., Any]
    train_step: Callable[..., tuple[TrainState, Terms]]
    calibrate: Callable[..., tuple[Any, FitInfo]]


class _Given(NamedTuple):
    """The arrays that a fit is given."""

    key: Array
    train: Any
    segments: Segments
    hyper: Hyper | None
    start: Start
    validation: Any
    validation_segments: Segments


class _Work(NamedTuple):
    """What the steps and the calibration read."""

    batch_key: Array
    calibration_key: Array
    rows: TrainingRows
    validation: TrainingRows | None


@dataclasses.dataclass(frozen=True, eq=False)
class _Watchers:
    terms: tuple[str, ...]
    callback: Callback | None
    progress: Progress | None

    def __call__(self, step: Any, done: Any, total: Any, values: Any, stepped: Any = True) -> None:
        if not stepped:  # under vmap, a fit that has ended goes round with the others
            return
        if self.callback is not None:
            names = [*self.terms, *(f"validation/{name}" for name in self.terms)]
            self.callback(int(step), dict(zip(names, np.ravel(values).tolist(), strict=False)))
        if self.progress is not None:
            self.progress(int(done), int(total))


def fit(
    method: Method,
    key: Array,
    train: ArrayLike,
    config: Any,
    *,
    segments: Segments = None,
    hyper: Hyper | None = None,
    start: Start = None,
    validation: ArrayLike | None = None,
    validation_segments: Segments = None,
    callback: Callback | None = None,
    progress: Progress | None = None,
) -> tuple[Any, FitInfo]:
    """Train and calibrate `method`. `FitOptions` explains the keyword arguments."""
    given = _Given(key, train, segments, hyper, start, validation, validation_segments)
    watchers = _Watchers(method.terms, callback, progress)
    watched = callback is not None or progress is not None
    if _is_traced(given):
        if isinstance(progress, Checkpoints):
            raise InputError("Checkpoints need a fit that is not under jit or vmap.")
        whole = functools.partial(_whole, watchers=watchers) if watched else _jitted(_whole, ())
        return whole(method, config, given)
    options = tuple(config.compiler_options().items())
    if watched:
        state, info = _from_the_host(method, config, given, watchers, options)
    else:
        with only_for(default_platform()):
            state, info = _jitted(_whole, options)(method, config, given)
    return state, info.trimmed()


def _whole(
    method: Method, config: Any, given: _Given, watchers: _Watchers | None = None
) -> tuple[Any, FitInfo]:
    loop, work = _begin(method, config, given)
    loop = _advance(method, config, given, work, loop, loop.total, watchers)
    return _finish(method, config, given, work, loop)


def _begin(method: Method, config: Any, given: _Given) -> tuple[Loop, _Work]:
    init_key, batch_key, calibration_key = jax.random.split(given.key, 3)
    rows, validation = method.prepare(given.train, config, given.segments), None
    if given.validation is not None:
        require_channels(jnp.shape(given.validation)[-1], rows.values.shape[1])
        validation = method.prepare(
            given.validation, config, given.validation_segments, rows.scaling
        )
    run = method.init(init_key, given.train, config, start=given.start)
    total, capacity = method.length(rows, config)
    loop = begin_loop(run, total, (1 if validation is None else 2, len(method.terms), capacity))
    return loop, _Work(batch_key, calibration_key, rows, validation)


def _advance(
    method: Method,
    config: Any,
    given: _Given,
    work: _Work,
    loop: Loop,
    until: Array | int,
    watchers: _Watchers | None = None,
) -> Loop:
    def step(run: TrainState) -> tuple[TrainState, list[Terms]]:
        batch = method.draw(work.batch_key, work.rows, config, run.step)
        stepped, terms = method.train_step(run, batch, config, given.hyper)
        if work.validation is None:
            return stepped, [terms]
        unseen = method.draw(jax.random.fold_in(run.step_key(), 1), work.validation, config, None)
        _, (checked, _) = method.loss(run.params, run, unseen, config, given.hyper, train=False)
        judged = work.validation.allowed.any()  # or else no window fits any of its runs
        return stepped, [
            terms,
            {name: jnp.where(judged, x, jnp.nan) for name, x in checked.items()},
        ]

    def report(loop: Loop, stepped: Array) -> None:
        if watchers is not None:
            latest = loop.curves[..., loop.done - 1]
            jax.debug.callback(watchers, loop.run.step, loop.done, loop.total, latest, stepped)

    return run_steps(step, loop, method.terms, until, report)


def _finish(
    method: Method, config: Any, given: _Given, work: _Work, loop: Loop
) -> tuple[Any, FitInfo]:
    state, info = method.calibrate(
        work.calibration_key, loop.run, given.train, config, segments=given.segments
    )
    # Bad data explains a divergence, and a divergence explains all else.
    of_the_data = (info.status == Status.TOO_SHORT) | (info.status == Status.BAD_DATA)
    status = jnp.where((loop.diverged_at > 0) & ~of_the_data, int(Status.DIVERGED), info.status)
    terms, *validation = (dict(zip(method.terms, curves, strict=True)) for curves in loop.curves)
    return state, info._replace(
        status=status,
        diverged_at=loop.diverged_at,
        losses=terms["loss"],
        terms=terms,
        validation=validation[0] if validation else {},
        steps=loop.done,
    )


def _from_the_host(
    method: Method, config: Any, given: _Given, watchers: _Watchers, options: _CompilerOptions
) -> tuple[Any, FitInfo]:
    begin, advance, finish = (_jitted(stage, options) for stage in (_begin, _advance, _finish))
    kept = watchers.progress if isinstance(watchers.progress, Checkpoints) else None
    with only_for(default_platform()):
        loop, work = begin(method, config, given := jax.device_put(given))
        traced = advance.trace(method, config, given, work, loop, np.int32(0))
        lowered = traced.lower()
    if kept is not None:
        loop = kept.resume(loop, lowered.as_text(), (given, _constants(traced.jaxpr)))
    advance, stretch = lowered.compile(), 1
    now, first_step = jax.device_get((loop._replace(run=None), loop.run.step - loop.done))
    while now.goes_on(now.total):
        began, before = time.monotonic(), now.done
        loop = advance(given, work, loop, np.int32(before + stretch))
        now = jax.device_get(loop._replace(run=None))
        stretch *= 2 if time.monotonic() - began < _SECONDS_TO_A_STRETCH / 2 else 1
        if kept is not None and not now.diverged_at:
            kept.keep(loop)
        for number in range(before + 1, now.done + 1):
            watchers(first_step + number, number, now.total, now.curves[..., number - 1])
    with only_for(default_platform()):
        return finish(method, config, given, work, loop)


def _constants(jaxpr: Any) -> list[Any]:
    """The arrays that traced code holds. The text of a program leaves the large ones out."""
    steps = jaxpr.eqns
    literals = [x.val for step in steps for x in step.invars if isinstance(x, Literal)]
    inner = [x for step in steps for given in step.params.values() for x in jax.tree.leaves(given)]
    nested = [found for x in inner if isinstance(x, Jaxpr | ClosedJaxpr) for found in _constants(x)]
    return [*getattr(jaxpr, "consts", ()), *filter(np.ndim, literals), *nested]


@functools.cache
def _jitted(stage: Callable[..., Any], options: _CompilerOptions) -> Any:
    return jax.jit(stage, static_argnums=(0, 1), compiler_options=dict(options))


def _is_traced(given: _Given) -> bool:
    probe = jnp.negative(0)  # under jit, even this is traced
    return any(isinstance(x, jax.core.Tracer) for x in (probe, *jax.tree.leaves(given)))
