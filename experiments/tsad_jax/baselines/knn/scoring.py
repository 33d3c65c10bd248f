"""Scoring a series with a fitted state."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common.chunks import Context, chunk_size, map_chunks
from tsad_common.contract import Segments, checked_for_scoring
from tsad_common.evidence import Parts
from tsad_common.scaling import standardise
from tsad_common.windows import Runs, rows_from_windows
from tsad_jax.baselines.knn.config import Config, Scale
from tsad_jax.baselines.knn.nearest import describe, distances, window_starts
from tsad_jax.baselines.knn.state import CalibratedBank, State

# Keeps a product finite and above zero where windows repeat exactly.
_FLOOR = 0.1
_CHUNK = 4096


@jax.jit(static_argnames="config")
def score(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Score each row by how far the windows that cover it lie from their nearest in the banks.

    For one description at one length, let d be each channel's distance to its nearest, in held-out
    units and weighted if it is a switch:

        distance = mean over the covering windows of sqrt(sum of d^2 + 0.01) / usual
        score    = product over descriptions and lengths of distance^exponent

    `usual` is the held-out median. At a gated length it is `config.gate` times the held-out 98th
    percentile, and the distance counts as at least 1. A row's score depends on the `config.context`
    rows around it, later ones included.

    Args:
        state: From `fit`.
        series: The rows to score, [T, C].
        config: The one given to `fit`.
        segments: A run id per row, [T], with -1 for padding, which scores 0.

    Returns:
        The scores, [T]; higher is more anomalous.
    """
    values, runs = checked_for_scoring(state, series, segments, config)

    def one(chunk: Array, runs: Runs) -> Array:
        total = runs.fits(1).astype(jnp.float32)
        for scale in config.scales:
            own = state["scales"][str(scale.window)]
            total *= factor(own, _judged(state, chunk, runs, scale), runs, scale, config.gate)
        return total

    return map_chunks(one, values, runs, config.context, chunk_size(_CHUNK, config.context))


@jax.jit(static_argnames="config")
def explain(state: State, series: ArrayLike, config: Config, *, segments: Segments = None) -> Array:
    """Give each channel's squared distances at the shortest length, in held-out units.

    They are summed over the descriptions. The arguments are those of `score`.

    Returns:
        The evidence against each channel at each row, [T, C].
    """
    values, runs = checked_for_scoring(state, series, segments, config)
    scale = min(config.scales, key=lambda scale: scale.window)
    weights = state["scales"][str(scale.window)]["weights"]

    def one(chunk: Array, runs: Runs) -> Array:
        parts = _judged(state, chunk, runs, scale)
        blame = sum(x * weights[name][None] for name, x in parts.items())
        return _on_rows(jnp.asarray(blame), *window_starts(runs, scale), runs, scale, 0.0)

    context = Context(scale.window - 1, scale.window)
    return map_chunks(one, values, runs, context, chunk_size(_CHUNK, config.context))


def summed(parts: Parts, weights: Parts, trust: Array) -> Parts:
    """Each description's distance over all channels, [N]."""
    squares = {name: (x * (weights[name] * trust**2)[None]).sum(1) for name, x in parts.items()}
    return {name: jnp.sqrt(x + _FLOOR**2) for name, x in squares.items()}


def factor(own: CalibratedBank, parts: Parts, runs: Runs, scale: Scale, gate: float) -> Array:
    """One length's share of each row's score, [T]; 1 where it has nothing to say."""
    sums, (starts, real) = summed(parts, own["weights"], own["trust"]), window_starts(runs, scale)
    relative = jnp.stack([sums[name] / own["usual"][name] for name in scale.weights], axis=1)
    rows = _on_rows(relative, starts, real & own["usable"], runs, scale, float(not scale.gated))
    rows = jnp.maximum(rows / gate, 1) if scale.gated else rows
    return jnp.prod(rows ** jnp.array([list(scale.weights.values())]), axis=1)


def _judged(state: State, chunk: Array, runs: Runs, scale: Scale) -> Parts:
    bank, (starts, _) = state["scales"][str(scale.window)], window_starts(runs, scale)
    query = describe(standardise(chunk, state["scaling"]), starts, scale)
    return distances(query, bank, scale, bank["mask"][:, None])


def _on_rows(x: Array, starts: Array, real: Array, runs: Runs, scale: Scale, fill: float) -> Array:
    rows = len(runs.before)
    slots = jnp.full(rows, -1).at[jnp.where(real & (starts >= 0), starts, rows)]
    slot = slots.set(jnp.arange(len(starts)), mode="drop")
    return rows_from_windows(x[slot], runs, scale.window, known=slot >= 0, fill=fill)
