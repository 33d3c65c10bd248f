"""Keeping programs between commands. JAX keeps what it compiled; this adds what it traced."""

import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import os
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax import export

from tsad_common.backend import default_platform, is_plain
from tsad_common.files import write_whole
from tsad_common.stored_trees import known_tuples
from tsad_jax.registry import METHODS

_HASH_BYTES = 32
_SECONDS_WORTH_KEEPING = 0.1
_folder: Path | None = None


def reuse_compiled_code() -> None:
    """Keep programs in the user's cache folder, unless JAX was told of another."""
    global _folder
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or platformdirs.user_cache_dir("tsad-jax")
    with contextlib.suppress(OSError):  # a home that cannot be written only costs time
        (traced := Path(folder) / "traced").mkdir(parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _SECONDS_WORTH_KEEPING)
        _folder = traced


def tracing_settings() -> tuple[Any, ...]:
    """What, besides its arguments, decides how a function is traced now."""
    precision = jax.config.values["jax_default_matmul_precision"]
    return default_platform(), is_plain(), jax.numpy.result_type(float), precision


def without_tracing(function: Any, arguments: tuple[Any, ...], name: str) -> Any:
    """The jitted `function`, as it was traced for `arguments` of these shapes under this `name`."""
    if _folder is None:
        return function
    key = f"{name}{arguments}{tracing_settings()}{_code_version()}"
    path = _folder / hashlib.sha256(key.encode()).hexdigest()
    try:
        content = path.read_bytes()
    except OSError:
        content = b""
    if hashlib.sha256(content[_HASH_BYTES:]).digest() != content[:_HASH_BYTES]:
        content = bytes(export.export(function)(*arguments).serialize())
        content = hashlib.sha256(content).digest() + content
        with contextlib.suppress(OSError):
            write_whole(path, content)
    return jax.jit(export.deserialize(bytearray(content[_HASH_BYTES:])).call)


@functools.cache
def _code_version() -> str:
    """A hash of all that tracing depends on, so that an edited checkout traces again."""
    for name, kind in known_tuples().items():
        export.register_namedtuple_serialization(kind, serialized_name=f"tsad_common{name}")
    versions = [importlib.metadata.version(name) for name in ("jax", "flax", "optax")]
    digest = hashlib.sha256(str(versions).encode())
    for package in sorted({"tsad_common", *(name.split(".")[0] for name in METHODS.values())}):
        found: Any = importlib.util.find_spec(package)
        for path in sorted(Path(found.origin).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
