"""Any pytree as an outline that JSON can hold, and a list of arrays.

An outline names no code. A named tuple comes back as itself only if it is Optax's or ours.
"""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax
from numpy.typing import NDArray

from tsad_common.contract import FitInfo
from tsad_common.errors import InputError
from tsad_common.training.state import TrainState


@functools.cache
def known_tuples() -> dict[tuple[str, tuple[str, ...]], Any]:
    """The named tuples that states and runs are made of, by their name and their fields."""
    modules = [x for name, x in list(sys.modules.items()) if name.split(".")[0] == optax.__name__]
    offered = [*(x for module in modules for x in vars(module).values()), TrainState, FitInfo]
    tuples = [x for x in offered if type(x) is type and issubclass(x, tuple)]
    return {(x.__name__, x._fields): x for x in tuples if hasattr(x, "_fields")}


def is_of_optax(node: Any) -> bool:
    """Whether `node` is one of Optax's containers."""
    return type(node).__module__.split(".")[0] == optax.__name__


def outlined(tree: Any) -> tuple[Any, list[NDArray[Any]]]:
    """The outline of `tree`, and the arrays that it refers to by number."""
    arrays: list[NDArray[Any]] = []

    def outline(node: Any) -> Any:
        if node is None or (type(node) in (bool, int, float, str)):
            return node
        if not _is_leaf(node):
            kind = type(node).__name__
            return {"kind": kind, "items": [[name, outline(x)] for name, x in _children(node)]}
        if isinstance(node, jax.Array) and jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
            return {"key": outline(jax.random.key_data(node)), "of": str(jax.random.key_impl(node))}
        if (array := np.asarray(node)).dtype.kind in "OSUMm":
            raise InputError(f"Only arrays of numbers can be saved, not a {type(node).__name__}.")
        if not array.size:  # Orbax refuses these
            return {"empty": array.shape, "of": array.dtype.name}
        arrays.append(array)
        return {"array": len(arrays) - 1}

    return outline(tree), arrays


def rebuilt(outline: Any, arrays: list[NDArray[Any]]) -> Any:
    """The tree of `outlined`. A container of an unknown kind becomes a dictionary of its fields."""
    match outline:
        case {"array": number}:
            return arrays[number]
        case {"empty": shape, "of": kind}:
            return np.zeros(shape, kind)
        case {"key": data, "of": kind}:
            return jax.random.wrap_key_data(rebuilt(data, arrays), impl=kind)
        case {"kind": kind, "items": items}:
            children = {name: rebuilt(child, arrays) for name, child in items}
            if kind in ("list", "tuple"):
                return (list if kind == "list" else tuple)(children.values())
            known = known_tuples().get((kind, tuple(children)))
            return known(**children) if known else children
    return outline


def shaped_like(like: Any, tree: Any, where: str = "like") -> Any:
    """The leaves of `tree` in the containers of `like`, which must have its names and shapes."""
    if _is_leaf(like) and _is_leaf(tree) and np.shape(like) == np.shape(tree):
        return tree
    if not (_is_leaf(like) or _is_leaf(tree)):
        wanted, saved = dict(_children(like)), dict(_children(tree))
        if wanted.keys() == saved.keys():
            found = [
                shaped_like(x, saved[name], f"{where}[{name!r}]") for name, x in wanted.items()
            ]
            return jax.tree.unflatten(jax.tree.structure(like, lambda x: x is not like), found)
    raise InputError(f"What was saved has other names or shapes than {where}.")


def _is_leaf(node: Any) -> bool:
    return jax.tree_util.all_leaves([node])


def _children(node: Any) -> list[tuple[Any, Any]]:
    """The name and the value of each child of a container, in JAX's order."""
    children = jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node)
    names = [
        getattr(path[0], "key", getattr(path[0], "name", i)) for i, (path, _) in enumerate(children)
    ]
    if isinstance(node, Mapping) and not all(isinstance(name, str | int) for name in names):
        raise InputError(f"A dictionary's keys must be text or whole numbers, not {names}.")
    return [(name, child) for name, (_, child) in zip(names, children, strict=True)]
