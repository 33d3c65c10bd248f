"""Saving a state: an Orbax checkpoint beside a JSON manifest. Loading runs no code from the files.

The manifest names the checkpoint's folder, and is replaced last and in one step. Whenever a save
stops, the model on disk is therefore the whole old one or the whole new one.
"""

import contextlib
import hashlib
import json
import re
import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tsad_common.errors import InputError
from tsad_common.files import PathLike, replacing

FORMAT_VERSION = 1
MANIFEST = "tsad-model.json"
_ARRAYS = re.compile(r"arrays-[0-9a-f]{32}")


def save(
    path: PathLike, state: Mapping[str, Any], metadata: Mapping[str, Any] | None = None
) -> None:
    """Write a state to a folder. A failure leaves any model there as it was.

    Args:
        path: The folder, which is made if need be. A model that it holds is replaced.
        state: Nested dictionaries of arrays, as a method's `fit` returns them.
        metadata: Anything that JSON can hold, to keep in the folder's `tsad-model.json`.

    Raises:
        InputError: If the state holds NaN or infinite values, or `path` is a file.
    """
    folder = Path(path).resolve()
    arrays = jax.tree.map(np.asarray, dict(state))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(arrays)):
        raise InputError("The state holds NaN or infinite values, so it was not saved.")
    if folder.is_file():
        raise InputError(f"{path} is a file, but a model is a folder. Choose another name.")
    name, metadata = f"arrays-{uuid.uuid4().hex}", dict(metadata or {})
    content = {"format_version": FORMAT_VERSION, "arrays": name, "metadata": metadata}
    manifest = json.dumps({**content, "sha256": _digest(arrays, metadata)}, indent=2)
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / MANIFEST) as scratch:
        scratch.write_text(manifest, encoding="utf-8")
        _checkpointer().save(folder / name, arrays)
    for old in folder.iterdir():
        if _ARRAYS.match(old.name) and old.name != name:
            shutil.rmtree(old, ignore_errors=True)


def load(path: PathLike) -> Any:
    """Read the state that `save` wrote. No code from the folder is run.

    Args:
        path: The folder.

    Returns:
        The state, as NumPy arrays, whatever devices it was saved from.

    Raises:
        InputError: If the folder holds no model, a damaged one, or one in a newer format.
    """
    return load_with_metadata(path)[0]


def load_with_metadata(path: PathLike) -> tuple[Any, dict[str, Any]]:
    """The state and the metadata that `save` wrote."""
    folder = Path(path).resolve()
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{path} is not a model: it has no {MANIFEST}. Give a saved model folder.")
    damaged = InputError(f"The model at {path} is damaged. Restore it from a copy or fit it again.")
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        newer = manifest["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise damaged from error
    if newer:
        raise InputError(
            f"The model at {path} has format {manifest['format_version']}, newer than the format "
            f"{FORMAT_VERSION} that this version reads. Upgrade tsad-jax."
        )
    if not _ARRAYS.fullmatch(str(manifest.get("arrays"))):
        raise damaged
    try:
        arrays = _checkpointer().restore(folder / manifest["arrays"])
        whole = _digest(arrays, manifest["metadata"]) == manifest["sha256"]
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception included
        raise damaged from error
    if not whole:
        raise damaged
    return arrays, manifest["metadata"]


class Checkpoints:
    """Pass as the `progress` of a `fit` to keep its training state in a folder.

    The weights, the optimiser's state and the losses are saved from time to time. A fit that finds
    them goes on from there, and ends as if it had never stopped. Not for `vmap`.

    Args:
        path: The folder.
        key: The random key of the fit. A checkpoint of another key is ignored.
        identity: Text that names the data and the settings. A checkpoint of another identity is
            ignored.
        seconds: The time from one save to the next.
    """

    def __init__(self, path: PathLike, key: Any, identity: str = "", seconds: float = 60.0) -> None:
        self.path, self.identity, self.seconds = Path(path), identity, seconds
        self.key, self._last = np.asarray(jax.random.key_data(key)), time.monotonic()

    def __call__(self, done: int, total: int) -> bool:
        """Say whether a save is due."""
        return time.monotonic() - self._last >= self.seconds

    def keep(self, leaves: list[Any]) -> None:
        """Save the arrays of the training loop. The fit calls this."""
        loop = {str(i): leaf for i, leaf in enumerate(leaves)}
        save(self.path, {"key": self.key, "loop": loop}, {"identity": self.identity})
        self._last = time.monotonic()

    def discard(self) -> None:
        """Remove what was kept, and the folder above it if that is then empty."""
        shutil.rmtree(self.path, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.path.parent.rmdir()

    def resume(self, like: list[Any]) -> list[Any] | None:
        """The saved arrays, if they are this fit's and have the shapes of `like`; else None."""
        self._last = time.monotonic()
        try:
            arrays, metadata = load_with_metadata(self.path)
        except InputError:
            return None
        if metadata != {"identity": self.identity} or (arrays["key"] != self.key).any():
            return None
        kept = [arrays["loop"][str(i)] for i in range(len(arrays["loop"]))]
        return kept if [x.shape for x in kept] == [x.shape for x in like] else None


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and most uses of the package never save

    return ocp.PyTreeCheckpointer()


def _digest(arrays: Any, metadata: Any) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for keys, leaf in jax.tree.leaves_with_path(arrays):
        name = "/".join(str(key.key) for key in keys)
        digest.update(f"{name}{leaf.shape}{leaf.dtype}".encode() + leaf.tobytes())
    return digest.hexdigest()
