"""Keeping programs between commands: what JAX compiled, and what it traced."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import re
from pathlib import Path
from typing import Any

import jax
from jax import export
from jax._src import compilation_cache

from tsad_common.backend import default_platform, is_plain
from tsad_common.stored_trees import known_tuples
from tsad_jax.registry import METHODS
from tsad_jax.runtime.cache_folder import CacheFolder, default_folder

_DEFAULTS = {
    "jax_compilation_cache_max_size": 1 << 30,
    "jax_persistent_cache_min_compile_time_secs": 0.1,
}
_LIBRARIES = "jax", "jaxlib", "flax", "optax"
_NO_PART_IN_TRACING = re.compile("cache|_log_|logging")
_folder: CacheFolder | None = None


def reuse_compiled_code() -> None:
    """Keep programs in the user's cache folder, unless JAX's settings say otherwise."""
    global _folder
    path = jax.config.values["jax_compilation_cache_dir"] or default_folder()
    if not _is_enabled() or "://" in path:  # JAX itself serves a bucket
        return
    jax.config.update("jax_compilation_cache_dir", path)
    for name, value in _DEFAULTS.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    # JAX's own store writes in place and never replaces an entry, so a torn one would stay for
    # good. There is no public way to give it another.
    compilation_cache.LRUCache = CacheFolder  # type: ignore[assignment, misc]
    _folder = CacheFolder(path, max_size=jax.config.values["jax_compilation_cache_max_size"])
    _folder.trim()


def has_disk_cache() -> bool:
    """Whether JAX has opened a cache of compiled code, which it does when it first compiles."""
    return compilation_cache._cache is not None


def tracing_settings() -> str:
    """What, besides its arguments, decides how a function is traced now.

    `jit` itself keys on fewer of JAX's settings. It leaves out some that seldom change within a
    process, such as the kind of random numbers, but which may differ in the next one.
    """
    settings = [x for x in jax.config.values.items() if not _NO_PART_IN_TRACING.search(x[0])]
    return str((default_platform(), is_plain(), sorted(settings)))


def without_tracing(function: Any, arguments: tuple[Any, ...], name: str) -> Any:
    """The jitted `function`, as it was traced for `arguments` of these shapes under this `name`."""
    if _folder is None or not _is_enabled():
        return function
    key = f"{name}{arguments}{tracing_settings()}{_code_version()}"
    if (content := _folder.get(key)) is None:
        _folder.put(key, content := bytes(export.export(function)(*arguments).serialize()))
    return jax.jit(export.deserialize(bytearray(content)).call)


def _is_enabled() -> bool:
    return jax.config.values["jax_enable_compilation_cache"]


@functools.cache
def _code_version() -> str:
    """A hash of all that tracing depends on, so that an edited checkout traces again."""
    for name, kind in known_tuples().items():
        export.register_namedtuple_serialization(kind, serialized_name=f"tsad_common{name}")
    versions = [importlib.metadata.version(name) for name in _LIBRARIES]
    digest = hashlib.sha256(str(versions).encode())
    for package in sorted({"tsad_common", *(name.split(".")[0] for name in METHODS.values())}):
        found: Any = importlib.util.find_spec(package)
        for path in sorted(Path(found.origin).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
