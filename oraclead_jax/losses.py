"""The structure of a window's embeddings, and OracleAD's training objective."""

from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import chex
import jax
import jax.numpy as jnp
from jax import Array

from oraclead_jax.batches import Batch
from oraclead_jax.config import Config, Distance
from oraclead_jax.kernels import distances
from oraclead_jax.network import decode, encode
from tsad_common.contract import Hyper, resolve_hyper
from tsad_common.nn.weights import Params
from tsad_common.training.state import Terms, TrainState
from tsad_common.training.step import Judged, weighed
from tsad_common.validation import refuse_unknown
from tsad_common.vectors import safe_sqrt, unit

TERMS = "loss", "prediction", "reconstruction", "deviation", "extra"


class Outputs(NamedTuple):
    """What the network made of a batch. An `extra_loss` is given this.

    Attributes:
        embeddings: Those of each window's channels, [B, C, H].
        distances: Their `pairwise_distances`, [B, C, C].
        windows: The standardised windows, [B, W, C].
        rebuilt: The decoder's version of them, whose last row is the prediction, [B, W, C].
        real: Which windows count, [B].
        params: The parameters.
    """

    embeddings: Array
    distances: Array
    windows: Array
    rebuilt: Array
    real: Array
    params: Params


def pairwise_distances(c: Array, distance: Distance = "l2") -> Array:
    """The distances D between the embeddings of one window's channels.

    There are three kinds:

        l2:     D[i, j] = ||c_i - c_j||, not squared
        l1:     D[i, j] = sum(|c_i - c_j|)
        cosine: D[i, j] = 1 - <c_i, c_j> / (||c_i|| ||c_j||)

    The gradient is finite even where embeddings coincide, as they do on the diagonal.

    Args:
        c: One embedding for each channel, [C, H].
        distance: "l2", "l1" or "cosine".

    Returns:
        A symmetric matrix with a zero diagonal, [C, C].

    Examples:
        >>> c = jnp.array([[0.0, 0.0], [3.0, 4.0]])
        >>> round(float(pairwise_distances(c)[0, 1]), 3)
        5.0
        >>> pairwise_distances(c, "l1").tolist()
        [[0.0, 7.0], [7.0, 0.0]]
    """
    refuse_unknown("distance", [distance], get_args(Distance))
    chex.assert_rank(c, 2)
    return _distances(jnp.asarray(c, jnp.result_type(c, 1.0)), distance, distances.plain)


def _distances(c: Array, distance: Distance, squares: Callable[[Array], Array]) -> Array:
    if distance == "l1":
        return jnp.abs(c[:, None] - c[None]).sum(axis=-1)
    return squares(unit(c)) / 2 if distance == "cosine" else safe_sqrt(squares(c))


def sls_deviation_loss(d: Array, sls: Array) -> Array:
    """The loss that pulls one window's distances toward the stable latent structure.

    Over all C^2 pairs of channels:

        loss = mean((D[i, j] - SLS[i, j])^2)

    Args:
        d: The window's `pairwise_distances` D, [C, C].
        sls: The stable latent structure SLS, their usual value, [C, C].

    Returns:
        A scalar. It is also 0 if all embeddings always coincide, so watch the mean of the SLS.

    Examples:
        >>> d, sls = jnp.array([[0.0, 5.0], [5.0, 0.0]]), jnp.array([[0.0, 3.0], [3.0, 0.0]])
        >>> round(float(sls_deviation_loss(d, sls)), 3)  # (4 + 4) / 4
        2.0
    """
    chex.assert_equal_shape([d, sls])
    return jnp.mean((d - sls) ** 2)


def loss(
    params: Params,
    run: TrainState,
    batch: Batch,
    config: Config,
    hyper: Hyper | None = None,
    *,
    train: bool = True,
) -> Judged:
    """OracleAD's whole objective on a batch, for `jax.value_and_grad(loss, has_aux=True)`.

    With D for the `pairwise_distances` of a window's embeddings, and means over the windows:

        loss = mean(||prediction error||^2)
               + reconstruction_weight * mean(||reconstruction error||^2)
               + deviation_weight * mean(sls_deviation_loss(D, SLS))
               + extra_weight * extra_loss(outputs)

    There is no SLS until an epoch has ended, so until then the deviation is 0. A step that ends an
    epoch sets the SLS to the mean of D over that epoch's windows.

    Args:
        params: The parameters to judge, such as `run.params`.
        run: It gives the SLS and other statistics, the number of the step, and the key for dropout.
        batch: From `sample_batch`.
        config: The settings.
        hyper: Traced values for the three weights.
        train: Whether the encoder is in training mode. Otherwise it runs as in scoring.

    Returns:
        The scalar, and a pair: the terms `loss`, `prediction`, `reconstruction`, `deviation` and
            `extra`; and the run's next `statistics`.
    """
    windows, shares = batch.windows, batch.real / batch.counted()
    key = run.step_key() if train else None
    c, collections = encode(params, run.statistics["collections"], windows, config, key)
    rebuilt, d = decode(params, c, config), batch_distances(c, config)
    terms = error_terms(rebuilt - windows, shares) | deviation_term(d, run, shares)

    outputs = Outputs(c, d, windows, rebuilt, batch.real, params)
    weights = term_weights(config, hyper)
    terms = weighed(terms, weights, outputs, config, weights["extra"])
    mean_d = jnp.sum(d * shares[:, None, None], axis=0)
    return terms["loss"], (terms, next_statistics(run, batch, mean_d, collections))


def batch_distances(c: Array, config: Config) -> Array:
    """The `pairwise_distances` of each window of `c` [B, C, H], as [B, C, C]."""
    return jax.vmap(lambda one: _distances(one, config.distance, distances.squared))(c)


def error_terms(errors: Array, shares: Array) -> Terms:
    """The two terms of `errors` [B, W, C], where each window has its share of the mean, [B]."""
    by_row = jnp.sum(errors**2 * shares[:, None, None], axis=(0, 2))
    return {"prediction": by_row[-1], "reconstruction": by_row[:-1].sum()}


def deviation_term(d: Array, run: TrainState, shares: Array) -> Terms:
    """The term of the distances `d` [B, C, C]; 0 while the run has no SLS."""
    each = jax.vmap(sls_deviation_loss, (0, None))(d, run.statistics["sls"])
    return {"deviation": jnp.sum(each * shares) * (run.statistics["epochs"] > 0)}


def term_weights(config: Config, hyper: Hyper | None) -> Terms:
    """The weight of each term in the loss."""
    rates = resolve_hyper(config, hyper)
    weights = {name: rates[f"{name}_weight"] for name in ("reconstruction", "deviation", "extra")}
    return {"prediction": jnp.float32(1), **weights}


def next_statistics(
    run: TrainState, batch: Batch, mean_d: Array, collections: Params
) -> dict[str, Any]:
    """The run's statistics after a batch whose mean distances were `mean_d` [C, C]."""
    old, count = run.statistics, batch.counted()
    total, seen = old["sum"] + count * mean_d.astype(jnp.float32), old["windows"] + count
    ends_epoch = (run.step + 1) % batch.epoch_steps == 0
    return {
        "collections": collections,
        "sls": jnp.where(ends_epoch, total / seen, old["sls"]),
        "sum": jnp.where(ends_epoch, 0, total),
        "windows": jnp.where(ends_epoch, 0, seen),
        "epochs": old["epochs"] + ends_epoch,
    }
