"""Saving a state: an Orbax checkpoint beside a JSON manifest. Loading runs no code from the files.

The manifest names the checkpoint's folder, and is replaced last and in one step. Whenever a save
stops, the model on disk is therefore the whole old one or the whole new one. Savers take turns
under a lock. Loaders take none, so that they can read where they cannot write.
"""

import contextlib
import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tsad_common.errors import InputError
from tsad_common.files import (
    PathLike,
    clear_scratch,
    require_folder,
    require_own,
    write_whole,
    writing,
)
from tsad_common.migration import from_format_1
from tsad_common.storage.locks import locked
from tsad_common.storage.swaps import swap
from tsad_common.stored_trees import is_of_optax, outlined, rebuilt, shaped_like

FORMAT_VERSION = 2
MANIFEST = "tsad-model.json"
_LOCK = ".tsad-model.lock"
_ARRAYS = re.compile(r"arrays-[0-9a-f]{32}(\.orbax-checkpoint-tmp(-\d+)?)?")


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

    Any number of threads and processes may save to one folder, and load from it, at once. The last
    save stays. Under `jax.distributed` each process saves by itself, and waits for no other.

    Args:
        path: The folder, which is made if need be. A model that it holds is replaced.
        state: Any pytree of arrays, such as a method's state, a run or an Optax state.
        metadata: Anything that JSON can hold, to keep in the folder's `tsad-model.json`.

    Raises:
        InputError: If the state holds NaN or infinite values, though Optax's states may, as some
            start at infinity; or if a file of yours is in the way.
        OSError: If the folder cannot be written, as when the disk is full.
    """
    own = [x for x in jax.tree.leaves(state, is_of_optax) if not is_of_optax(x)]
    if not all(np.isfinite(array).all() for array in outlined(own)[1]):
        raise InputError("The state holds NaN or infinite values, so it was not saved.")
    write(path, state, metadata)


def write(path: PathLike, state: Any, metadata: Mapping[str, Any] | None = None) -> None:
    """`save`, whatever values the arrays hold."""
    from tsad_common.storage.orbax_arrays import write_arrays  # Orbax is slow to import

    require_place(Path(path))
    folder, (outline, arrays) = Path(path).resolve(), outlined(state)
    name, metadata = f"arrays-{uuid.uuid4().hex}", dict(metadata or {})
    numbered = {str(number): array for number, array in enumerate(arrays)}
    content = {"format_version": FORMAT_VERSION, "arrays": name, "metadata": metadata}
    content |= {"sha256": _checksum(numbered, [metadata, outline]), "outline": outline}
    manifest = json.dumps(content, indent=1)
    with writing(path), locked(folder / _LOCK):
        _sweep(folder)  # first too, as a killed save may have filled the disk
        try:
            write_arrays(folder / name, {"count": np.array(len(arrays)), "arrays": numbered})
            write_whole(folder / MANIFEST, manifest)
        finally:
            _sweep(folder)


def require_place(folder: Path) -> None:
    """Refuse a `folder` in which a save would replace a file that it did not write."""

    def is_ours(manifest: Path) -> bool:
        try:
            return {"format_version", "arrays"} <= set(json.loads(manifest.read_bytes()))
        except FileNotFoundError:  # discarded just now
            return True
        except ValueError, TypeError:  # a damaged model may be fitted again
            return bool(_array_folders(folder))

    require_folder(folder)
    require_own(folder / MANIFEST, is_ours, "a model's manifest")


@contextlib.contextmanager
def moved(source: Path, folder: Path) -> Iterator[None]:
    """Move the model in `source` to `folder`. If the block fails, the former model comes back."""
    require_place(folder)
    try:
        with writing(folder), locked(folder / _LOCK):
            for arrays in _array_folders(source):
                shutil.move(arrays, folder / arrays.name)
            undo = swap(source / MANIFEST, folder / MANIFEST)
        try:
            yield
        except BaseException:
            with locked(folder / _LOCK):
                undo()
            raise
    finally:
        with contextlib.suppress(OSError), locked(folder / _LOCK):  # or the next save will
            _sweep(folder)


def remove(folder: Path) -> None:
    """Remove the model in `folder`, and the folder too if that leaves it empty."""
    with contextlib.suppress(OSError):
        if folder.is_dir():
            with locked(folder / _LOCK):
                (folder / MANIFEST).unlink(missing_ok=True)
                _sweep(folder)
            folder.rmdir()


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
    manifest = _manifest_in(path)
    while True:
        try:
            return _read(path, manifest)
        except InputError:
            tried, manifest = manifest, _manifest_in(path)
            if manifest == tried:  # or else a save took the arrays away while they were read
                raise


def _manifest_in(path: PathLike) -> bytes:
    with contextlib.suppress(FileNotFoundError):
        if (manifest := Path(path, MANIFEST)).is_file():
            return manifest.read_bytes()
    raise InputError(f"{path} is not a model: it has no {MANIFEST}. Give a saved model folder.")


def _read(path: PathLike, text: bytes) -> Saved:
    from tsad_common.storage.orbax_arrays import read_arrays  # Orbax is slow to import

    folder = Path(path).resolve()
    damaged = InputError(f"The model at {path} is damaged. Restore it from a copy or fit it again.")
    try:
        manifest = json.loads(text)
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
        found, metadata = read_arrays(folder / manifest["arrays"]), manifest["metadata"]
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


def _array_folders(folder: Path) -> list[Path]:
    return [found for found in folder.glob("arrays-*") if _ARRAYS.fullmatch(found.name)]


def _sweep(folder: Path) -> None:
    """Remove what earlier saves left, and the manifest does not name. Hold the lock."""
    clear_scratch(folder / MANIFEST)
    try:
        live = json.loads((folder / MANIFEST).read_bytes())["arrays"]
    except FileNotFoundError:
        live = None
    except ValueError, KeyError, TypeError:  # a copy of the manifest may yet mend this model
        return
    for arrays in _array_folders(folder):
        if arrays.name != live:
            shutil.rmtree(arrays, ignore_errors=True)


def _checksum(arrays: Any, notes: Any) -> str:
    found = hashlib.sha256(json.dumps(notes, sort_keys=True).encode())
    for keys, leaf in jax.tree.leaves_with_path(arrays):
        name = "/".join(str(key.key) for key in keys)
        found.update(f"{name}{leaf.shape}{leaf.dtype}".encode() + leaf.tobytes())
    return found.hexdigest()
