"""Keeping compiled programs between commands."""

import os

import jax
import platformdirs


def reuse_compiled_code() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX was told of another."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("tsad-jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
