"""One training step: weighing the terms of a loss, and moving down its gradient."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tsad_common.backend import per_platform
from tsad_common.contract import Hyper
from tsad_common.errors import InputError
from tsad_common.nn.weights import Params
from tsad_common.training.config import OF_THE_OPTIMISER, NetworkConfig
from tsad_common.training.state import Terms, TrainState

Judged = tuple[Array, tuple[Terms, dict[str, Any]]]
"""What a `loss` returns: the scalar to minimise, then its terms and the run's next statistics."""


def weighted_sum(terms: Terms, weights: dict[str, Any]) -> Array:
    """The sum of `terms`, each times the weight of its name."""
    return jnp.asarray(sum(weights[name] * term for name, term in terms.items()))


def weighed(
    terms: Terms, weights: dict[str, Any], outputs: Any, config: NetworkConfig, extra_weight: Array
) -> Terms:
    """`terms`, with the `extra` one of `outputs`, and their weighted sum as the `loss`."""
    total = weighted_sum(terms, weights)
    extra = jnp.asarray(config.extra_loss(outputs)) if config.extra_loss else jnp.zeros_like(total)
    if extra.ndim:
        raise InputError(f"extra_loss must give a scalar, not an array {list(extra.shape)}.")
    return {"loss": total + extra_weight * extra, **terms, "extra": extra}


def chosen_optimiser(
    config: NetworkConfig, default: optax.GradientTransformation, hyper: Hyper | None
) -> optax.GradientTransformation:
    """The user's optimiser, made to follow the rates in `hyper`; or else the method's `default`."""
    if (own := config.optimizer) is None:
        # Seen as one vector, the parameters' updates compile once instead of once for each array.
        return default if "encoder" in config.parts() else optax.flatten(default)
    given = {name: x for name, x in (hyper or {}).items() if name in OF_THE_OPTIMISER}
    if not given:
        return own
    update = functools.partial(_update_under, own, given, vars(config)["learning_rate"])
    return optax.GradientTransformationExtraArgs(own.init, update)


def descend(
    run: TrainState,
    loss: Callable[[Params], Judged],
    optimiser: optax.GradientTransformation,
    differentiated: Callable[[Params], tuple[Judged, Params]] | None = None,
) -> tuple[TrainState, Terms]:
    """Take one step of `optimiser` on `loss`.

    Args:
        run: From `start_training`, or from the step before.
        loss: Maps parameters to a scalar, and to its terms and the run's next statistics.
        optimiser: The one that the run began with.
        differentiated: A faster `jax.value_and_grad(loss, has_aux=True)`, if there is one.

    Returns:
        The new run, with its `step` one higher, and the terms before the step.
    """
    differentiated = differentiated or jax.value_and_grad(loss, has_aux=True)
    (value, (terms, statistics)), gradients = per_platform(differentiated, run.params)
    searching = {"value": value, "grad": gradients, "value_fn": lambda params: loss(params)[0]}
    update = optax.with_extra_args_support(optimiser).update  # line searches need the extras
    changes, state = update(gradients, run.optimiser, run.params, **searching)
    params = optax.apply_updates(run.params, changes)
    return TrainState(params, statistics, state, run.step + 1, run.seed), terms


def _update_under(
    optimiser: optax.GradientTransformation,
    given: Hyper,
    usual_rate: float,
    gradients: Params,
    state: optax.OptState,
    params: Params,
    **more: Any,
) -> tuple[Params, optax.OptState]:
    cure = "Make it with optax.inject_hyperparams, and give that a number and not a schedule."
    factor: Any = 1.0
    before = {}
    for name, value in given.items():
        if len(optax.tree_utils.tree_get_all_with_path(state, name)) == 1:
            before[name] = optax.tree_utils.tree_get(state, name)
            state = optax.tree_utils.tree_set(state, **{name: jnp.asarray(value, jnp.float32)})
        elif name == "learning_rate":
            factor = jnp.asarray(value, jnp.float32) / usual_rate
            warnings.warn(
                "The optimizer hides its learning rate, so its steps are scaled by hyper's rate "
                f"over {usual_rate}, the setting learning_rate. To set the rate itself: {cure}",
                stacklevel=2,
            )
        else:
            raise InputError(f"hyper cannot set the optimizer's {name}. {cure}")
    changes, state = optax.with_extra_args_support(optimiser).update(
        gradients, state, params, **more
    )
    state = optax.tree_utils.tree_set(state, **before)  # `hyper` holds for this step alone
    return jax.tree.map(lambda change: factor * change, changes), state
