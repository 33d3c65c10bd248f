"""The encoder and the decoder, and the cycle through them."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from cyfa_jax.config import SHRINKAGE, Config
from cyfa_jax.kernels.convolutions import double, halve
from tsad_common.kernels.activations import sigmoid, tanh
from tsad_common.kernels.cpu import on_cpu_by
from tsad_common.nn.encoders import apply_encoder
from tsad_common.nn.weights import Params, starting, uniform_for
from tsad_common.scaling import Scaling

_WIDTH = 4
_RAW_GAIN, _RAW_LIMIT = 0.1, 1e30


class Encoder(nn.Module):
    """The Flax module that turns windows into codes: two convolutions, a GRU and a linear map.

    Its layers are `conv_1`, `conv_2`, `gru` and `code`. The light encoder has no GRU.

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
        hidden = self.config.hidden
        x = nn.relu(_strided(x, hidden, name="conv_1"))
        x = nn.relu(_strided(x, hidden, name="conv_2"))
        x = x.reshape(len(x), -1) if self.config.encoder == "light" else GRU(hidden, name="gru")(x)
        return nn.Dense(self.config.latent, name="code", **starting(x.shape[-1]))(x)


class Decoder(nn.Module):
    """The Flax module that turns codes into windows: a linear map and two transposed convolutions.

    Its layers are `expand`, `up_1` and `up_2`.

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
        hidden, rows = self.config.hidden, self.config.window // SHRINKAGE
        x = nn.Dense(rows * hidden, name="expand", **starting(z.shape[-1]))(z)
        x = nn.relu(x.reshape(len(z), rows, hidden))
        x = nn.relu(_transposed(x, hidden, name="up_1"))
        return _transposed(x, self.channels, name="up_2")


class GRU(nn.Module):
    """A gated recurrent layer that starts at zero, with the biases of PyTorch's.

    Attributes:
        hidden: The size H of its state.
    """

    hidden: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """The state after the last of the rows [B, L, F], as [B, H]."""
        size, start = 3 * self.hidden, uniform_for(self.hidden)
        inputs = nn.Dense(size, name="input", **starting(self.hidden))(x.swapaxes(0, 1))
        kernels = jnp.split(self.param("kernel", start, (self.hidden, size)), 3, axis=1)
        biases = jnp.split(self.param("bias", start, (size,)), 3)

        def step(state: Array, x: list[Array]) -> tuple[Array, None]:
            own = [state @ k + b[None] for k, b in zip(kernels, biases, strict=True)]
            reset, update = sigmoid(x[0] + own[0]), sigmoid(x[1] + own[1])
            new = tanh(x[2] + reset * own[2])
            return new + update * (state - new), None

        first = jnp.zeros((len(x), self.hidden), inputs.dtype)
        return lax.scan(step, first, jnp.split(inputs, 3, axis=2))[0]


class Cycle(NamedTuple):
    """What the network makes of windows.

    Attributes:
        z: Their codes, [B, D].
        rebuilt: The decoder's version of them, [B, W, C].
        cycled: Their codes after each of N cycles, [N, B, D].
        collections: The encoder's other variables, once it has seen the true windows.
    """

    z: Array
    rebuilt: Array
    cycled: Array
    collections: Params


def cycle(
    params: Params,
    collections: Params,
    windows: Array,
    scaling: Scaling,
    config: Config,
    key: Array | None = None,
) -> Cycle:
    """Encode standardised `windows` [B, W, C], decode, and encode again. A `key` trains."""
    encoder = Encoder(config) if isinstance(config.encoder, str) else config.encoder
    decoder = Decoder(config, windows.shape[-1])

    def encode(x: Array, number: Array | int) -> tuple[Array, Params]:
        x = with_raw_branch(x, scaling) if config.raw_branch else x
        own_key = None if key is None else jax.random.fold_in(key, number)
        return apply_encoder(encoder, params["encoder"], collections, x, own_key)

    def once(z: Array, number: Array) -> tuple[Array, Any]:
        rebuilt = jnp.asarray(decoder.apply({"params": params["decoder"]}, z))
        z, _ = encode(rebuilt, number)
        return z, (rebuilt, z)

    z, changed = encode(windows, 0)
    _, (rebuilt, cycled) = lax.scan(once, z, 1 + jnp.arange(config.cycles))
    return Cycle(z, rebuilt[0], cycled, changed)


def with_raw_branch(windows: Array, scaling: Scaling) -> Array:
    """Standardised `windows` [B, W, C] beside sign(v) log(1 + |v|) / 10 of their raw values v."""
    sd, mean = scaling["sd"][None, None], scaling["mean"][None, None]
    raw = windows * jnp.where(sd > 0, sd, 1) + mean
    # A logarithm keeps raw values of any magnitude within a few units.
    size = jnp.log(1 + jnp.abs(raw).clip(max=_RAW_LIMIT))
    bounded = jnp.where(raw < 0, -_RAW_GAIN, _RAW_GAIN) * size
    return jnp.concatenate([windows, bounded.astype(windows.dtype)], axis=-1)


def _strided(x: Array, features: int, name: str) -> Array:
    """A convolution that halves the rows."""
    fast, start = on_cpu_by(halve), starting(_WIDTH * x.shape[-1])
    return nn.Conv(features, (_WIDTH,), 2, 1, conv_general_dilated=fast, name=name, **start)(x)


def _transposed(x: Array, features: int, name: str) -> Array:
    """A convolution that doubles the rows."""
    fast, start = on_cpu_by(double), starting(_WIDTH * x.shape[-1])
    return nn.Conv(
        features,
        (_WIDTH,),
        padding=2,
        input_dilation=2,
        conv_general_dilated=fast,
        name=name,
        **start,
    )(x)
