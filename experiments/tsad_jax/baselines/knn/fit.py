"""Keeping training windows, and calibrating on windows whose neighbours in time are left out."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsad_common import contract
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.chunks import map_rows
from tsad_common.contract import FitInfo, Hyper, Segments
from tsad_common.evidence import Parts
from tsad_common.sampling import evenly
from tsad_common.scaling import fit_scaling, standardise
from tsad_common.training import Progress
from tsad_common.windows import Runs, take
from tsad_jax.baselines.knn.config import Config, Scale
from tsad_jax.baselines.knn.nearest import describe, distances, window_starts
from tsad_jax.baselines.knn.scoring import factor, summed
from tsad_jax.baselines.knn.state import Bank, CalibratedBank, State

# In standard deviations: no channel is trusted to be steadier than this.
_STEADIEST = 0.1
_WINDOWS_IN_ALL_CHANNELS = 1 << 15
_SMALLEST_BANK, _BLOCK = 256, 256
_GAPS_TO_ALL_ROWS = 12
_SHORT_SWITCH_POWER = 3
_GATE_QUANTILE, _LARGEST_USUAL = 0.98, 1e9


@jax.jit(static_argnames=("config", "progress"))
def fit(
    key: Array,
    train: ArrayLike,
    config: Config,
    *,
    segments: Segments = None,
    hyper: Hyper | None = None,
    progress: Progress | None = None,
) -> tuple[State, FitInfo]:
    """Keep a bank of training windows at each length, and measure the usual distances from it.

    Each training window is measured without its neighbours in time. A length is left out if the
    training rows do not hold it three times.

    Args:
        key: Ignored; nothing is random.
        train: Normal rows, [T, C].
        config: The settings.
        segments: A run id per row, [T], with -1 for padding. No window crosses a change of id.
        hyper: Must be empty; no setting can be traced.
        progress: Ignored; there are no training steps.

    Returns:
        The state and a `FitInfo`. Check `info.ok`: traced code cannot raise.
    """
    values, runs = contract.checked_series(train, segments, config.min_train_rows, "Training")
    contract.resolve_hyper(config, hyper)
    real = runs.fits(1)
    scaling = fit_scaling(values, real)
    rows = standardise(values, scaling)
    low, high = (jnp.where(real[:, None], x, jnp.inf).min(0)[None] for x in (values, -values))
    switches = ((values == low) | (values == -high)).all(axis=0, where=real[:, None])

    scales, held_out = {}, real.astype(jnp.float32)
    for scale in config.scales:
        # A switch's every move is a large step, which says little at a short length.
        power = _SHORT_SWITCH_POWER if scale.gated else 1
        trust = jnp.where(switches, config.switch_weight**power, 1)
        scales[str(scale.window)], share = _fit_scale(rows, runs, trust, scale, config)
        held_out *= share
    usable = jnp.stack([own["usable"] for own in scales.values()]).any()
    has_score = runs.before + runs.after + 1 >= config.min_rows
    state = State(scaling=scaling, scales=scales, threshold=default_threshold(held_out, has_score))
    return state, contract.fit_info(state, values, held_out, has_score, usable)


def _fit_scale(
    rows: Array, runs: Runs, trust: Array, scale: Scale, config: Config
) -> tuple[CalibratedBank, Array]:
    """The bank and calibration of one length, and its `factor` on held-out rows."""
    size = min(config.bank, max(_WINDOWS_IN_ALL_CHANNELS // rows.shape[1], _SMALLEST_BANK))
    size = min(size // 2 if scale.gated else size, len(rows))
    rows = jnp.pad(rows, ((0, max(scale.window - len(rows), 0)), (0, 0)))
    places, mask = evenly(runs.fits(scale.window), size)
    members = describe(rows, places, scale)
    spread = members.get("level", jnp.zeros((rows.shape[1], 1, size), rows.dtype))
    spread = jnp.nan_to_num(spread.std(axis=2, where=mask[None, None], keepdims=True))

    starts, real = window_starts(runs, scale)
    gap = jnp.maximum(scale.window, runs.fits(1).sum() // _GAPS_TO_ALL_ROWS)
    first, last = places[0], take(places, mask.sum() - 1)
    usable = mask.any() & (last - first >= 2 * gap)
    bank = Bank(members=members, mask=mask, units=spread + _STEADIEST, trust=trust, usable=usable)
    real &= usable

    def block(slots: Array) -> Parts:
        at = take(starts, slots)
        apart = mask[:, None] & (jnp.abs(places[:, None] - at[None]) >= gap)
        return distances(describe(rows, at, scale), bank, scale, apart)

    parts, count = map_rows(block, real, _BLOCK), jnp.maximum(real.sum(), 1)
    weights = {n: (1 / (jnp.sqrt(x.sum(0) / count) + _STEADIEST)) ** 2 for n, x in parts.items()}
    rank = ((_GATE_QUANTILE if scale.gated else 0.5) * (count - 1)).astype(int)
    usual = {
        name: jnp.sort(jnp.where(real, x, jnp.inf))[rank].clip(max=_LARGEST_USUAL)
        for name, x in summed(parts, weights, trust).items()
    }
    own: CalibratedBank = {**bank, "weights": weights, "usual": usual}
    return own, factor(own, parts, runs, scale, config.gate)
