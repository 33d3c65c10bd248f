"""An LSTM encoder and decoder for each channel, joined by self-attention across channels."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from oraclead_jax.config import Config
from oraclead_jax.kernels.lstm import lstm
from tsad_common.backend import map_in_cache
from tsad_common.nn.weights import Params, ParamSpecs, uniform_params

_ATTENTION = "query", "key", "value", "out"


class Encoder(nn.Module):
    """The Flax module that embeds each channel: an LSTM, pooling over time, then self-attention.

    Parameters `lstm{i}` and `pool` have a leading axis of C, or of 1 with `config.shared`. Shared
    weights start each channel from its own learned hidden state, `identity`.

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
        config, hidden, (batch, _, channels) = self.config, self.config.hidden, past.shape
        own = _lstm_specs(config, channels, 1)
        own["pool"] = (_copies(config, channels), hidden), hidden
        # A bias before a softmax over its own axis would do nothing, so pooling and keys have none.
        joint: ParamSpecs = dict.fromkeys(_ATTENTION, ((hidden, hidden), hidden))
        joint |= dict.fromkeys(("query_bias", "out_bias"), ((1, 1, hidden), hidden))
        if config.shared:
            joint["identity"] = ((channels, hidden, 1), hidden)
        params = uniform_params(self, own | joint)

        def encode(weights: Params, x: Array, start: Array) -> Array:
            states = lstm(_kernels(weights, config), x, start)
            relevance = (states * weights["pool"][None, :, None]).sum(axis=1)
            attention = jax.nn.softmax(relevance, axis=0)
            # Written as a reduction over time, this took a third of the scoring time on CPU.
            return functools.reduce(jnp.add, jnp.unstack(attention[:, None] * states))

        start = jnp.broadcast_to(params.get("identity", 0.0), (channels, hidden, batch))
        stacked = {name: params[name] for name in own}
        c = _per_channel(encode, stacked, past.T[:, :, None], start).transpose(2, 0, 1)
        mixed = _self_attention(params, c, config.heads)
        return c + mixed if config.residual else mixed


class Decoder(nn.Module):
    """The Flax module that turns each channel's embedding back into its rows.

    An LSTM starts from the embedding and takes no input. Parameters `lstm{i}` and `head` have a
    leading axis of C, or of 1 with `config.shared`.

    Attributes:
        config: The settings.
    """

    config: Config

    @nn.compact
    def __call__(self, c: Array, against: tuple[Array, Array] | None = None) -> Array:
        """Rebuild the past rows of each window, and predict its last.

        Args:
            c: The embeddings, [B, C, H].
            against: The true windows, [B, W, C], and a weight for each of their rows, [B, W].

        Returns:
            The windows, [B, W, C]; or, with `against`, the weighted sum of their squared errors.
        """
        config, channels = self.config, c.shape[1]
        head = {"head": ((_copies(config, channels), config.hidden + 1), config.hidden)}
        params = uniform_params(self, _lstm_specs(config, channels, 0) | head)

        def decode(weights: Params, start: Array) -> Array:
            nothing = jnp.zeros((config.window, 0, start.shape[1]), start.dtype)
            states = lstm(_kernels(weights, config), nothing, start)
            return (states * weights["head"][None, :-1, None]).sum(axis=1) + weights["head"][-1]

        starts = c.transpose(1, 2, 0)
        if against is None:
            return _per_channel(decode, params, starts).T
        windows, importance = against
        if config.shared:
            errors = _per_channel(decode, params, starts) - windows.T
            return jnp.sum(errors**2 * importance.T[None])

        @_differentiated_at_once
        def error(entry: tuple[Params, Array, Array], importance: Array) -> Array:
            return jnp.sum((decode(*entry[:2]) - entry[2]) ** 2 * importance)

        entries = params, starts, windows.T
        return map_in_cache(lambda entry: error(entry, importance.T), entries).sum()


def forward(params: Any, windows: Array, config: Config) -> tuple[Array, Array]:
    """The errors on `windows` [B, W, C], of the same shape, and the embeddings [B, C, H]."""
    c = jnp.asarray(Encoder(config).apply({"params": params["encoder"]}, windows[:, :-1]))
    return jnp.asarray(Decoder(config).apply({"params": params["decoder"]}, c)) - windows, c


def _copies(config: Config, channels: int) -> int:
    return 1 if config.shared else channels


def _lstm_specs(config: Config, channels: int, inputs: int) -> ParamSpecs:
    hidden, copies = config.hidden, _copies(config, channels)
    columns = [n + hidden + 1 for n in [inputs] + [hidden] * (config.layers - 1)]
    return {f"lstm{i}": ((copies, 4 * hidden, n), hidden) for i, n in enumerate(columns)}


def _kernels(weights: Params, config: Config) -> list[Array]:
    return [weights[f"lstm{i}"] for i in range(config.layers)]


def _per_channel(function: Callable[..., Array], weights: Params, *arrays: Array) -> Array:
    """`function(weights, *arrays)` for each channel of `arrays` [C, ..., B], as [C, ..., B]."""
    if len(weights["lstm0"]) > 1:
        # One channel at a time keeps its gates in cache. Recomputing them for the backward pass
        # is faster than storing those of every channel.
        return map_in_cache(jax.checkpoint(lambda entry: function(*entry)), (weights, *arrays))
    merged = (jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], len(x) * x.shape[-1]) for x in arrays)
    result = function({name: value[0] for name, value in weights.items()}, *merged)
    return jnp.moveaxis(result.reshape(*result.shape[:-1], len(arrays[0]), -1), -2, 0)


def _differentiated_at_once(function: Callable[[Any, Any], Array]) -> Callable[[Any, Any], Array]:
    """A scalar `function` that takes its gradient at once: nothing is stored or recomputed."""
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(
        jax.value_and_grad(function, (0, 1)),
        lambda gradients, g: jax.tree.map(lambda x: g * x, gradients),
    )
    return wrapped


def _self_attention(params: Params, c: Array, heads: int) -> Array:
    query = c @ params["query"] + params["query_bias"]
    key, value = c @ params["key"], c @ params["value"]
    by_head = (x.reshape(*c.shape[:2], heads, -1) for x in (query, key, value))
    mixed = jax.nn.dot_product_attention(*by_head)
    return mixed.reshape(c.shape) @ params["out"] + params["out_bias"]
