"""Training batches: anchors with the patches `loss_offset` rows before and after them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common.contract import Segments, checked_series
from tsad_common.sampling import epoch_batch
from tsad_common.scaling import Scaling, fit_scaling
from tsad_common.training.rows import TrainingRows
from tsad_common.windows import find_runs, gather, take
from vace_jax.config import CROP_ANCHORS, Config
from vace_jax.features import shape_view
from vace_jax.kernels.batch_sums import BLOCK

# So that the last step has a loss to show, this many of its anchors keep neighbours that are
# embedded but weigh nothing in BatchNorm.
_LAST_JUDGED, _WEIGHTLESS = 64, 1e-20


class Batch(NamedTuple):
    """What one training step sees: windows, and which of their embeddings the loss compares.

    Attributes:
        windows: The input of the encoder, [B, W, C].
        weights: How often each window counts in BatchNorm's statistics, [B].
        triples: The previous patch, the anchor and the next patch for each of A anchors, [3, A].
            They are indices into the embeddings of all the windows, laid end to end.
        complete: Which anchors have both neighbours, and so count in the loss, [A].
    """

    windows: Array
    weights: Array
    triples: Array
    complete: Array


@jax.jit(static_argnames="config")
def sample_batch(
    key: Array,
    train: ArrayLike,
    config: Config,
    *,
    step: Array | int | None = None,
    segments: Segments = None,
) -> Batch:
    """Draw anchors and their neighbours for one `train_step`.

    Args:
        key: A random key.
        train: Normal rows, [T, C]. Patches are shortened to suit T, as in `init`.
        config: The settings.
        step: With one `key` for all steps, this gives the batches in the order of `fit`.
        segments: A run id per row, [T], with -1 for padding.
    """
    config = config.suited_to(jnp.shape(train)[:1])
    return draw(key, prepare(train, config, segments), config, step)


@jax.jit(static_argnames="config")
def prepare(
    series: ArrayLike, config: Config, segments: Segments, scaling: Scaling | None = None
) -> TrainingRows:
    """`series`, ready to `draw` from. Rows for validation take the `scaling` of training."""
    purpose = "Training" if scaling is None else "Validation"
    values, runs = checked_series(series, segments, config.min_train_rows, purpose)
    scaling = scaling or fit_scaling(values, runs.fits(1))
    viewed = config.shared and config.encoder is not None
    inputs = shape_view(values, runs, scaling, config) if viewed else values
    allowed = runs.fits(config.crop)
    held = jnp.zeros_like(allowed)  # calibration refits only what is cheap, by folds
    return TrainingRows(values, runs, scaling, inputs, held, allowed, jnp.cumsum(allowed))


def draw(key: Array, rows: TrainingRows, config: Config, step: Array | int | None) -> Batch:
    """`sample_batch` of rows that are prepared."""
    if config.encoder is not None:
        return _triples(rows.random_starts(key, step, config.anchors), rows, config)
    if config.shared:
        return _crops(
            rows.random_starts(key, step, -(-config.anchors // CROP_ANCHORS)), rows, config
        )
    return _as_published(key, rows, config, step)


def _triples(firsts: Array, rows: TrainingRows, config: Config) -> Batch:
    """Three patches for each anchor, which any encoder can take."""
    starts = firsts[None] + config.loss_offset * jnp.arange(3)[:, None]
    windows = gather(rows.inputs, starts.ravel(), config.patch)
    return _unweighted(windows, jnp.arange(starts.size).reshape(starts.shape))


def _crops(starts: Array, rows: TrainingRows, config: Config) -> Batch:
    """A few stretches of the series, in each of which many anchors share their convolutions."""
    offset = config.loss_offset
    view = jax.vmap(lambda crop: shape_view(crop, find_runs(len(crop)), rows.scaling, config))
    embeddings = jnp.arange(len(starts) * (CROP_ANCHORS + 2 * offset)).reshape(len(starts), -1)
    anchors = embeddings[:, offset:-offset].ravel()
    triples = jnp.stack([anchors - offset, anchors, anchors + offset])
    return _unweighted(view(gather(rows.inputs, starts, config.crop)), triples)


def _unweighted(windows: Array, triples: Array) -> Batch:
    weights, complete = jnp.ones(len(windows), jnp.float32), jnp.ones(triples.shape[1], bool)
    return Batch(windows, weights, triples, complete)


def _as_published(
    key: Array, rows: TrainingRows, config: Config, step: Array | int | None
) -> Batch:
    """Anchors from reshuffled epochs, as the authors' code draws them."""
    offset, blank, runs = config.loss_offset, len(rows.inputs) - config.patch + 1, rows.runs
    number = 0 if step is None else step
    anchors, drawn = epoch_batch(key, runs.fits(config.patch), number, config.anchors)
    has_previous = take(runs.before, anchors) >= offset
    has_next = take(runs.fits(offset + config.patch), anchors)
    # An all-zero patch stands in for a missing neighbour, and at the last step BatchNorm sees the
    # anchors alone.
    previous = jnp.where(has_previous, anchors - offset, blank)
    following = jnp.where(has_next, anchors + offset, blank)
    starts = jnp.stack([previous, jnp.minimum(anchors, blank), following])
    last = step is not None and step == max(config.steps, 1) - 1
    beside = drawn * jnp.where(last, _WEIGHTLESS * (jnp.arange(len(drawn)) < _LAST_JUDGED), 1)
    added = jnp.stack([beside, drawn, beside], dtype=jnp.float32)
    counts = jnp.zeros(blank + 1, jnp.float32).at[starts].add(added)

    # A patch that occurs several times is embedded once and weighted, which is exact.
    capacity = -(-min(starts.size, blank + 1) // BLOCK) * BLOCK
    (distinct,) = jnp.nonzero(counts, size=capacity, fill_value=blank + 1)
    slots = jnp.maximum(jnp.cumsum(counts > 0) - 1, 0)
    windows = gather(rows.inputs, distinct, config.patch) * (distinct < blank)[:, None, None]
    weights = counts.at[distinct].get(mode="fill", fill_value=0)
    return Batch(windows, weights, slots[starts], (beside > 0) & has_previous & has_next)
