"""Starting and calling an encoder, which may be any Flax module."""

import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import InvalidRngError
from jax import Array

from tsad_common.errors import InputError
from tsad_common.nn.weights import Params

# What an encoder's `__call__` may take to tell training from scoring, with its value in training.
_MODE_ARGUMENTS = {"train": True, "training": True, "deterministic": False}


def init_encoder(
    encoder: nn.Module, key: Array, windows: Array, axes: str
) -> tuple[dict[str, Params], Array]:
    """A user's `encoder`'s variables, and its embeddings, whose `axes` must be "BD" or "BCD"."""
    embeddings, variables = encoder.init_with_output(key, windows, **_mode(encoder, False))
    shape, wanted = getattr(embeddings, "shape", ()), (len(windows), windows.shape[2])
    if len(shape) != len(axes) or shape[:-1] != wanted[: len(axes) - 1]:
        raise InputError(
            f"The encoder must map windows [B, W, C] to one array [{', '.join(axes)}], but for "
            f"{list(windows.shape)} it gave {list(shape) or type(embeddings).__name__}."
        )
    # What a module sows is a tuple that grows with each call.
    kept = {name: x for name, x in variables.items() if not _is_sown(x)}
    params = kept.pop("params", {})
    try:
        embeddings, _ = apply_encoder(encoder, params, kept, windows, None)
    except InvalidRngError as error:
        raise InputError(
            "The encoder draws random numbers when it scores. Give its __call__ an argument train, "
            "and draw them only when that is true."
        ) from error
    return {"params": params, **kept}, embeddings


def made_up_windows(rows: int, channels: int) -> Array:
    """Two fixed windows of values from -2 to 2, [2, rows, channels]."""
    values = 2 * np.sin(np.arange(2 * rows * channels, dtype=float) ** 2)
    return jnp.asarray(values.reshape(2, rows, channels), jnp.float32)


def apply_encoder(
    encoder: nn.Module, params: Params, collections: Params, windows: Array, key: Array | None
) -> tuple[Any, Params]:
    """The embeddings of `windows`, and the encoder's new `collections`, such as `batch_stats`.

    A `key` selects training: it serves dropout, and the collections may then change.
    """
    variables, mode = {"params": params, **collections}, _mode(encoder, key is not None)
    if key is None:
        return jnp.asarray(encoder.apply(variables, windows, **mode), windows.dtype), collections
    embeddings, changed = encoder.apply(
        variables, windows, rngs=key, mutable=[*collections], **mode
    )
    return embeddings.astype(windows.dtype), dict(changed)


def _is_sown(collection: Params) -> bool:
    return any(type(x) is tuple for x in jax.tree.leaves(collection, lambda x: type(x) is tuple))


def _mode(encoder: nn.Module, training: bool) -> dict[str, Any]:
    taken = inspect.signature(type(encoder).__call__).parameters
    return {name: value == training for name, value in _MODE_ARGUMENTS.items() if name in taken}
