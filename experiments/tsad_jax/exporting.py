"""A detector as one `jax.export` artefact, which runs with JAX alone."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export, lax

from tsad_jax.detector import Detector
from tsad_jax.model import FittedModel
from tsad_jax.outputs.single_files import EXPORT_NAME
from tsad_jax.runtime.cleaning import LARGEST
from tsad_jax.runtime.counters import Carry

PLATFORMS = ("cpu", "cuda", "tpu")
# Further than this many ranges from zero, float32 cannot hold a channel's changes to 1e-4.
_FLOAT32_REACH = 1e3


def needs_float64(model: FittedModel) -> bool:
    """Whether some channel varies too little, for its size, to be given as float32."""
    if model.counters:  # they grow without bound
        return True
    spread = np.asarray(model.state["scaling"]["range"])
    return bool(np.any((spread > 0) & (np.abs(model.centre) > _FLOAT32_REACH * spread)))


def jax_versions() -> str:
    """The versions that JAX guarantees can run an export that is made now."""
    return f"JAX {jax.__version__}, and releases of JAX up to 3 weeks older or 6 months newer"


def exported(detector: Detector) -> export.Exported:
    """A fitted detector as one function that fills, scales and scores rows, for CPU, CUDA and TPU.

    Args:
        detector: The fitted detector.

    Returns:
        A function to `serialize`, or to `call` with one run of raw rows [T, C], for any T from one
            window up. It returns a dictionary of `score` and `alarm`, each [T]. Its `fun_name` says
            which versions of JAX can run it.
    """
    model = detector.model_
    scorer, channels = model.scorer("score"), len(model.centre)
    (before, after), phase = scorer.config.context, scorer.config.phase
    lead = -(-before // phase) * phase
    step = (scorer.size - lead - after) // phase * phase
    state = jax.device_get(model.state)
    # Exported first and apart, so that the method runs in float32 whatever the input's type.
    score = jax.jit(lambda x, ids: scorer.function(state, x, scorer.config, segments=ids))
    example = np.zeros((scorer.size, channels), np.float32), np.zeros(scorer.size, np.int32)
    block = export.export(score, platforms=PLATFORMS)(*example)
    kind = np.float64 if needs_float64(model) else np.float32
    centre = model.centre.astype(kind)

    def fill(last: Array, row: Array) -> tuple[Array, Array]:
        row = jnp.where(jnp.isfinite(row), row, last)
        return row, (row - centre).clip(-LARGEST, LARGEST).astype(np.float32)

    def rate(carry: Carry, row: Array) -> tuple[Carry, Array]:
        rates, carry = model.counters.rates(carry, row[None], np.ones(1), jnp)
        return carry, row.at[np.array(model.counters.places)].set(rates[0])

    def run(rows: Array) -> dict[str, Array]:
        if model.counters:
            two = jnp.pad(rows, ((0, 2), (0, 0)), constant_values=np.nan)[:2]
            rows = lax.scan(rate, model.counters.begun(two, np.ones(2), jnp), rows)[1]
        count, (_, clean) = rows.shape[0], lax.scan(fill, jnp.asarray(model.fill, kind), rows)
        padded = jnp.pad(clean, ((lead, scorer.size), (0, 0)))

        def one(i: Any, scores: Array) -> Array:
            index = i * step - lead + jnp.arange(scorer.size)
            ids = jnp.where((index >= 0) & (index < count), 0, -1).astype(np.int32)
            found = block.call(lax.dynamic_slice_in_dim(padded, i * step, scorer.size), ids)
            return lax.dynamic_update_slice_in_dim(scores, found[lead : lead + step], i * step, 0)

        blocks = (jnp.asarray(count) + step - 1) // step
        scores = lax.fori_loop(0, blocks, one, jnp.zeros(count + step, np.float32))[:count]
        return {"score": scores, "alarm": scores > np.float32(model.rules.threshold)}

    rows = f"rows >= {model.config.min_rows}"
    with jax.enable_x64(kind is np.float64):
        shape = export.symbolic_shape(f"rows, {channels}", constraints=[rows])
        whole = export.export(jax.jit(run), platforms=PLATFORMS)(jax.ShapeDtypeStruct(shape, kind))
    # The name is the format's one free text, and can be read even where JAX refuses the file.
    return dataclasses.replace(whole, fun_name=f"{EXPORT_NAME} {jax_versions()}")
