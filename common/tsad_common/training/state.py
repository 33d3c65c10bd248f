"""What training changes, and where it starts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tsad_common.config import MethodConfig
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
        start: A run goes on, if its optimiser's state has the same layout. Otherwise, and from a
            state, only the weights and the encoder's collections are taken.

    Raises:
        InputError: If `start` is of another network.
    """
    seed, step = jax.random.key_data(key)[-2:], jnp.zeros((), jnp.int32)
    if start is not None:
        collections = learned(start).get("collections", {})
        old_params = start.params if isinstance(start, TrainState) else start.get("params")
        if _shapes((old_params, collections)) != _shapes((params, statistics["collections"])):
            raise InputError(
                "start holds another network. Give it the same method, encoder, layer sizes and "
                "number of channels that it was trained with."
            )
        new = optimiser.init(params)
        if isinstance(start, TrainState) and _shapes(start.optimiser) == _shapes(new):
            kept = jax.tree.map(_with_new_settings, start.optimiser, new, is_leaf=_holds_settings)
            return start._replace(optimiser=kept)
        params, statistics = old_params or {}, statistics | {"collections": collections}
    return TrainState(params, statistics, optimiser.init(params), step, seed)


def learned(start: TrainState | Mapping[str, Any]) -> Mapping[str, Any]:
    """A run's statistics. A state holds those that scoring needs under the same names."""
    if not isinstance(start, TrainState | Mapping):
        raise InputError(f"Give a run, such as info.run, or a state, not a {type(start).__name__}.")
    return start.statistics if isinstance(start, TrainState) else start


def suited[C: MethodConfig](config: C, run_lengths: Sequence[int], start: Start) -> C:
    """`config` with the lengths that `start` was trained with, or else that suit these runs."""
    return config.suited_to(run_lengths) if start is None else config.fitted_as(learned(start))


def _holds_settings(node: Any) -> bool:
    return hasattr(node, "hyperparams")


def _with_new_settings(old: Any, new: Any) -> Any:
    """`optax.inject_hyperparams` keeps its rates in its state, where the old ones would win."""
    return old._replace(hyperparams=new.hyperparams) if _holds_settings(old) else old


def _shapes(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [jnp.shape(leaf) for leaf in leaves]
