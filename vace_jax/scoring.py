"""Scoring a series with a fitted state."""

import functools

import jax
from jax import Array
from jax.typing import ArrayLike

from tsad_common.chunks import Context, chunk_size, map_chunks
from tsad_common.contract import Segments, checked_for_scoring
from tsad_common.scaling import standardise
from tsad_common.windows import Runs, rows_from_windows
from vace_jax.config import Config
from vace_jax.features import channel_features, embeddings
from vace_jax.fusion import channel_evidence, fuse, summed_parts
from vace_jax.reference import Parts, channel_parts, shape_parts
from vace_jax.state import State

_CHUNK = 2048


def chunk_rows(config: Config) -> int:
    """Rows to pass through the encoder together."""
    return chunk_size(_CHUNK, config.patch_context)


@jax.jit(static_argnames="config")
def score(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Score each row by where the patches that cover it lie, and how they move.

    A patch's position is by default the root of its `mahalanobis_score`, and its direction is the
    `direction_score` of its velocity. With w for `config.level_weight`:

        shape = position * (1 + direction_weight * direction)
        score = (shape + 1)^(1 - w) * (long + 1)^(w/2) * (short + 1)^(w/2) * gain

    `long` and `short` are the evidence of the channels' levels at two patch lengths, and `gain` is
    above 1 only near a single wild row. Each term is a mean over the patches that cover the row.
    When w is 0, the score is `shape` alone. A run that is too short for a patch is judged by the
    short ones.

    A row's score depends on the `config.context` rows around it, later ones included. The exception
    is the published fusion, `minmax` or `zscore` without `freeze`, which normalises over the whole
    of `series`.

    Args:
        state: From `fit`.
        series: The rows to score, [T, C].
        config: The one given to `fit`, or its `frozen()` form.
        segments: A run id per row, [T], with -1 for padding. No patch crosses a change of id.
            Padding, and runs shorter than `config.min_rows`, score 0.

    Returns:
        The scores, [T]; higher is more anomalous.
    """
    values, runs, config = _checked(state, series, segments, config)

    def parts(chunk: Array, runs: Runs) -> Parts:
        found = shape_parts(state["reference"], embeddings(state, chunk, runs, config), config)
        if config.level_weight:
            channels = _channel_parts(state, chunk, config)
            found |= summed_parts(channels, state["channel_weights"], state["outlier_weights"])
        return found

    found = map_chunks(parts, values, runs, config.patch_context, chunk_rows(config))
    return fuse(found, state["calibration"], runs, config)


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give the evidence against each channel at each row.

    The embedding mixes all channels, so this comes from the layer before it: how far each channel's
    filtered values lie from normal in the short patches, and the channel from what the others
    predict. The arguments are those of `score`.

    Returns:
        The evidence, [T, C]. It is not negative, and ranks the channels, but it does not add up to
            the score.
    """
    values, runs, config = _checked(state, series, segments, config)
    patch = config.level_patches[1]

    def blame(chunk: Array, runs: Runs) -> Array:
        parts = _channel_parts(state, chunk, config)["channels"]
        short = channel_evidence(parts, state["channel_weights"])[:, 1]
        return rows_from_windows(short, runs, patch)

    return map_chunks(blame, values, runs, Context(patch - 1, patch - 1), chunk_rows(config))


@jax.jit(static_argnames="config")
def embed(state: State, series: ArrayLike, config: Config) -> Array:
    """Give the embedding of every patch of a series, in order.

    Args:
        state: From `fit`.
        series: One run, [T, C].
        config: The one given to `fit`.

    Returns:
        The embeddings, [T - span + 1, D]. The span is `config.span`, or less if `fit` shortened the
            patches.
    """
    values, runs, config = _checked(state, series, None, config)
    encode = functools.partial(embeddings, state, config=config)
    z = map_chunks(encode, values, runs, config.patch_context, chunk_rows(config))
    return z[: max(len(values) - config.span + 1, 0)]


def _channel_parts(state: State, chunk: Array, config: Config) -> Parts:
    features, rows = channel_features(state, chunk, config), standardise(chunk, state["scaling"])
    return channel_parts(state["reference"], features, rows, config)


def _checked(
    state: State, series: ArrayLike, segments: Segments, config: Config
) -> tuple[Array, Runs, Config]:
    config = config.fitted_as(state)
    return *checked_for_scoring(state, series, segments, config), config
