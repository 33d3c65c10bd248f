"""Embedding patches with whichever encoder the config names."""

import functools

import jax.numpy as jnp
from jax import Array

from tsad_common.backend import kernel_or_plain
from tsad_common.nn.encoders import apply_encoder
from tsad_common.nn.weights import Params
from vace_jax.config import Config
from vace_jax.kernels.batch_sums import BLOCK, train_in_blocks
from vace_jax.network import Encoder, normalise_patches


def encode(
    params: Params, collections: Params, windows: Array, config: Config, key: Array | None = None
) -> tuple[Array, Params]:
    """The embeddings of all patches of `windows` [B, W, C], end to end, and the new collections.

    Only the shared convolutions take windows of several patches. A `key` puts a user's encoder
    into training.
    """
    if config.encoder is not None:
        patches = windows if config.shared else normalise_patches(windows, config.epsilon)
        return apply_encoder(config.encoder, params, collections, patches, key)
    return _apply(config, {"params": params, **collections}, windows, None, 0.0)[0], collections


def encode_in_training(
    variables: Params, windows: Array, weights: Array, momentum: Array | float, config: Config
) -> tuple[Array, Params]:
    """`encode` by the method's own encoder, whose BatchNorm learns from the weighted `windows`."""
    plain = functools.partial(_apply, config)
    if config.shared or len(windows) <= BLOCK or len(windows) % BLOCK:
        return plain(variables, windows, weights, momentum)
    blocked = functools.partial(train_in_blocks, config)
    return kernel_or_plain(blocked, plain, variables, windows, weights, momentum)


def _apply(
    config: Config,
    variables: Params,
    windows: Array,
    weights: Array | None,
    momentum: Array | float,
) -> tuple[Array, Params]:
    z, changed = Encoder(config).apply(
        variables,
        windows,
        weights,
        momentum,
        method="every_patch" if config.shared else "__call__",
        mutable=[] if weights is None else ["batch_stats"],
    )
    return jnp.reshape(z, (-1, z.shape[-1])), dict(changed)
