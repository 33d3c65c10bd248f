"""The gradient of the method's own `loss`. The plain form is `jax.value_and_grad`.

That loss is a sum over windows, so it is taken a block of them at a time, which bounds memory and
skips a short batch's filling. Its errors are a sum over channels too, so a channel's own decoder is
differentiated while it is in cache: nothing is stored or computed again.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from oraclead_jax.batches import Batch
from oraclead_jax.config import Config
from oraclead_jax.losses import (
    batch_distances,
    deviation_term,
    error_terms,
    next_statistics,
    term_weights,
)
from oraclead_jax.network import ChannelDecoder, decode, encode
from tsad_common.chunks import map_in_cache, sum_rows
from tsad_common.contract import Hyper
from tsad_common.nn.weights import Params
from tsad_common.training.state import Terms, TrainState
from tsad_common.training.step import Judged, weighted_sum
from tsad_common.windows import take


def loss_and_gradient(
    params: Params, run: TrainState, batch: Batch, config: Config, hyper: Hyper | None
) -> tuple[Judged, Params]:
    """`jax.value_and_grad(loss, has_aux=True)`, for the method's own encoder and no extra loss."""
    weights, count = term_weights(config, hyper), batch.counted()

    def of_block(params: Params, windows: Array, shares: Array) -> tuple[Array, Any]:
        c, _ = encode(params, {}, windows, config)
        structure = deviation_term(d := batch_distances(c, config), run, shares)
        if config.shared:
            errors = error_terms(decode(params, c, config) - windows, shares)
            total = weighted_sum(errors, weights)
        else:
            entries = params["decoder"]["channel"], c.transpose(1, 2, 0), windows.T
            total, errors = _errors_by_channel(entries, shares, weights, config)
        terms = {"loss": total + weighted_sum(structure, weights), **errors, **structure}
        return terms["loss"], (terms, jnp.sum(d * shares[:, None, None], axis=0))

    def differentiated(rows: Array, real: Array) -> Any:
        windows, shares = take(batch.windows, rows), real / count
        return jax.value_and_grad(of_block, has_aux=True)(params, windows, shares)

    size = config.block(batch.windows.shape[2])
    (value, (terms, mean_d)), gradients = sum_rows(differentiated, batch.real, size)
    terms["extra"] = jnp.zeros_like(value)
    return (value, (terms, next_statistics(run, batch, mean_d, {}))), gradients


def _errors_by_channel(
    entries: Any, shares: Array, weights: Terms, config: Config
) -> tuple[Array, Terms]:
    """The weighted errors of separate decoders, and their terms, which get no gradient."""

    def one(params: Params, c: Array, rows: Array, shares: Array, weights: Terms) -> Any:
        rebuilt = jnp.asarray(ChannelDecoder(config).apply({"params": params}, c))
        terms = error_terms((rebuilt - rows).T[:, :, None], shares)
        return weighted_sum(terms, weights), terms

    def forward(entries: Any, *given: Any) -> tuple[Any, Any]:
        both = jax.value_and_grad(one, (0, 1), has_aux=True)
        found, gradients = map_in_cache(lambda entry: both(*entry, *given), entries)
        return jax.tree.map(jnp.sum, found), gradients

    def backward(gradients: Any, to_results: Any) -> tuple[Any, None, None]:
        return (*jax.tree.map(lambda x: to_results[0] * x, gradients), None), None, None

    at_once: Any = jax.custom_vjp(lambda *arguments: forward(*arguments)[0])
    at_once.defvjp(forward, backward)
    return at_once(entries, shares, weights)
