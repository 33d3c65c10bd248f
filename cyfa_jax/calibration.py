"""Putting a trained network's evidence into the units of held-out rows."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cyfa_jax.batches import prepare
from cyfa_jax.config import Config
from cyfa_jax.scoring import fuse, window_parts
from cyfa_jax.state import Calibrated, State
from cyfa_jax.training import init
from tsad_common.alarms.thresholds import default_threshold
from tsad_common.causal import autoencoder_of, judge_held_out
from tsad_common.contract import FitInfo, Segments, fit_info
from tsad_common.evidence import fit_weights
from tsad_common.training import TrainState
from tsad_common.windows import any_ahead, trailing_mean

# The prior asks for a spread of 1, and untrained codes have about 0.03.
_COLLAPSED = 5e-3
_VARIED = 0.1  # the variance of standardised rows above which their codes should differ
_GAP_FLOOR = 1e-4


@jax.jit(static_argnames="config")
def calibrate(
    key: Array,
    run: TrainState | State,
    train: ArrayLike,
    config: Config,
    *,
    segments: Segments = None,
) -> tuple[State, FitInfo]:
    """Turn a run into a state that can score.

    The rows that `sample_batch` held out give the units of the evidence, and the threshold. After
    a change to a setting of the score, this is all that needs to be done again.

    Args:
        key: Not used; it is there so that all methods are called alike.
        run: From `train_step`, after any number of steps; `info.run`; or a fitted state.
        train: The rows that it was trained on, [T, C].
        config: The settings.
        segments: A run id per row, [T], with -1 for padding.

    Returns:
        The state, and a `FitInfo` whose `diagnostics` hold `latent_spread`, which is near zero if
            the codes have collapsed. Check `info.ok`: traced code cannot raise.
    """
    run = run if isinstance(run, TrainState) else init(key, train, config, start=run)
    rows = prepare(train, config, segments)
    trained, runs = autoencoder_of(run, rows), rows.runs

    # An autoencoder has seen a window if it has seen any of its rows.
    unseen = runs.fits(config.window) & ~any_ahead(~rows.held, config.window)
    has_score = jnp.roll(unseen, config.window - 1)
    parts = judge_held_out(window_parts, trained, rows.values, runs, config, has_score)
    weights, gap = fit_weights(parts, has_score), parts["gap"].mean(where=has_score) + _GAP_FLOOR
    calibrated: Calibrated = {**trained, "channel_weights": weights, "usual_gap": gap}
    held_out = trailing_mean(fuse(calibrated, parts, config), runs, config.smoothing) * has_score
    state: State = {**calibrated, "threshold": default_threshold(held_out, has_score)}

    spread = jnp.sqrt(parts["code"].var(0, where=has_score[:, None]).mean())
    varied = rows.inputs.var(0, where=has_score[:, None]).mean() > _VARIED
    return state, fit_info(
        state,
        rows.values,
        held_out,
        has_score,
        rows.allowed.any() & has_score.any(),
        collapsed=(spread < _COLLAPSED) & varied,
        diagnostics={"latent_spread": spread},
        run=run,
    )
