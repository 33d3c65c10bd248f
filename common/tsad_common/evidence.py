"""Evidence against each channel: its own errors, and how it parts from the other channels."""

from typing import TypedDict

import jax.numpy as jnp
from jax import Array

from tsad_common.gaussian import conditional_weights, fit_gaussian

Parts = dict[str, Array]
"""The terms of a score by name, each with one entry per row or window."""

# In squared standard deviations: no channel is trusted to follow the others more closely, or to be
# steadier, than this.
_RELATION_RIDGE = 0.02
_ERROR_FLOOR, _RELATION_FLOOR = 0.01, 0.5


class Relation(TypedDict):
    """How the standardised channels move together in training.

    Attributes:
        mean: Their mean, [C].
        given_others: Maps a centred row to each channel's z-score given all the others, [C, C].
    """

    mean: Array
    given_others: Array


class Weights(TypedDict):
    """What brings each channel's evidence near 1 on held-out rows: one over its mean there.

    Attributes:
        error: For the channel's own squared errors, [C].
        relation: For its `relation_errors`, [C].
    """

    error: Array
    relation: Array


def fit_relation(rows: Array, mask: Array) -> Relation:
    """The `Relation` of those standardised `rows` [T, C] that `mask` [T] keeps."""
    mean, chol = fit_gaussian(rows, mask, ridge=_RELATION_RIDGE)
    return Relation(mean=mean, given_others=conditional_weights(chol))


def relation_errors(relation: Relation, rows: Array) -> Array:
    """The squared z-score of each entry of `rows` [B, C], given the rest of its row."""
    centred = rows - relation["mean"][None]
    return jnp.dot(centred, relation["given_others"], precision="highest") ** 2


def fit_weights(parts: Parts, held_out: Array) -> Weights:
    """The `Weights` of the `error` and `relation` parts [T, C] of the rows `held_out` [T]."""
    error, relation = (parts[n].mean(0, where=held_out[:, None]) for n in ("error", "relation"))
    return Weights(error=1 / (error + _ERROR_FLOOR), relation=1 / (relation + _RELATION_FLOOR))


def in_held_out_units(parts: Parts, weights: Weights) -> tuple[Array, Array]:
    """The `error` and the `relation` part, [B, C], under the weights of `fit_weights`."""
    return parts["error"] * weights["error"][None], parts["relation"] * weights["relation"][None]
