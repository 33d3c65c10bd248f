"""From a table's values to what a method expects: finite, centred float32."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Leaves float32 room to subtract and sum.
_LARGEST = 1e30


def centre_of(runs: list[NDArray[Any]]) -> NDArray[np.float64]:
    """A middle value that each channel really takes, so that a constant one centres to zero."""
    centre = np.zeros(runs[0].shape[1])
    for channel in range(len(centre)):
        column = np.concatenate([run[:, channel] for run in runs], dtype=np.float64)
        if (column := column[np.isfinite(column)]).size:
            centre[channel] = np.partition(column, len(column) // 2)[len(column) // 2]
    return centre


def filled(values: NDArray[Any], centre: NDArray[np.float64], names: list[str]) -> NDArray[Any]:
    """`values` with each missing or infinite cell holding the last good one, or else `centre`."""
    gaps = np.flatnonzero(~np.isfinite(values).all(axis=0))
    if not gaps.size:
        return values
    values, counts = values.astype(np.float64), []
    for channel in gaps:
        column = np.r_[centre[channel], values[:, channel]]
        good = np.isfinite(column)
        values[:, channel] = column[np.maximum.accumulate(np.arange(len(column)) * good)][1:]
        counts.append(f"{names[channel]!r} ({np.sum(~good)} of {len(values)})")
    shown = ", ".join(counts[:8]) + (", ..." if len(counts) > 8 else "")
    warnings.warn(
        f"Missing or infinite cells were filled from earlier rows: {shown}.", stacklevel=2
    )
    return values


def centred(values: NDArray[Any], centre: NDArray[np.float64]) -> NDArray[np.float32]:
    """Subtract in float64, so that small changes of large values survive the cast."""
    return (values - centre).clip(-_LARGEST, _LARGEST).astype(np.float32)
