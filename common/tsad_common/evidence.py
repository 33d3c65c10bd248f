"""Evidence against each channel, for the methods that score a row from the rows before it."""

import jax.numpy as jnp
from jax import Array

from tsad_common.contract import State
from tsad_common.gaussian import RELATION_RIDGE, conditional_weights, fit_gaussian

Parts = dict[str, Array]

# In squared standard deviations: no channel is trusted to be steadier than this.
_FLOORS = {"error": 0.01, "relation": 0.5}


def fit_relation(rows: Array, mask: Array) -> State:
    """How the channels of standardised `rows` [T, C] move together."""
    mean, chol = fit_gaussian(rows, mask, ridge=RELATION_RIDGE)
    return {"mean": mean, "given_others": conditional_weights(chol)}


def relation_errors(relation: State, rows: Array) -> Array:
    """The squared z-score of each entry of `rows` [B, C], given the rest of its row."""
    centred = rows - relation["mean"][None]
    return jnp.dot(centred, relation["given_others"], precision="highest") ** 2


def fit_weights(parts: Parts, held_out: Array) -> State:
    """Weights [C] that bring the `error` and `relation` parts [T, C] of held-out rows near 1."""
    return {
        name: 1 / (parts[name].mean(0, where=held_out[:, None]) + floor)
        for name, floor in _FLOORS.items()
    }


def weighted_evidence(weights: State, parts: Parts, relation_weight: float) -> Array:
    """Each channel's squared errors, in units of its held-out errors, [B, C]."""
    relation = relation_weight * parts["relation"] * weights["relation"][None]
    return parts["error"] * weights["error"][None] + relation
