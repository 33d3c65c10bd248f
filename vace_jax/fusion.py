"""From the parts of each patch to one score per row."""

import jax.numpy as jnp
from jax import Array

from tsad_common.contract import State
from tsad_common.windows import Runs, rows_from_windows
from vace_jax.config import Config

# The score is a product, so a part that is exactly zero, as on constant data, would hide the rest.
_FLOOR = 1.0

Parts = dict[str, Array]


def channel_weights(held_out: Array, runs: Runs, config: Config) -> Array:
    """The weight of each of `channel_parts`, [3, C], from their held-out values [N, 3, C].

    A channel that surprised the folds, such as a rare command, is believed less. Adding half of
    what a Gaussian would give bounds the weight of a quiet one.
    """
    patches = jnp.array([*config.level_patches, config.level_patches[1]])
    real = runs.after[:: config.fit_stride, None, None] >= patches[None, :, None] - 1
    typical = jnp.where(real, held_out, 0).sum(axis=0) / jnp.maximum(real.sum(axis=0), 1)
    dimensions = jnp.array([[config.expansion], [config.expansion], [1]])
    importance = jnp.array([[1], [1], [config.relation_weight]])
    return importance / (typical + dimensions / 2)


def channel_evidence(parts: Array, weights: Array) -> Array:
    """Weighted evidence against each channel in the long and the short patch, [N, 2, C]."""
    weighted = parts * weights[None]
    return jnp.stack([weighted[:, 0], weighted[:, 1] + weighted[:, 2]], axis=1)


def fuse(
    parts: Parts, calibration: State, runs: Runs, config: Config, known: Array | bool = True
) -> Array:
    """Row scores [T] from `position`, `direction` and `level`, the summed evidence [T, 2]."""
    published = config.fusion != "plain" and not config.freeze
    statistics = part_statistics(parts, runs, known, config) if published else calibration
    # The last patches of a run have nowhere to move to.
    moves = runs.fits(config.span + config.direction_offset)
    direction = jnp.where(moves, parts["direction"], statistics["direction"]["mean"])

    def combine(position: Array, direction: Array) -> Array:
        position = _normalised(position, statistics["position"], config)
        direction = _normalised(direction, statistics["direction"], config)
        return position * (1 + config.direction_weight * direction)

    typical = combine(statistics["position"]["mean"], statistics["direction"]["mean"])
    shape = combine(parts["position"], direction)
    score = rows_from_windows(
        shape, runs, config.patch, margin=config.margin, known=known, fill=typical
    )
    if config.level_weight:
        score = (score + _FLOOR) ** (1 - config.level_weight)
        for i, patch in enumerate(config.level_patches):
            level = rows_from_windows(jnp.sqrt(parts["level"][:, i]), runs, patch, known=known)
            score *= (level + _FLOOR) ** (config.level_weight / 2)
    return jnp.where(runs.before + runs.after + 1 >= config.min_rows, score, 0)


def part_statistics(parts: Parts, runs: Runs, known: Array | bool, config: Config) -> State:
    """The mean of the position and the direction, and the origin and unit that normalise each."""
    patches = known & runs.fits(config.span)
    moving = known & runs.fits(config.span + config.direction_offset)
    statistics = {}
    for name, real in (("position", patches), ("direction", moving)):
        mean = jnp.where(real, parts[name], 0).sum() / jnp.maximum(real.sum(), 1)
        values = jnp.where(real, parts[name], mean)
        if config.fusion == "minmax":
            origin, unit = values.min(), jnp.ptp(values)
        elif config.fusion == "zscore":
            origin, unit = mean, jnp.sqrt(jnp.sum((values - mean) ** 2) / patches.sum())
        else:
            origin, unit = jnp.zeros_like(mean), jnp.ones_like(mean)
        statistics[name] = {"mean": mean, "origin": origin, "unit": jnp.where(unit > 0, unit, 1)}
    return statistics


def _normalised(values: Array, statistics: State, config: Config) -> Array:
    scaled = (values - statistics["origin"]) / statistics["unit"]
    # Under frozen statistics a value can fall below the minimum, and must not flip the product.
    return jnp.maximum(scaled, 0) if config.fusion == "minmax" else scaled
