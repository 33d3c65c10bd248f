"""Training batches: anchors with the patches `loss_offset` rows before and after them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tsad_common.sampling import epoch_batch, pick, uniform
from tsad_common.scaling import Scaling
from tsad_common.windows import Runs, find_runs, gather, take
from vace_jax.config import CROP_ANCHORS, Config
from vace_jax.features import shape_view
from vace_jax.kernels.batch_sums import BLOCK


class Batch(NamedTuple):
    """What one training step sees: windows, and which of their embeddings the loss compares.

    Attributes:
        windows: The input of the `Encoder`, [B, W, C].
        weights: How often each window counts in BatchNorm's statistics, [B].
        triples: The previous patch, the anchor and the next patch for each of A anchors, [3, A].
            They are indices into the embeddings of all the windows, laid end to end.
        complete: Which anchors have both neighbours, and so count in the loss, [A].
    """

    windows: Array
    weights: Array
    triples: Array
    complete: Array


def batch_source(
    key: Array, train: Array, runs: Runs, scaling: Scaling, config: Config
) -> Callable[[Array], Batch]:
    """A function from the number of steps taken to the next batch."""
    if not config.shared:
        return lambda step: _patches(key, train, runs, step, config)
    crops = -(-config.anchors // CROP_ANCHORS)
    starts = pick(uniform(key, max(config.steps, 1), crops), runs.fits(config.crop))
    return lambda step: _crops(gather(train, starts[step], config.crop), scaling, config)


def _crops(crops: Array, scaling: Scaling, config: Config) -> Batch:
    windows = jax.vmap(lambda crop: shape_view(crop, find_runs(len(crop)), scaling, config))(crops)
    offset = config.loss_offset
    embeddings = jnp.arange(len(crops) * (CROP_ANCHORS + 2 * offset)).reshape(len(crops), -1)
    anchors = embeddings[:, offset:-offset].ravel()
    triples = jnp.stack([anchors - offset, anchors, anchors + offset])
    return Batch(windows, jnp.ones(len(crops), jnp.float32), triples, jnp.ones(len(anchors), bool))


def _patches(key: Array, train: Array, runs: Runs, step: Array, config: Config) -> Batch:
    offset, blank = config.loss_offset, len(train) - config.patch + 1
    anchors, drawn = epoch_batch(key, runs.fits(config.patch), step, config.anchors)
    has_previous = take(runs.before, anchors) >= offset
    has_next = take(runs.fits(offset + config.patch), anchors)
    # As in the authors' code, an all-zero patch stands in for a missing neighbour, and the last
    # step sees the anchors alone.
    previous = jnp.where(has_previous, anchors - offset, blank)
    following = jnp.where(has_next, anchors + offset, blank)
    starts = jnp.stack([previous, jnp.minimum(anchors, blank), following])
    beside = drawn & (step < config.steps - 1)
    counts = jnp.zeros(blank + 1, jnp.float32).at[starts].add(jnp.stack([beside, drawn, beside]))

    # A patch that occurs several times is embedded once and weighted, which is exact.
    capacity = -(-min(starts.size, blank + 1) // BLOCK) * BLOCK
    (distinct,) = jnp.nonzero(counts, size=capacity, fill_value=blank + 1)
    slots = jnp.maximum(jnp.cumsum(counts > 0) - 1, 0)
    windows = gather(train, distinct, config.patch) * (distinct < blank)[:, None, None]
    weights = counts.at[distinct].get(mode="fill", fill_value=0)
    return Batch(windows, weights, slots[starts], beside & has_previous & has_next)
