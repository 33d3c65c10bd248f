"""Writing and reading an Orbax checkpoint in this process alone.

Under `jax.distributed`, an Orbax `Checkpointer` waits for every other process, and only process 0
writes NumPy arrays. So its handler is called directly, with a writer that works in any process.
"""

import asyncio
import os
import re
from collections.abc import Awaitable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore
from etils import epath  # type: ignore[import-untyped]
from orbax.checkpoint import type_handlers


def write_arrays(folder: Path, tree: Any) -> None:
    """Write nested dictionaries of NumPy arrays to a new `folder`."""
    folder.mkdir()
    handler = _handler()
    try:
        handler.save(epath.Path(folder), args=ocp.args.PyTreeSave(tree))
        handler.finalize(epath.Path(folder))
    except ValueError as error:  # TensorStore gives the system's error only as text
        if code := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise


def read_arrays(folder: Path) -> Any:
    """The tree in `folder`."""
    return _handler().restore(epath.Path(folder))


class _OwnArrays(type_handlers.NumpyHandler):
    async def serialize(
        self, values: Sequence[Any], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        await _all(map(_write, values, infos, strict=True))
        return []

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[Any]:
        read = super().deserialize
        return [array for (array,) in await _all(read([info]) for info in infos)]


async def _all(work: Iterable[Awaitable[Any]]) -> list[Any]:
    """Let all the `work` end before a failure is raised. What went on would print tracebacks."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return outcomes


async def _write(array: Any, info: Any) -> None:
    spec = type_handlers.get_json_tspec_write(
        info, True, array.shape, array.shape, array.dtype, jax.process_index()
    )
    store = await tensorstore.open(spec, create=True, open=True, context=info.ts_context)
    await store.write(array)


def _handler() -> Any:
    registry = type_handlers.create_type_handler_registry(
        (np.ndarray, _OwnArrays()),
        (int, type_handlers.ScalarHandler()),  # a checkpoint may hold its count as a plain number
        (jax.Array, type_handlers.ArrayHandler()),  # never used, but Orbax warns without it
    )
    alone = ocp.options.MultiprocessingOptions(primary_host=jax.process_index())
    return ocp.PyTreeCheckpointHandler(
        multiprocessing_options=alone, type_handler_registry=registry
    )
