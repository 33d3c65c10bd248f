"""The model of normal patches, and how far a patch lies from it. Cheap to refit for each fold."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsad_common.contract import State
from tsad_common.evidence import Parts, fit_relation, relation_errors
from tsad_common.folds import cross_fit
from tsad_common.gaussian import fit_gaussian, mahalanobis_score
from tsad_common.kmeans import assign, spherical_kmeans
from tsad_common.neighbours import cosine_distance, unit
from tsad_common.windows import Runs, pad_axis, take, window_mean
from vace_jax.config import Config

_BANK_SHARE = 0.1
_SMALLEST_CORE_SET = 500
# In squared standard deviations: no channel is trusted to be steadier than this.
_LEVEL_RIDGE = 3e-5

Kept = Callable[[int], Array]


def direction_score(v: Array, bank: Array, k: int = 3, mask: Array | None = None) -> Array:
    """How unusual a velocity is: the mean of 1 - cosine to its `k` nearest prototypes.

    Args:
        v: One velocity, of any length, [D].
        bank: The prototypes, [K, D].
        k: How many of them to average over.
        mask: Which prototypes exist, [K]; all by default.
    """
    return cosine_distance(v, bank, k, mask)


def shape_parts(reference: State, z: Array, config: Config, stride: int = 1) -> Parts:
    """`position` and `direction` of the embeddings `z` [N, D] of every `stride`-th patch, [N]."""

    def from_bank(x: Array, bank: State) -> Array:
        one = functools.partial(direction_score, k=config.neighbours, mask=bank["mask"])
        return jax.vmap(one, (0, None))(x, bank["members"])

    if config.position == "bank":
        bank = reference["core_set"]
        blocks = pad_axis(z, 0, -len(z) % 512).reshape(-1, 512, z.shape[1])
        position = lax.map(lambda block: from_bank(block, bank), blocks).ravel()[: len(z)]
    else:
        position = _distances(z, reference["embedding"])
        position = jnp.sqrt(position) if config.position == "distance" else position
    direction = from_bank(_velocities(z, config, stride), reference["velocity"])
    return {"position": position, "direction": direction}


def channel_parts(
    reference: State, features: Array, rows: Array, config: Config, stride: int = 1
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
) -> tuple[State, Parts]:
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

    def fit(kept: Kept) -> State:
        def patches(width: int) -> Array:
            return (kept(width) & runs.fits(width))[::stride]

        per_channel = jax.vmap(functools.partial(_gaussian, ridge=_LEVEL_RIDGE), (1, None))
        masks = jnp.stack([patches(patch) for patch in config.level_patches])
        reference = {"level": jax.vmap(per_channel, (1, 0))(features, masks)}
        reference["relation"] = fit_relation(rows, kept(config.level_patches[1]))
        reference["velocity"] = velocity_bank(patches(moving))
        if config.position == "bank":
            reference["core_set"] = core_set(patches(config.span))
        else:
            reference["embedding"] = _gaussian(z, patches(config.span), shrinkage=config.shrinkage)
        return reference

    def score(reference: State) -> Parts:
        shape = shape_parts(reference, z, config, stride)
        return shape | channel_parts(reference, features, rows, config, stride)

    return cross_fit(fit, score, runs.fits(1), stride)


def _cluster(
    key: Array, x: Array, real: Array, size: Array, capacity: int, snap: bool = False
) -> Callable[[Array], State]:
    """Cluster the unit vectors `x` once; return a function from a mask to the bank it leaves.

    A member is the mean direction of what remains of its cluster or, with `snap`, the remaining
    vector nearest to that mean.
    """
    active = jnp.clip(jnp.minimum(size, real.sum() - 1), 1, capacity)
    batch = min(max(8 * capacity, 512), 8192)
    centres = spherical_kmeans(
        key, x, capacity, mask=real, active=active, steps=30, batch_size=batch
    )
    clusters = assign(x, centres, jnp.arange(capacity) < active)

    def bank(kept: Array) -> State:
        members = unit(jax.ops.segment_sum(jnp.where(kept[:, None], x, 0), clusters, capacity))
        mask = members.any(axis=1)
        if snap:
            cosines = jnp.where(kept, jnp.sum(x * members[clusters], axis=1), -2)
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


def _gaussian(x: Array, mask: Array, **regularisers: Any) -> State:
    mean, chol = fit_gaussian(x, mask, **regularisers)
    return {"mean": mean, "chol": chol}


def _distances(x: Array, gaussian: State) -> Array:
    return jax.vmap(mahalanobis_score, (0, None, None))(x, gaussian["mean"], gaussian["chol"])
