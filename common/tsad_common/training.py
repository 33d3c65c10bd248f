"""The training loop of every method: traced from end to end, and stopped by divergence."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.experimental import io_callback
from jax.flatten_util import ravel_pytree

Progress = Callable[[int, int], Any]
"""Called with the amount of work done and the total."""

# Normalisation layers can keep a loss finite while the weights explode.
_MAX_GROWTH = 100.0
_WORDS_TO_A_PIECE = 1 << 13
_ADAM = optax.scale_by_adam(b1=0.9, b2=0.999, eps=1e-8)


class TrainState(NamedTuple):
    """Everything that a training step changes.

    Attributes:
        params: The network's parameters.
        statistics: What is learned without gradients, such as BatchNorm's running statistics.
        optimiser: Adam's moments, of all parameters as one vector.
        step: How many steps have been taken.
    """

    params: Any
    statistics: Any
    optimiser: optax.OptState
    step: Array


@runtime_checkable
class Resumable(Protocol):
    """A `Progress` that also keeps the training state, so that a stopped fit can go on."""

    def __call__(self, done: int, total: int) -> bool | None:
        """Note the progress, and say whether the state should be kept now."""

    def keep(self, leaves: list[Any]) -> None:
        """Store the arrays of the loop's state."""

    def resume(self, like: list[Any]) -> list[Any] | None:
        """The stored arrays, if there are any and they have the shapes of `like`."""


def start_training(params: Any, statistics: Any) -> TrainState:
    """The state before the first step."""
    # The optimiser sees one flat vector: per-leaf updates would each be compiled separately.
    optimiser = _ADAM.init(ravel_pytree(params)[0])
    return TrainState(params, statistics, optimiser, jnp.zeros((), jnp.int32))


def cosine_rate(start: Array, done: Array, final_share: float) -> Array:
    """A learning rate that falls to `final_share` of its `start` as `done` goes from 0 to 1."""
    return start * (final_share + (1 - final_share) * (1 + jnp.cos(jnp.pi * done)) / 2)


def apply_adamw(
    state: TrainState, gradients: Any, statistics: Any, learning_rate: Array, weight_decay: Array
) -> TrainState:
    """Take one AdamW step.

    With m and v for Adam's bias-corrected moments, which decay by 0.9 and 0.999:

        params = params - learning_rate * (m / (sqrt(v) + 1e-8) + weight_decay * params)

    Args:
        state: From `start_training`, or from the step before.
        gradients: The gradients of the loss, in the structure of `state.params`.
        statistics: What the new state holds as its `statistics`.
        learning_rate: This step's learning rate, a scalar.
        weight_decay: A scalar; 0 gives plain Adam.

    Returns:
        The new state, with its `step` one higher.

    Examples:
        The first step moves a parameter by the learning rate, whatever its gradient's size.

        >>> state = start_training(jnp.array([1.0]), {})
        >>> state = apply_adamw(state, jnp.array([5.0]), {}, jnp.array(0.1), jnp.array(0.0))
        >>> round(float(state.params[0]), 3), int(state.step)
        (0.9, 1)
    """
    direction, optimiser = _ADAM.update(ravel_pytree(gradients)[0], state.optimiser)
    flat, unravel = ravel_pytree(state.params)
    change = learning_rate * (direction + weight_decay * flat)
    params = unravel(flat - change.astype(flat.dtype))
    return TrainState(params, statistics, optimiser, state.step + 1)


def run_steps(
    step: Callable[[TrainState], tuple[TrainState, Array]],
    state: TrainState,
    capacity: int,
    steps: Array | None = None,
    progress: Progress | None = None,
) -> tuple[TrainState, Array, Array]:
    """Run a training loop in traced code, and stop it if it diverges.

    A step has diverged if its loss is not finite, or if the norm of the parameters has reached 100
    times the sum of 1 and their first norm.

    Args:
        step: Maps a state to the next one and a scalar loss. It must add 1 to `state.step`, as
            `apply_adamw` does.
        state: The state before the first step.
        capacity: The most steps that can be taken. It fixes a shape, so it cannot be traced.
        steps: How many to take, a traced number up to `capacity`, which is the default.
        progress: Called after each step with the steps done and their total. `Checkpoints` also
            saves the loop, and resumes it.

    Returns:
        The last state; the loss of each step, [capacity], with 0 for steps not taken; and the
            number of the step that diverged, counting from 1, or 0 if none did.
    """
    total = capacity if steps is None else steps
    limit = _MAX_GROWTH * (1 + _size(state))

    def one(carry: tuple[TrainState, Array, Array]) -> tuple[TrainState, Array, Array]:
        state, loss = step(carry[0])
        sound = jnp.isfinite(loss) & (_size(state) < limit)
        carry = state, carry[1].at[state.step - 1].set(loss), jnp.where(sound, 0, state.step)
        if isinstance(progress, Resumable):
            due = io_callback(report, jax.ShapeDtypeStruct((), bool), state.step, total)
            keep = functools.partial(_hand_over, progress.keep)
            lax.cond(due & sound, keep, lambda _: None, jax.tree.leaves(carry))
        elif progress is not None:
            jax.debug.callback(report, state.step, total)
        return carry

    def report(done: Array, of: Array) -> Any:
        return bool(progress and progress(int(done), int(of)))

    start = (state, jnp.zeros(capacity, jnp.float32), jnp.zeros((), jnp.int32))
    if isinstance(progress, Resumable):
        leaves, structure = jax.tree.flatten(start)
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]

        def stored() -> tuple[bool, list[Any]]:
            kept = progress.resume(shapes)
            return kept is not None, kept or [np.zeros(s.shape, s.dtype) for s in shapes]

        found, kept = io_callback(stored, (jax.ShapeDtypeStruct((), bool), shapes))
        start = jax.tree.unflatten(structure, lax.cond(found, lambda: kept, lambda: leaves))
    return lax.while_loop(lambda carry: (carry[0].step < total) & (carry[2] == 0), one, start)


def _hand_over(keep: Callable[[list[Any]], None], leaves: list[Array]) -> None:
    """Call `keep` on the host with `leaves`, whose entries must all have 32 bits.

    They go in small pieces. JAX copies a large argument of a callback on one of XLA's CPU threads,
    and hangs if the callback itself occupies the only one.
    """
    layout, received = [(leaf.shape, leaf.dtype) for leaf in leaves], {}
    bits = jnp.concatenate([lax.bitcast_convert_type(x, jnp.uint32).ravel() for x in leaves])
    count = -(-len(bits) // _WORDS_TO_A_PIECE)

    def receive(number: Array, piece: Array) -> None:
        received[int(number)] = np.array(piece)
        if len(received) == count:
            ends = np.cumsum([math.prod(shape) for shape, _ in layout])
            parts = np.split(np.concatenate([received.pop(i) for i in range(count)]), ends)
            keep([x.view(kind).reshape(s) for x, (s, kind) in zip(parts, layout, strict=False)])

    pieces = jnp.pad(bits, (0, -len(bits) % _WORDS_TO_A_PIECE)).reshape(count, -1)
    lax.map(lambda entry: io_callback(receive, None, *entry), (jnp.arange(count), pieces))


def _size(state: TrainState) -> Array:
    return jnp.linalg.norm(ravel_pytree(state.params)[0])
