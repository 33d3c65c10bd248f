"""Describing the windows of each channel, and finding the nearest among those of a bank."""

import jax.numpy as jnp
from jax import Array

from tsad_common.chunks import map_in_cache
from tsad_common.evidence import Parts
from tsad_common.windows import Runs, gather, pad_axis, take, window_mean
from tsad_jax.baselines.knn.config import POINTS, Scale
from tsad_jax.baselines.knn.state import Bank

# In standard deviations: a window that moves less has no shape, only noise.
_FLAT = 0.05
_FAR = 1e30


def window_starts(runs: Runs, scale: Scale) -> tuple[Array, Array]:
    """One slot per stride of rows: the first row of its window, and whether it has one.

    Windows start every stride from a run's first row. The last is moved back to end with the run.
    """
    window, stride = scale.window, scale.stride
    due = (runs.before % stride == 0) & (runs.after >= window - stride)
    due &= runs.before + runs.after >= window - 1
    slots = pad_axis(due, 0, -len(due) % stride).reshape(-1, stride)
    rows = jnp.arange(len(slots)) * stride + slots.argmax(axis=1)
    return rows - jnp.maximum(window - 1 - take(runs.after, rows), 0), slots.any(axis=1)


def describe(rows: Array, starts: Array, scale: Scale) -> Parts:
    """The windows of standardised `rows` [T, C] that begin at `starts` [N], each [C, D, N]."""
    parts = {}
    if "level" in scale.weights:
        x = gather(rows, starts, scale.window)
        steps = jnp.abs(x[:, 1:] - x[:, :-1])
        level = x.mean(1), x.std(1), x.min(1), x.max(1), steps.mean(1), steps.max(1)
        parts["level"] = jnp.stack(level, axis=1).T
    if scale.weights.keys() - {"level"}:
        points = min(scale.window, POINTS)
        piece = scale.window // points
        x = take(window_mean(rows, piece), starts[:, None] + piece * jnp.arange(points)[None])
        parts["path"] = (x - x.mean(axis=1, keepdims=True)).T / points**0.5
    return parts


def distances(query: Parts, bank: Bank, scale: Scale, allowed: Array) -> Parts:
    """Squared distances [N, C] to the nearest member that is `allowed`, [K, N] or [K, 1]."""

    def nearest(x: Array, members: Array) -> Array:
        # With the members on the leading axis, the minimum is taken over whole vectors.
        lengths = jnp.where(allowed, jnp.sum(members**2, axis=0)[:, None], _FAR)
        products = jnp.dot(-2 * members.T, x, precision="highest")
        return ((lengths + products).min(axis=0) + jnp.sum(x**2, axis=0)).clip(0)

    def channel(entry: tuple[Parts, Parts, Array]) -> Parts:
        own, members, units = entry
        return {
            name: nearest(*(_view(name, parts, units) for parts in (own, members)))
            for name in scale.weights
        }

    found = map_in_cache(channel, (query, bank["members"], bank["units"]))
    return {name: x.T for name, x in found.items()}


def _view(name: str, parts: Parts, units: Array) -> Array:
    if name == "level":
        return parts["level"] / units
    path = parts["path"]
    if name == "motion":
        return path
    return path / jnp.sqrt(jnp.sum(path**2, axis=0, keepdims=True) + _FLAT**2)
