"""Anomaly detection for multivariate time series: the `Detector` and the command line."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsad_common.errors import FitError, InputError
    from tsad_jax.detector import Detector
    from tsad_jax.reading.columns import Columns

__all__ = ["Columns", "Detector", "FitError", "InputError"]


def __getattr__(name: str) -> Any:
    # Importing on first use lets `tsad --help` answer without loading JAX.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = {"Columns": "tsad_jax.reading.columns", "Detector": "tsad_jax.detector"}
    return getattr(importlib.import_module(homes.get(name, "tsad_common.errors")), name)
