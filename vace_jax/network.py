"""The channel-aware encoder: convolutions, each with BatchNorm and ReLU, then a mean over time."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from tsad_common.kernels.cpu import on_cpu_by
from tsad_common.nn.weights import uniform_for
from tsad_common.windows import window_mean
from vace_jax.config import KERNELS, Config
from vace_jax.kernels.convolutions import Convolution

MOMENTUM = 0.1


class Layer(NamedTuple):
    """One convolution of the encoder. Its BatchNorm adds `epsilon` to the variance."""

    name: str
    features: int
    width: int
    spacing: int = 1
    groups: int = 1
    epsilon: float = 1e-5


def layers(config: Config, channels: int) -> list[Layer]:
    """The encoder's layers, in order."""
    widths, spacings, expanded = config.widths, config.dilations, channels * config.expansion
    channel_aware = [
        Layer("depthwise", expanded, KERNELS[0], groups=channels, epsilon=config.epsilon),
        Layer("pointwise", widths[0], KERNELS[1]),
    ]
    return [
        *(channel_aware if config.channel_aware else [Layer("ordinary", widths[0], KERNELS[0])]),
        Layer("temporal_1", widths[1], KERNELS[2], spacings[0]),
        Layer("temporal_2", widths[2], KERNELS[3], spacings[1]),
        Layer("temporal_3", widths[3], KERNELS[4], spacings[2]),
    ]


class Encoder(nn.Module):
    """The Flax module that embeds patches: five convolutions, then a mean over time.

    Its layers are `depthwise`, `pointwise` and `temporal_1` to `temporal_3`. Each has a BatchNorm,
    such as `depthwise_norm`, which is in training mode when `batch_stats` is mutable.

    With `config.shared`, windows arrive normalised, and those of `config.span` rows or more are
    not padded. Without it, each window is normalised over its own rows and padded with zeros.

    Attributes:
        config: The settings.
    """

    config: Config

    def __call__(
        self, windows: Array, weights: Array | None = None, momentum: Array | float = MOMENTUM
    ) -> Array:
        """Embed each window.

        Args:
            windows: The rows, [B, W, C].
            weights: How often each window counts in BatchNorm's statistics, [B]; once by default.
            momentum: How far training moves the running statistics toward those of the batch.

        Returns:
            The embeddings, [B, D].
        """
        return self.features(windows, weights, momentum).mean(axis=1)

    def every_patch(
        self, windows: Array, weights: Array | None = None, momentum: Array | float = MOMENTUM
    ) -> Array:
        """With `config.shared`, embed all patches of long windows, [B, W - config.span + 1, D]."""
        return window_mean(self.features(windows, weights, momentum), self.config.patch, axis=1)

    @nn.compact
    def features(self, windows: Array, weights: Array | None, momentum: Array | float) -> Array:
        """The output of the last layer at each row."""
        config = self.config
        padded = not config.shared or windows.shape[1] < config.span
        x = windows if config.shared else normalise_patches(windows, config.epsilon)
        for layer in layers(config, windows.shape[-1]):
            x = nn.Conv(
                layer.features,
                (layer.width,),
                padding="SAME" if padded else "VALID",
                kernel_dilation=layer.spacing,
                feature_group_count=layer.groups,
                use_bias=False,
                kernel_init=uniform_for(layer.width * x.shape[-1] // layer.groups),
                conv_general_dilated=on_cpu_by(Convolution(layer.spacing, layer.groups, padded)),
                name=layer.name,
            )(x)
            if config.batch_norm:
                x = BatchNorm(layer.epsilon, name=f"{layer.name}_norm")(x, weights, momentum)
            x = nn.relu(x)
        return x


class BatchNorm(nn.Module):
    """As PyTorch's, which keeps the unbiased variance, and with a weight for each window.

    Attributes:
        epsilon: Added to the variance.
    """

    epsilon: float

    def __call__(self, x: Array, weights: Array | None, momentum: Array | float) -> Array:
        """Normalise each feature of [B, L, F]."""
        batch = None
        if self.is_mutable_collection("batch_stats") and not self.is_initializing():
            weights = jnp.ones(len(x), jnp.float32) if weights is None else weights
            share, exact = (weights / weights.sum())[:, None], x.astype(jnp.float32)
            mean, square = ((share * y.mean(axis=1)).sum(axis=0) for y in (exact, exact**2))
            batch = mean, jnp.maximum(square - mean**2, 0), weights.sum() * x.shape[1]
        gain, shift = self.affine(x.shape[-1], batch, momentum)
        return (x * gain[None, None] + shift[None, None]).astype(x.dtype)

    @nn.compact
    def affine(
        self, features: int, batch: tuple[Array, Array, Array] | None, momentum: Array | float
    ) -> tuple[Array, Array]:
        """The gain and shift, [F], for a training `batch`'s mean, variance and count, or None."""
        scale = self.param("scale", nn.initializers.ones, features, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, features, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, features, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, features, jnp.float32)
        mean, variance = running_mean.value, running_var.value
        if batch is not None:
            mean, variance, count = batch
            running_mean.value += momentum * (mean - running_mean.value)
            running_var.value += momentum * (variance * count / (count - 1) - running_var.value)
        gain = scale * lax.rsqrt(variance + self.epsilon)
        return gain, bias - mean * gain


def normalise_patches(patches: Array, epsilon: float) -> Array:
    """Standardise each channel of each of `patches` [B, W, C] over its own rows."""
    # Subtracting a row first keeps a constant channel exactly zero, however large it is.
    shifted = patches - patches[:, :1]
    centred = shifted - shifted.mean(axis=1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(axis=1, keepdims=True) + epsilon)
