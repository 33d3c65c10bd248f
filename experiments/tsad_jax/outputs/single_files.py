"""Knowing a stream's state and an export, which lie wherever the user likes, by their content."""

import json
import mmap
import struct
import zipfile
from pathlib import Path

import flatbuffers  # type: ignore[import-untyped]
import numpy as np

from tsad_common.files import require_own

EXPORT_NAME = "tsad-jax model for"
_NAME_FIELD = 6  # where the table of a `jax.export` file has the function's name


def require_state(path: Path) -> None:
    """Refuse to replace anything at `path` but a stream's state, or an empty file."""
    require_own(path, lambda file: not file.stat().st_size or _is_state(file), "a stream's state")


def require_export(path: Path) -> None:
    """Refuse to replace anything at `path` but an exported model, or an empty file."""
    require_own(path, lambda file: not file.stat().st_size or _is_export(file), "an export")


def _is_state(path: Path) -> bool:
    try:
        with path.open("rb") as content, np.lib.npyio.NpzFile(content) as file:
            return {"format_version", "model", "scored"} <= set(json.loads(str(file["notes"])))
    except ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile:
        return False


def _is_export(path: Path) -> bool:
    """This does not ask JAX, which refuses the files of other versions."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            table = flatbuffers.Table(content, struct.unpack_from("<I", content)[0])
            name = table.String(table.Pos + table.Offset(_NAME_FIELD))
        except struct.error, TypeError:
            return False
        # Version 0.1.0 gave a plain name, so its exports are known by their results too.
        texts = (struct.pack("<I", len(x)) + x + b"\0" for x in (b"score", b"alarm", b"tpu"))
        former = name == b"run" and all(content.find(text) >= 0 for text in texts)
        return former or name.startswith(EXPORT_NAME.encode())
