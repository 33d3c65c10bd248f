"""What the network makes of a stretch of rows. Arrays hold one entry per first row of a patch."""

import jax
import jax.numpy as jnp
from jax import Array

from tsad_common.backend import sized
from tsad_common.chunks import map_rows
from tsad_common.contract import State
from tsad_common.scaling import Scaling, normalise_locally, standardise
from tsad_common.windows import Runs, gather, pad_axis, window_mean
from vace_jax.blockwise import BLOCK
from vace_jax.config import Config
from vace_jax.network import Encoder, depthwise


def shape_view(series: Array, runs: Runs, scaling: Scaling, config: Config) -> Array:
    """The input of shared convolutions: [T, C] with local level and spread taken out."""
    # Measured in standard deviations, a rare switch would drown every other channel.
    wide: Scaling = {**scaling, "sd": jnp.maximum(scaling["sd"], scaling["range"] / 4)}
    return normalise_locally(standardise(series, wide), runs, config.patch, config.epsilon)


def embeddings(state: State, series: Array, runs: Runs, config: Config) -> Array:
    """The embedding of each patch, [T, D]; meaningful where `config.span` rows fit the run."""
    encoder, rows = Encoder(config), len(series)

    def encode(windows: Array) -> Array:
        return jnp.asarray(encoder.apply(state["network"], windows))

    if config.shared:
        z = encode(shape_view(series, runs, state["scaling"], config)[None])[0]
        return pad_axis(z, 0, rows - len(z))
    return map_rows(
        lambda starts: encode(gather(series, starts, config.patch))[:, 0],
        runs.fits(config.patch),
        sized(BLOCK),
    )


def channel_features(state: State, series: Array, config: Config) -> Array:
    """The depthwise layer's view of each channel's level, at both patch lengths, [T, 2, C, E]."""
    kernel = state["network"]["params"]["conv0"]
    filtered = jax.nn.relu(depthwise(standardise(series, state["scaling"]), kernel))
    means = [window_mean(filtered, patch - len(kernel) + 1) for patch in config.level_patches]
    return jnp.stack([pad_axis(x, 0, len(series) - len(x)) for x in means], axis=1)
