"""What the network makes of a stretch of rows. Arrays hold one entry per first row of a patch."""

import jax
import jax.numpy as jnp
from jax import Array

from tsad_common.chunks import map_rows
from tsad_common.scaling import Scaling, normalise_locally, standardise
from tsad_common.windows import Runs, gather, pad_axis, window_mean
from vace_jax.config import Config
from vace_jax.encoding import encode
from vace_jax.kernels.batch_sums import BLOCK
from vace_jax.kernels.convolutions import depthwise
from vace_jax.state import Trained

_SDS_TO_A_RANGE = 4


def shape_view(series: Array, runs: Runs, scaling: Scaling, config: Config) -> Array:
    """What the encoder sees with `shared`: [T, C] with local level and spread taken out."""
    # Measured in standard deviations, a rare switch would drown every other channel.
    sd = jnp.maximum(scaling["sd"], scaling["range"] / _SDS_TO_A_RANGE)
    wide: Scaling = {**scaling, "sd": sd}
    return normalise_locally(standardise(series, wide), runs, config.patch, config.epsilon)


def embeddings(trained: Trained, series: Array, runs: Runs, config: Config) -> Array:
    """The embedding of each patch, [T, D]; meaningful where `config.span` rows fit the run."""

    def of_windows(windows: Array) -> Array:
        return encode(trained["params"]["encoder"], trained["collections"], windows, config)[0]

    view = shape_view(series, runs, trained["scaling"], config) if config.shared else series
    if config.convolves_series:
        return pad_axis(of_windows(view[None]), 0, config.span - 1)
    fits = runs.fits(config.patch)
    return map_rows(lambda starts: of_windows(gather(view, starts, config.patch)), fits, BLOCK)


def channel_features(trained: Trained, series: Array, config: Config) -> Array:
    """Features of each channel's level, at both patch lengths, [T, 2, C, E]."""
    kernel = trained["level_filters"]
    filtered = jax.nn.relu(depthwise(standardise(series, trained["scaling"]), kernel))
    means = [window_mean(filtered, patch - len(kernel) + 1) for patch in config.level_patches]
    return jnp.stack([pad_axis(x, 0, len(series) - len(x)) for x in means], axis=1)
