"""From the parts of each patch to one score per row."""

import jax.numpy as jnp
from jax import Array, lax

from tsad_common.evidence import Parts
from tsad_common.scaling import Scaling
from tsad_common.windows import Runs, rows_from_windows
from vace_jax.config import Config
from vace_jax.state import Spread

# The score is a product, so a part that is exactly zero, as on constant data, would hide the rest.
_FLOOR = 1.0
# One row is an outlier beyond this many standard deviations, or this multiple of the worst
# held-out row if that is more.
_OUTLIER_DEVIATIONS = 5.0
_OUTLIER_MARGIN = 1.25

Statistics = dict[str, Spread]


def channel_weights(held_out: Array, runs: Runs, config: Config) -> Array:
    """The weight of each `channels` part, [3, C], from their held-out values [N, 3, C].

    A channel that surprised the folds, such as a rare command, is believed less. Adding half of
    what a Gaussian would give bounds the weight of a quiet one.
    """
    patches = jnp.array([*config.level_patches, config.level_patches[1]])
    real = runs.after[:: config.fit_stride, None, None] >= patches[None, :, None] - 1
    typical = jnp.where(real, held_out, 0).sum(axis=0) / jnp.maximum(real.sum(axis=0), 1)
    dimensions = jnp.array([[config.expansion], [config.expansion], [1]])
    importance = jnp.array([[1], [1], [config.relation_weight]])
    return importance / (typical + dimensions / 2)


def outlier_weights(held_out: Array, runs: Runs, scaling: Scaling, config: Config) -> Array:
    """Per channel, [C], the factor that scales an `outlier` part to 1 at the limit."""
    worst = jnp.where(runs.fits(1)[:: config.fit_stride, None], held_out, 0).max(axis=0)
    limit = jnp.maximum(_OUTLIER_MARGIN**2 * worst, _OUTLIER_DEVIATIONS**2)
    # A channel that never moved has no standard deviation to exceed.
    return (scaling["sd"] > 0) / limit


def summed_parts(parts: Parts, of_channels: Array, of_outliers: Array) -> Parts:
    """`channel_parts` under those two weights: `level` evidence [N, 2], the worst `outlier` [N]."""
    return {
        "level": channel_evidence(parts["channels"], of_channels).sum(axis=2),
        "outlier": (parts["outlier"] * of_outliers[None]).max(axis=1),
    }


def channel_evidence(parts: Array, weights: Array) -> Array:
    """Weighted evidence against each channel in the long and the short patch, [N, 2, C]."""
    weighted = parts * weights[None]
    return jnp.stack([weighted[:, 0], weighted[:, 1] + weighted[:, 2]], axis=1)


def fuse(
    parts: Parts, calibration: Statistics, runs: Runs, config: Config, known: Array | bool = True
) -> Array:
    """Row scores [T] from the `shape_parts` and the `summed_parts` of every patch."""
    published = config != config.frozen()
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
        for level in _levels(parts["level"], runs, config, known):
            score *= (level + _FLOOR) ** (config.level_weight / 2)
        # Means over patches hide a single wild row, above all the last of a series.
        short = config.level_patches[1]
        gain = jnp.sqrt(parts["outlier"]).clip(1, config.outlier_gain)
        worst = lax.reduce_window(gain, -jnp.inf, lax.max, (short,), (1,), [(0, short - 1)])
        score *= rows_from_windows(worst, runs, short, known=known, fill=1.0)
    return jnp.where(runs.before + runs.after + 1 >= config.min_rows, score, 0)


def _levels(evidence: Array, runs: Runs, config: Config, known: Array | bool) -> list[Array]:
    """Each row's evidence of the channels' levels, in the long and in the short patches."""
    long, short = (
        rows_from_windows(jnp.sqrt(evidence[:, i]), runs, patch, known=known)
        for i, patch in enumerate(config.level_patches)
    )
    # In a run without a long patch the short ones stand in, less their share for the relation.
    stand_in = short / (1 + config.relation_weight) ** 0.5
    return [jnp.where(runs.before + runs.after + 1 >= config.patch, long, stand_in), short]


def part_statistics(parts: Parts, runs: Runs, known: Array | bool, config: Config) -> Statistics:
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
        statistics[name] = Spread(mean=mean, origin=origin, unit=jnp.where(unit > 0, unit, 1))
    return statistics


def _normalised(values: Array, statistics: Spread, config: Config) -> Array:
    scaled = (values - statistics["origin"]) / statistics["unit"]
    # Under frozen statistics a value can fall below the minimum, and must not flip the product.
    return jnp.maximum(scaled, 0) if config.fusion == "minmax" else scaled
