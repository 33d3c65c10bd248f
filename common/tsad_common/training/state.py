"""What training changes, and where it starts."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tsad_common.errors import InputError
from tsad_common.nn.weights import Params

Progress = Callable[[int, int], Any]
"""Called with the amount of work done and the total."""

Terms = dict[str, Array]
"""The whole `loss`, each of its terms without its weight, and the `extra` one."""


class TrainState(NamedTuple):
    """A *run*: everything that a training step changes.

    Attributes:
        params: The parameters of the `encoder`, and of the `decoder` if there is one.
        statistics: What is learned without gradients. Its `collections` are the encoder's other
            Flax variables, such as `batch_stats`.
        optimiser: The state of the Optax optimiser.
        step: How many steps have been taken.
        seed: Two integers, from which each step makes its key for dropout.
    """

    params: Params
    statistics: dict[str, Any]
    optimiser: optax.OptState
    step: Array
    seed: Array

    def step_key(self) -> Array:
        """The random key of the next step."""
        key = jax.random.wrap_key_data(jnp.asarray(self.seed), impl="threefry2x32")
        return jax.random.fold_in(key, self.step)


Start = TrainState | Mapping[str, Any] | None
"""What training begins with: a run, the state of a fitted model, or None for new weights."""


def start_training(
    key: Array,
    params: Params,
    statistics: dict[str, Any],
    optimiser: optax.GradientTransformation,
    start: Start = None,
) -> TrainState:
    """The run before the first step.

    Args:
        key: A random key.
        params: New parameters.
        statistics: New statistics.
        optimiser: The Optax optimiser.
        start: A run is taken as it is, if it had the same kind of optimiser. Otherwise, and from a
            state, only the weights and the encoder's collections are taken.

    Raises:
        InputError: If `start` is of another network.
    """
    seed, step = jax.random.key_data(key)[-2:], jnp.zeros((), jnp.int32)
    if start is not None:
        old_params = start.params if isinstance(start, TrainState) else start.get("params")
        collections = learned(start).get("collections", {})
        if _shapes((old_params, collections)) != _shapes((params, statistics["collections"])):
            raise InputError(
                "start holds another network. Give it the same method, encoder, layer sizes and "
                "number of channels that it was trained with."
            )
        same = _shapes(optimiser.init(params))
        if isinstance(start, TrainState) and _shapes(start.optimiser) == same:
            return start
        params, statistics = old_params or {}, statistics | {"collections": collections}
    return TrainState(params, statistics, optimiser.init(params), step, seed)


def learned(start: TrainState | Mapping[str, Any]) -> Mapping[str, Any]:
    """A run's statistics. A state holds those that scoring needs under the same names."""
    return start.statistics if isinstance(start, TrainState) else start


def _shapes(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [jnp.shape(leaf) for leaf in leaves]
