"""The model of normal patches, and how far a patch lies from it. Cheap to refit for each fold."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from tsad_common.evidence import Parts, fit_relation, relation_errors
from tsad_common.folds import Kept, cross_fit
from tsad_common.gaussian import Gaussian, fit_gaussian, mahalanobis_score
from tsad_common.kmeans import assign, spherical_kmeans
from tsad_common.vectors import unit
from tsad_common.windows import Runs, pad_axis, take, window_mean
from vace_jax.config import Config
from vace_jax.kernels.largest import ABSENT, mean_of_largest
from vace_jax.state import Bank, Reference

_BANK_SHARE = 0.1
_SMALLEST_CORE_SET = 500
_BLOCK = 512
_KMEANS_STEPS, _DRAWS_TO_A_CENTRE = 30, 8
_SMALLEST_BATCH, _LARGEST_BATCH = 512, 8192
# In squared standard deviations: no channel is trusted to be steadier than this.
_LEVEL_RIDGE = 3e-5


def direction_score(v: Array, bank: Array, k: int | Array = 3, mask: Array | None = None) -> Array:
    """How unusual the direction of a velocity is.

    Over the `k` prototypes p that have the largest cosine with it:

        score = mean(1 - <v, p> / (||v|| ||p||))

    Args:
        v: One velocity, of any length, [D].
        bank: The prototypes, [K, D].
        k: How many of them to average over. If there are fewer, all count.
        mask: Which prototypes exist, [K]; all by default.

    Returns:
        A scalar from 0 to 2; higher is more anomalous. A velocity of zero scores 1.

    Examples:
        The two largest cosines are 0.8 and 0.6.

        >>> bank = jnp.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]])
        >>> round(float(direction_score(jnp.array([3.0, 4.0]), bank, k=2)), 3)
        0.3
    """
    chex.assert_rank([v, bank], [1, 2])
    cosines = jnp.dot(unit(bank), unit(v), precision="highest")
    if mask is not None:
        cosines = jnp.where(mask, cosines, ABSENT)
    return jnp.maximum(1 - mean_of_largest(cosines, k), 0)


def shape_parts(reference: Reference, z: Array, config: Config, stride: int = 1) -> Parts:
    """`position` and `direction` of the embeddings `z` [N, D] of every `stride`-th patch, [N]."""

    def from_bank(x: Array, bank: Bank) -> Array:
        return direction_score(x, bank["members"], config.neighbours, bank["mask"])

    if config.position == "bank":
        position = lax.map(lambda x: from_bank(x, reference["core_set"]), z, batch_size=_BLOCK)
    else:
        position = _distances(z, reference["embedding"])
        position = jnp.sqrt(position) if config.position == "distance" else position
    velocities = _velocities(z, config, stride)
    direction = jax.vmap(from_bank, (0, None))(velocities, reference["velocity"])
    return {"position": position, "direction": direction}


def channel_parts(
    reference: Reference, features: Array, rows: Array, config: Config, stride: int = 1
) -> Parts:
    """Each channel's squared distance from normal, for every `stride`-th patch.

    `channels` is [N, 3, C]. The first two judge a channel's long and short `features` [N, 2, C, E]
    by themselves. The third judges its standardised `rows` [T, C], over the short patch, by what
    the other channels predict. `outlier`, [N, C], is the same for the worst single row of a stride.
    """
    level = jax.vmap(jax.vmap(_distances, (1, 0), 1), (1, 0), 1)(features, reference["level"])
    surprise, patch = relation_errors(reference["relation"], rows), config.level_patches[1]
    relation = window_mean(pad_axis(surprise, 0, patch - 1), patch)[::stride]
    outlier = pad_axis(surprise, 0, -len(rows) % stride).reshape(len(level), stride, -1).max(axis=1)
    return {"channels": jnp.concatenate([level, relation[:, None]], axis=1), "outlier": outlier}


def fit_reference(
    key: Array, z: Array, features: Array, rows: Array, runs: Runs, config: Config
) -> tuple[Reference, Parts]:
    """The reference of the training patches, and their parts as held-out folds see them.

    `z` and `features` are those of every `config.fit_stride`-th patch; `rows` are standardised.
    """
    stride = config.fit_stride
    moving = config.span + _velocity_steps(config, stride) * stride
    velocities = unit(_velocities(z, config, stride))
    has_velocity = runs.fits(moving)[::stride]
    size = jnp.round(_BANK_SHARE * stride * has_velocity.sum())
    velocity_bank = _cluster(key, velocities, has_velocity, size, config.prototypes)
    if config.position == "bank":
        fits = runs.fits(config.span)[::stride]
        size = jnp.maximum(jnp.round(_BANK_SHARE * fits.sum()), _SMALLEST_CORE_SET)
        capacity = max(round(_BANK_SHARE * len(z)), _SMALLEST_CORE_SET)
        core_set = _cluster(jax.random.fold_in(key, 1), unit(z), fits, size, capacity, snap=True)

    def fit(kept: Kept) -> Reference:
        def patches(width: int) -> Array:
            return (kept(width) & runs.fits(width))[::stride]

        per_channel = jax.vmap(functools.partial(_gaussian, ridge=_LEVEL_RIDGE), (1, None))
        masks = jnp.stack([patches(patch) for patch in config.level_patches])
        level = jax.vmap(per_channel, (1, 0))(features, masks)
        relation = fit_relation(rows, kept(config.level_patches[1]))
        velocity = velocity_bank(patches(moving))
        reference = Reference(velocity=velocity, level=level, relation=relation)
        if config.position == "bank":
            reference["core_set"] = core_set(patches(config.span))
        else:
            reference["embedding"] = _gaussian(z, patches(config.span), shrinkage=config.shrinkage)
        return reference

    def score(reference: Reference) -> Parts:
        shape = shape_parts(reference, z, config, stride)
        return shape | channel_parts(reference, features, rows, config, stride)

    return cross_fit(fit, score, runs.fits(1), stride)


def _cluster(
    key: Array, x: Array, real: Array, size: Array, capacity: int, snap: bool = False
) -> Callable[[Array], Bank]:
    """Cluster the unit vectors `x` once; return a function from a mask to the bank it leaves.

    A member is the mean direction of what remains of its cluster or, with `snap`, the remaining
    vector nearest to that mean.
    """
    active = jnp.clip(jnp.minimum(size, real.sum() - 1), 1, capacity)
    batch = min(max(_DRAWS_TO_A_CENTRE * capacity, _SMALLEST_BATCH), _LARGEST_BATCH)
    centres = spherical_kmeans(
        key, x, capacity, mask=real, active=active, steps=_KMEANS_STEPS, batch_size=batch
    )
    clusters = assign(x, centres, jnp.arange(capacity) < active)

    def bank(kept: Array) -> Bank:
        members = unit(jax.ops.segment_sum(jnp.where(kept[:, None], x, 0), clusters, capacity))
        mask = members.any(axis=1)
        if snap:
            cosines = jnp.where(kept, jnp.sum(x * members[clusters], axis=1), -jnp.inf)
            best = cosines == jax.ops.segment_max(cosines, clusters, capacity)[clusters]
            index = jnp.where(best, jnp.arange(len(x)), -1)
            members = take(x, jax.ops.segment_max(index, clusters, capacity))
        return {"members": members, "mask": mask}

    return bank


def _velocity_steps(config: Config, stride: int) -> int:
    return max(config.direction_offset // stride, 1)


def _velocities(z: Array, config: Config, stride: int) -> Array:
    steps = _velocity_steps(config, stride)
    return pad_axis(z[steps:] - z[:-steps], 0, steps)


def _gaussian(x: Array, mask: Array, **regularisers: Any) -> Gaussian:
    mean, chol = fit_gaussian(x, mask, **regularisers)
    return {"mean": mean, "chol": chol}


def _distances(x: Array, gaussian: Gaussian) -> Array:
    return jax.vmap(mahalanobis_score, (0, None, None))(x, gaussian["mean"], gaussian["chol"])
