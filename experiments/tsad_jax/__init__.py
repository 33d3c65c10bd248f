"""Anomaly detection for multivariate time series: the `Detector` and the command line."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsad_common.errors import FitError, InputError
    from tsad_jax.detector import Detector

__all__ = ["Detector", "FitError", "InputError"]


def __getattr__(name: str) -> Any:
    # Importing on first use lets `tsad --help` answer without loading JAX.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tsad_common.errors import FitError, InputError
    from tsad_jax.detector import Detector

    return {"Detector": Detector, "FitError": FitError, "InputError": InputError}[name]
