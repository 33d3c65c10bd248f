"""The methods, by the names that users give them."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from tsad_common.config import MethodConfig
from tsad_common.errors import InputError, listed
from tsad_common.validation import refuse_unknown

METHODS = {
    "auto": "tsad_jax.auto",
    **{name: f"{name}_jax" for name in ("vace", "oraclead", "cyfa")},
    **{name: f"tsad_jax.baselines.{name}" for name in ("gdn", "kda", "knn", "pca", "random")},
}
"""Each is a module with `Config`, `fit`, `score` and `explain`."""

PRESETS = ["default", "paper"]


def method_module(method: str) -> ModuleType:
    """The module that implements `method`."""
    refuse_unknown("method", [method], list(METHODS))
    return importlib.import_module(METHODS[method])


def method_of(config: MethodConfig) -> str:
    """The name of the method that `config` is for."""
    for method in METHODS:
        if isinstance(config, method_module(method).Config):
            return method
    raise InputError(
        f"Give the Config of one of {listed([*METHODS], len(METHODS))}, not {config!r}."
    )


def make_config(method: str, preset: str, settings: Mapping[str, Any]) -> MethodConfig:
    """A preset of `method`, with `settings` changed."""
    config = method_module(method).Config
    refuse_unknown("preset", [preset], PRESETS)
    return (config.paper() if preset == "paper" else config()).replace(**settings)
