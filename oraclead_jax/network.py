"""An LSTM encoder and decoder for each channel, joined by self-attention across channels.

Within one channel's layers the batch is the last axis, so an array over time is [T, H, B].
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from oraclead_jax.config import Config
from oraclead_jax.kernels.channels import map_channels, sum_over_time
from oraclead_jax.kernels.lstm import lstm
from tsad_common.nn.encoders import apply_encoder
from tsad_common.nn.weights import Params, starting, uniform_for


class Encoder(nn.Module):
    """The Flax module that embeds each channel: an LSTM, pooling over time, then self-attention.

    Its layers are `channel`, which holds an `lstm` and a `pool`, and `attention`. The parameters of
    `channel` have a leading axis of C. With `config.shared` they have none, and each channel starts
    from its own learned hidden state, `identity`.

    Attributes:
        config: The settings.
    """

    config: Config

    @nn.compact
    def __call__(self, past: Array) -> Array:
        """Embed each channel of each window.

        Args:
            past: Standardised windows without their last row, [B, W - 1, C].

        Returns:
            The embeddings, [B, C, H], where H is `config.hidden`.
        """
        config, (batch, _, channels) = self.config, past.shape
        start = jnp.zeros((channels, config.hidden), past.dtype)
        if config.shared:
            start = self.param("identity", uniform_for(config.hidden), start.shape)
        starts = jnp.broadcast_to(start[:, :, None], (*start.shape, batch))
        c = _each_channel(self, ChannelEncoder(config, parent=None), past.T, starts)
        c = c.transpose(2, 0, 1)
        mixed = SelfAttention(config.heads, name="attention")(c)
        return c + mixed if config.residual else mixed


class Decoder(nn.Module):
    """The Flax module that turns each channel's embedding back into its rows.

    Its one layer, `channel`, holds an `lstm` and a linear `head`. Their parameters have a leading
    axis of C, or none with `config.shared`.

    Attributes:
        config: The settings.
    """

    config: Config

    @nn.compact
    def __call__(self, c: Array) -> Array:
        """Rebuild the past rows of each window, and predict its last.

        Args:
            c: The embeddings, [B, C, H], of any size H.

        Returns:
            The windows, [B, W, C].
        """
        return _each_channel(self, ChannelDecoder(self.config, parent=None), c.transpose(1, 2, 0)).T


class ChannelEncoder(nn.Module):
    """From one channel's rows [T, B] and first hidden state [H, B] to its embedding [H, B]."""

    config: Config

    @nn.compact
    def __call__(self, rows: Array, start: Array) -> Array:
        states = LSTM(self.config.layers, name="lstm")(rows[:, None], start)
        # A bias before a softmax over its own axis would do nothing, so pooling and keys have none.
        relevance = Readout(use_bias=False, name="pool")(states)
        return sum_over_time(jax.nn.softmax(relevance, axis=0)[:, None] * states)


class ChannelDecoder(nn.Module):
    """From one channel's embedding [H, B] to its rows [W, B], by an LSTM that takes no input."""

    config: Config

    @nn.compact
    def __call__(self, c: Array) -> Array:
        nothing = jnp.zeros((self.config.window, 0, c.shape[1]), c.dtype)
        return Readout(name="head")(LSTM(self.config.layers, name="lstm")(nothing, c))


class LSTM(nn.Module):
    """A stack of LSTM layers, from inputs [T, I, B] and a first hidden state [H, B] to [T, H, B].

    Layer n has `kernel_n`, [4 H, inputs + H], and `bias_n`, [4 H]. Their rows are the input,
    forget, cell and output gates.
    """

    layers: int

    @nn.compact
    def __call__(self, inputs: Array, start: Array) -> Array:
        hidden, weights = len(start), []
        for number, size in enumerate([inputs.shape[1]] + [hidden] * (self.layers - 1), 1):
            kernel = self.param(
                f"kernel_{number}", uniform_for(hidden), (4 * hidden, size + hidden)
            )
            bias = self.param(f"bias_{number}", uniform_for(hidden), (4 * hidden,))
            weights.append(jnp.column_stack([kernel, bias]))
        return lstm(weights, inputs, start)


class Readout(nn.Module):
    """A linear map from each hidden state of [T, H, B] to one number, [T, B]."""

    use_bias: bool = True

    @nn.compact
    def __call__(self, states: Array) -> Array:
        start = uniform_for(states.shape[1])
        read = (states * self.param("kernel", start, states.shape[1:2])[None, :, None]).sum(axis=1)
        return read + self.param("bias", start, ()) if self.use_bias else read


class SelfAttention(nn.Module):
    """One layer of multi-head attention among the channels of [B, C, H]."""

    heads: int

    @nn.compact
    def __call__(self, c: Array) -> Array:
        hidden, start = c.shape[-1], starting(c.shape[-1])
        query = nn.Dense(hidden, name="query", **start)(c)
        key = nn.Dense(hidden, use_bias=False, name="key", **start)(c)
        value = nn.Dense(hidden, use_bias=False, name="value", **start)(c)
        by_head = (x.reshape(*c.shape[:2], self.heads, -1) for x in (query, key, value))
        mixed = jax.nn.dot_product_attention(*by_head).reshape(c.shape)
        return nn.Dense(hidden, name="out", **start)(mixed)


def encode(
    params: Params, collections: Params, windows: Array, config: Config, key: Array | None = None
) -> tuple[Array, Params]:
    """The embeddings [B, C, H] of `windows` [B, W, C], and the encoder's new `collections`.

    The encoder does not see a window's last row. A `key` puts it into training.
    """
    encoder = Encoder(config) if config.encoder is None else config.encoder
    return apply_encoder(encoder, params["encoder"], collections, windows[:, :-1], key)


def decode(params: Params, c: Array, config: Config) -> Array:
    """The windows [B, W, C] that the decoder makes of the embeddings `c`."""
    return jnp.asarray(Decoder(config).apply({"params": params["decoder"]}, c))


def _each_channel(parent: Encoder | Decoder, layer: nn.Module, *arrays: Array) -> Array:
    """`layer` on each channel of `arrays` [C, ..., B], as the parent's layer `channel`."""
    shared = parent.config.shared

    def init(key: Array) -> Params:
        return layer.init(key, *(x[0] for x in arrays))["params"]

    def start() -> Params:
        key = parent.make_rng("params")
        return init(key) if shared else jax.vmap(init)(jax.random.split(key, len(arrays[0])))

    def apply(params: Params, *own: Array) -> Any:
        return layer.apply({"params": params}, *own)

    return map_channels(apply, parent.variable("params", "channel", start).value, arrays, shared)
