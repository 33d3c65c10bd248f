"""Saving a state: an Orbax checkpoint beside a JSON manifest. Loading runs no code from the files.

The manifest names the checkpoint's folder, and is replaced last and in one step. Whenever a save
stops, the model on disk is therefore the whole old one or the whole new one.
"""

import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tsad_common.errors import InputError
from tsad_common.files import PathLike, replacing
from tsad_common.migration import from_format_1
from tsad_common.stored_trees import is_of_optax, outlined, rebuilt, shaped_like

FORMAT_VERSION = 2
MANIFEST = "tsad-model.json"
_ARRAYS = re.compile(r"arrays-[0-9a-f]{32}")


class Saved(NamedTuple):
    """What a folder holds.

    Attributes:
        state: The tree, in today's layout.
        metadata: What was saved beside it.
        as_written: The tree before any migration.
    """

    state: Any
    metadata: dict[str, Any]
    as_written: Any


def save(path: PathLike, state: Any, metadata: Mapping[str, Any] | None = None) -> None:
    """Write a state to a folder. A failure leaves any model there as it was.

    Args:
        path: The folder, which is made if need be. A model that it holds is replaced.
        state: Any pytree of arrays, such as a method's state, a run or an Optax state.
        metadata: Anything that JSON can hold, to keep in the folder's `tsad-model.json`.

    Raises:
        InputError: If the state holds NaN or infinite values, or `path` is a file. Optax's
            states may hold them, as some start at infinity.
    """
    own = [x for x in jax.tree.leaves(state, is_of_optax) if not is_of_optax(x)]
    if not all(np.isfinite(array).all() for array in outlined(own)[1]):
        raise InputError("The state holds NaN or infinite values, so it was not saved.")
    write(path, state, metadata)


def write(path: PathLike, state: Any, metadata: Mapping[str, Any] | None = None) -> None:
    """`save`, whatever values the arrays hold."""
    folder, (outline, arrays) = Path(path).resolve(), outlined(state)
    if folder.is_file():
        raise InputError(f"{path} is a file, but a model is a folder. Choose another name.")
    name, metadata = f"arrays-{uuid.uuid4().hex}", dict(metadata or {})
    numbered = {str(number): array for number, array in enumerate(arrays)}
    content = {"format_version": FORMAT_VERSION, "arrays": name, "metadata": metadata}
    content |= {"sha256": _checksum(numbered, [metadata, outline]), "outline": outline}
    manifest = json.dumps(content, indent=1)
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / MANIFEST) as scratch:
        scratch.write_text(manifest, encoding="utf-8")
        _checkpointer().save(folder / name, {"count": len(arrays), "arrays": numbered})
    for old in folder.iterdir():
        if _ARRAYS.match(old.name) and old.name != name:
            shutil.rmtree(old, ignore_errors=True)


def load(path: PathLike, like: Any = None) -> Any:
    """Read the state that `save` wrote. Nothing that the folder names is imported or run.

    Args:
        path: The folder.
        like: A tree whose containers to put the arrays in. Dictionaries, lists, tuples, runs and
            Optax's states come back without it. Any other container comes back as a dictionary.

    Returns:
        The state, as NumPy arrays, whatever devices it was saved from.

    Raises:
        InputError: If the folder holds no model, a damaged one, or one in a newer format; or if
            `like` has other names or shapes.
    """
    state = read(path).state
    return state if like is None else shaped_like(like, state)


def read(path: PathLike) -> Saved:
    """All that `save` wrote."""
    folder = Path(path).resolve()
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{path} is not a model: it has no {MANIFEST}. Give a saved model folder.")
    damaged = InputError(f"The model at {path} is damaged. Restore it from a copy or fit it again.")
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        newer = (version := manifest["format_version"]) > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise damaged from error
    if newer:
        raise InputError(
            f"The model at {path} has format {version}, newer than the format {FORMAT_VERSION} "
            "that this version reads. Upgrade tsad-jax."
        )
    if not _ARRAYS.fullmatch(str(manifest.get("arrays"))):
        raise damaged
    try:
        found, metadata = _checkpointer().restore(folder / manifest["arrays"]), manifest["metadata"]
        if version == 1 and _checksum(found, metadata) == manifest["sha256"]:
            return Saved(from_format_1(found), metadata, found)
        numbered, outline = found["arrays"], manifest["outline"]
        if _checksum(numbered, [metadata, outline]) == manifest["sha256"]:
            state = rebuilt(outline, [numbered[str(i)] for i in range(found["count"])])
            return Saved(state, metadata, state)
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception included
        raise damaged from error
    raise damaged


def digest(tree: Any, notes: Any) -> str:
    """A hash of a pytree, and of `notes` that JSON can hold."""
    outline, arrays = outlined(tree)
    return _checksum(dict(enumerate(arrays)), [notes, outline])


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and most uses of the package never save

    return ocp.PyTreeCheckpointer()


def _checksum(arrays: Any, notes: Any) -> str:
    found = hashlib.sha256(json.dumps(notes, sort_keys=True).encode())
    for keys, leaf in jax.tree.leaves_with_path(arrays):
        name = "/".join(str(key.key) for key in keys)
        found.update(f"{name}{leaf.shape}{leaf.dtype}".encode() + leaf.tobytes())
    return found.hexdigest()
