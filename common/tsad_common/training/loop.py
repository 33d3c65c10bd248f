"""The training loop: traced from end to end, and stopped by divergence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from tsad_common.training.state import Terms, TrainState

# Normalisation layers can keep a loss finite while the weights explode.
_MAX_GROWTH = 100.0


class Loop(NamedTuple):
    """A fit between two steps.

    Attributes:
        run: The run so far.
        curves: For the training batch and any validation batch, each term at each step, or 0
            where none was taken, [1 or 2, terms, capacity].
        done: The steps that this fit has taken.
        total: The steps that it is to take.
        diverged_at: The step that diverged, counting from 1, or 0.
        limit: The norm of the parameters at which it has diverged.
    """

    run: TrainState
    curves: Array
    done: Array
    total: Array
    diverged_at: Array
    limit: Array

    def goes_on(self, until: Array | int) -> Array:
        """Whether there is a step to take before `until` are done."""
        return (self.done < self.total) & (self.done < until) & (self.diverged_at == 0)


def begin_loop(run: TrainState, total: Array | int, curves: tuple[int, int, int]) -> Loop:
    """The loop before the first of `total` steps, with `curves` of that shape."""
    zero, limit = jnp.zeros((), jnp.int32), _MAX_GROWTH * (1 + _size(run))
    return Loop(run, jnp.zeros(curves, jnp.float32), zero, zero + jnp.int32(total), zero, limit)


def run_steps(
    step: Callable[[TrainState], tuple[TrainState, Sequence[Terms]]],
    loop: Loop,
    names: Sequence[str],
    until: Array | int,
    report: Callable[[Loop, Array], None],
) -> Loop:
    """Take steps until `until` or all are done, or until one diverges.

    A step has diverged if its loss is not finite, or if the norm of the parameters has reached 100
    times the sum of 1 and their first norm.

    Args:
        step: Maps a run to the next one, and to the terms of the training and validation batches.
        loop: From `begin_loop`, or from an earlier call.
        names: The terms to keep curves of.
        until: The number of steps at which to pause.
        report: Called in traced code with the loop after each step, and whether that step counts.
    """

    def one(loop: Loop) -> Loop:
        run, found = step(loop.run)
        values = jnp.array([[terms[name] for name in names] for terms in found], jnp.float32)
        sound, done = jnp.isfinite(found[0]["loss"]) & (_size(run) < loop.limit), loop.done + 1
        curves = loop.curves.at[..., loop.done].set(values)
        after = Loop(run, curves, done, loop.total, jnp.where(sound, 0, done), loop.limit)
        report(after, loop.goes_on(until))
        return after

    return lax.while_loop(lambda loop: loop.goes_on(until), one, loop)


def _size(run: TrainState) -> Array:
    return jnp.linalg.norm(ravel_pytree(run.params)[0].astype(jnp.float32))
