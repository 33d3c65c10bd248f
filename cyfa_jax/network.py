"""The encoder and the decoder. Convolutions have width 4, stride 2 and one row of zero padding."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from cyfa_jax.config import SHRINKAGE, Config
from tsad_common.nn.recurrent import gru
from tsad_common.nn.weights import ParamSpecs, uniform_params
from tsad_common.scaling import Scaling
from tsad_common.windows import zero_ends

_WIDTH = 4
_RAW_GAIN, _RAW_LIMIT = 0.1, 1e30


class Encoder(nn.Module):
    """The Flax module that turns windows into codes: two convolutions, a GRU and a linear map.

    The light encoder has no GRU. Kernels `conv{i}` are [4, in, out].

    Attributes:
        config: The settings.
    """

    config: Config

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Encode each window.

        Args:
            x: Standardised windows, [B, W, C]; with the raw branch beside them, [B, W, 2 C].

        Returns:
            The codes, [B, D].
        """
        config, hidden = self.config, self.config.hidden
        specs = _layer("conv0", (_WIDTH, x.shape[-1], hidden))
        specs |= _layer("conv1", (_WIDTH, hidden, hidden))
        if config.encoder == "gru":
            specs |= _layer("gru_input", (hidden, 3 * hidden))
            specs |= _layer("gru_state", (hidden, 3 * hidden))
        summary = hidden if config.encoder == "gru" else hidden * config.window // SHRINKAGE
        params = uniform_params(self, specs | _layer("code", (summary, config.latent)))
        for name in ("conv0", "conv1"):
            x = nn.relu(_halve(x, params[name]) + params[f"{name}_bias"][None])
        if config.encoder == "gru":
            inputs = x.swapaxes(0, 1) @ params["gru_input"] + params["gru_input_bias"][None]
            x = gru(inputs, params["gru_state"], params["gru_state_bias"])
        return x.reshape(len(x), -1) @ params["code"] + params["code_bias"]


class Decoder(nn.Module):
    """The Flax module that turns codes into windows: a linear map and two transposed convolutions.

    Attributes:
        config: The settings.
        channels: The number of channels to rebuild, C.
    """

    config: Config
    channels: int

    @nn.compact
    def __call__(self, z: Array) -> Array:
        """Decode each code.

        Args:
            z: The codes, [B, D].

        Returns:
            Standardised windows, [B, W, C].
        """
        hidden = self.config.hidden
        specs = _layer("expand", (z.shape[-1], hidden * self.config.window // SHRINKAGE))
        specs |= _layer("up0", (_WIDTH, hidden, hidden))
        specs |= _layer("up1", (_WIDTH, hidden, self.channels))
        params = uniform_params(self, specs)
        x = (z @ params["expand"] + params["expand_bias"]).reshape(len(z), -1, hidden)
        for name in ("up0", "up1"):
            x = _double(nn.relu(x), params[name]) + params[f"{name}_bias"][None]
        return x


def encode(params: Any, windows: Array, scaling: Scaling, config: Config) -> Array:
    """The codes [B, D] of standardised `windows` [B, W, C], real or rebuilt."""
    if config.raw_branch:
        sd, mean = scaling["sd"][None, None], scaling["mean"][None, None]
        raw = windows * jnp.where(sd > 0, sd, 1) + mean
        # A logarithm keeps raw values of any magnitude within a few units.
        size = jnp.log(1 + jnp.abs(raw).clip(max=_RAW_LIMIT))
        bounded = jnp.where(raw < 0, -_RAW_GAIN, _RAW_GAIN) * size
        windows = jnp.concatenate([windows, bounded], axis=-1)
    return jnp.asarray(Encoder(config).apply({"params": params["encoder"]}, windows))


def cycle(
    params: Any, windows: Array, scaling: Scaling, config: Config
) -> tuple[Array, Array, Array]:
    """The rebuilt `windows` [B, W, C], their codes [B, D], and those of each cycle [N, B, D]."""

    def once(z: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        decoder = Decoder(config, windows.shape[-1])
        rebuilt = jnp.asarray(decoder.apply({"params": params["decoder"]}, z))
        z = encode(params, rebuilt, scaling, config)
        return z, (rebuilt, z)

    z = encode(params, windows, scaling, config)
    _, (rebuilt, cycled) = lax.scan(once, z, length=config.cycles)
    return rebuilt[0], z, cycled


def _layer(name: str, shape: tuple[int, ...]) -> ParamSpecs:
    fan_in = shape[-2] * (shape[0] if len(shape) == 3 else 1)
    return {name: (shape, fan_in), f"{name}_bias": ((1, shape[-1]), fan_in)}


# Both are one matrix product over pairs of rows: XLA's convolutions are slow on CPU under vmap.
def _halve(x: Array, kernel: Array) -> Array:
    pairs = zero_ends(x, 1, 1).reshape(len(x), -1, 2 * x.shape[-1])
    both = pairs @ jnp.concatenate(kernel.reshape(2, -1, kernel.shape[-1]), axis=1)
    early, late = jnp.split(both, 2, axis=-1)
    return early[:, :-1] + late[:, 1:]


def _double(x: Array, kernel: Array) -> Array:
    early, late = jnp.split(x @ jnp.concatenate(kernel, axis=1), 2, axis=-1)
    pairs = zero_ends(early, 0, 1) + zero_ends(late, 1, 0)
    return pairs.reshape(len(x), -1, kernel.shape[-1])[:, 1:-1]
