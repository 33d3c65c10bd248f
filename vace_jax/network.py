"""The channel-aware encoder: convolutions, each with BatchNorm and ReLU, then a mean over time."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from tsad_common.backend import on_cpu
from tsad_common.nn.weights import ParamSpecs, uniform_params
from tsad_common.windows import pad_axis, window_mean
from vace_jax.config import KERNELS, Config
from vace_jax.kernels import winograd
from vace_jax.kernels.batch_sums import with_sums

MOMENTUM = 0.1
_NORM_EPSILON = 1e-5

Affine = tuple[Array, Array]
Convolve = Callable[[Array, Any], Array]


class Encoder(nn.Module):
    """The Flax module that embeds patches: five convolutions, then a mean over time.

    With `config.shared`, windows arrive normalised and may hold many patches. Without it, each
    window is one raw patch, which is normalised over its own rows and padded with zeros.

    Parameters are `conv{i}` [width, in, out], `scale{i}` and `shift{i}`; the depthwise `conv0` is
    [width, C, expansion]. Running statistics are `mean{i}` and `var{i}` in `batch_stats`.

    Attributes:
        config: The settings.
    """

    config: Config

    @nn.compact
    def __call__(
        self, windows: Array, weights: Array | None = None, momentum: Array | float = MOMENTUM
    ) -> Array:
        """Embed every patch of each window.

        Args:
            windows: The rows, [B, W, C].
            weights: How often each window counts in the batch, [B]. Giving them selects training,
                for which `batch_stats` must be mutable.
            momentum: How far training moves the running statistics toward those of the batch.

        Returns:
            The embeddings, [B, W - config.span + 1, D].
        """
        config = self.config
        kernels = self._kernels(windows.shape[-1])
        x = windows if config.shared else _normalise_patches(windows, config.epsilon)
        affine = None
        # Batch statistics force a pause after each convolution, so the activation that ends one
        # layer is applied at the start of the next.
        for number in range(0 if config.channel_aware else 1, len(KERNELS)):
            convolve, kernel = _convolution(config, number, kernels[number])
            layer, batch = functools.partial(_layer, convolve), None
            if weights is None:
                x = layer((affine, kernel), x)
            else:
                x, sums = with_sums(layer, (affine, kernel), x, weights)
                batch = sums, weights.sum() * x.shape[1]
            affine = self._normaliser(number, x.shape[-1], batch, momentum)
        x = _activate(x, affine)
        return window_mean(x, config.patch, axis=1) if config.shared else x.mean(1, keepdims=True)

    def _kernels(self, channels: int) -> list[Array]:
        config = self.config
        first = (KERNELS[1], channels * config.expansion)
        inputs = [first if config.channel_aware else (KERNELS[0], channels)]
        inputs += zip(KERNELS[2:], config.widths[:-1], strict=True)
        shapes = [(KERNELS[0], channels, config.expansion)]
        shapes += [(*size, out) for size, out in zip(inputs, config.widths, strict=True)]
        fan_ins = [KERNELS[0], *(math.prod(size) for size in inputs)]
        specs: ParamSpecs = {f"conv{i}": (shape, fan_ins[i]) for i, shape in enumerate(shapes)}
        return list(uniform_params(self, specs).values())

    def _normaliser(
        self, layer: int, width: int, batch: tuple[Array, Array] | None, momentum: Array | float
    ) -> Affine:
        """BatchNorm as a gain and a bias. A training `batch` is its two sums and their count."""
        ones = functools.partial(jnp.ones, width, jnp.float32)
        zeros = functools.partial(jnp.zeros, width, jnp.float32)
        if not self.config.batch_norm:
            return ones(), zeros()
        scale = self.variable("params", f"scale{layer}", ones).value
        shift = self.variable("params", f"shift{layer}", zeros).value
        running_mean = self.variable("batch_stats", f"mean{layer}", zeros)
        running_var = self.variable("batch_stats", f"var{layer}", ones)
        mean, variance = running_mean.value, running_var.value
        if batch is not None:
            (mean, square), count = batch[0] / batch[1], batch[1]
            variance = jnp.maximum(square - mean**2, 0)
            running_mean.value += momentum * (mean - running_mean.value)
            running_var.value += momentum * (variance * count / (count - 1) - running_var.value)
        gain = scale * lax.rsqrt(variance + (_NORM_EPSILON if layer else self.config.epsilon))
        return gain, shift - mean * gain


def depthwise(x: Array, kernel: Array) -> Array:
    """Filter each channel of [..., L, C] by itself: [..., L - width + 1, C, expansion]."""
    rows = x.shape[-2] - len(kernel) + 1
    kernel = kernel.reshape(len(kernel), *[1] * (x.ndim - 1), *kernel.shape[1:])
    taps = [x[..., i : i + rows, :, None] * kernel[i] for i in range(len(kernel))]
    return functools.reduce(jnp.add, taps)


def _layer(convolve: Convolve, params: tuple[Affine | None, Any], x: Array) -> Array:
    return convolve(_activate(x, params[0]), params[1])


def _convolution(config: Config, layer: int, kernel: Array) -> tuple[Convolve, Any]:
    """The fastest way to convolve, and the kernel in the form it takes."""
    plain = not config.shared and layer > 1 and config.dilations[layer - 2] == 1
    if plain and config.patch % winograd.TILE == 0 and on_cpu():
        return winograd.convolve, winograd.transformed(kernel)
    return functools.partial(_convolve, config, layer), kernel


def _convolve(config: Config, layer: int, x: Array, kernel: Array) -> Array:
    spacing = (1, 1, *config.dilations)[layer]
    reach = len(kernel) // 2 * spacing
    if not config.shared:
        x = pad_axis(x, reach, reach, axis=1)
    rows = x.shape[1] - 2 * reach
    if layer == 0:
        if config.shared:
            return depthwise(x, kernel).reshape(len(x), rows, -1)
        # For many patches, the gradient's sums are faster along one long last axis.
        wide = jnp.repeat(x, kernel.shape[-1], axis=-1)
        return depthwise(wide, kernel.reshape(len(kernel), -1, 1))[..., 0]
    # A matrix product stays fast under vmap; a convolution would become a slow grouped one.
    taps = [x[:, i * spacing : i * spacing + rows] for i in range(len(kernel))]
    return jnp.concatenate(taps, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])


def _activate(x: Array, affine: Affine | None) -> Array:
    return x if affine is None else nn.relu(x * affine[0][None, None] + affine[1][None, None])


def _normalise_patches(patches: Array, epsilon: float) -> Array:
    # Subtracting a row first keeps a constant channel exactly zero, however large it is.
    shifted = patches - patches[:, :1]
    centred = shifted - shifted.mean(axis=1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(axis=1, keepdims=True) + epsilon)
