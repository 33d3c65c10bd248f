"""Three linear views of each cell. They need no window, so they show a fault row by row."""

import dataclasses
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Rows = NDArray[np.float32]

LEVEL, RELATION, FORECAST = range(3)
LAGS = 32
"""The most rows that a forecast looks back."""

_ROWS_TO_A_LAG, _FOLDS = 16, 4
_ROWS_SAMPLED = 4096
# In squared standard deviations: nothing is trusted to be predicted more closely than this.
_RIDGE = 0.003
_FARTHEST = 1e6  # keeps sums finite in float32


@dataclasses.dataclass(frozen=True)
class Views:
    """What is left of a cell given its usual level, the other channels, or its own past.

    Attributes:
        middle: Each channel's median in training, [C].
        spread: Its standard deviation, or 0 if it was constant, [C].
        relation: Maps a standardised row to each channel less what the others predict, [C, C].
        forecast: Maps a channel's latest rows, oldest first, to the last less its forecast,
            [LAGS + 1, C].
    """

    middle: Rows
    spread: Rows
    relation: Rows
    forecast: Rows

    @classmethod
    def learnt(cls, rows: Rows, ages: NDArray[np.intp]) -> tuple[Self, Rows]:
        """Fit ridge regressions to normal `rows` [T, C].

        Args:
            rows: Finite, centred rows.
            ages: How many rows of its run come before each row, [T].

        Returns:
            The views, and the residuals [T, 3, C] of the rows. Those of the relation come from
                fits that had not seen them. Those of the forecast hold where `ages >= LAGS`.
        """
        middle, channels = np.median(rows, axis=0), rows.shape[1]
        spread = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0, dtype=float), 0)
        plain = cls(middle, spread.astype("f4"), *unrelated(channels))
        z = plain.standardised(rows)
        parts = np.array_split(z, _FOLDS)
        grams = [(x.T @ x).astype(float) for x in parts]
        total = np.sum(grams, axis=0)
        relation = _given_others(total / len(z))
        views = dataclasses.replace(plain, relation=relation, forecast=_forecast(z, ages))
        residuals = views.residuals(np.pad(z, ((LAGS, 0), (0, 0)), "edge"))
        residuals[:, RELATION] = np.concatenate(
            [x @ _given_others((total - g) / len(z)) for x, g in zip(parts, grams, strict=True)]
        )
        return views, residuals

    def standardised(self, rows: Rows) -> Rows:
        """`rows` [N, C] in standard deviations. A constant channel that moves counts as 1."""
        moved = rows - self.middle
        if not (varies := self.spread > 0).all():
            moved[:, ~varies] = np.sign(moved[:, ~varies])
        reach = np.where(varies, self.spread, 1)
        with np.errstate(over="ignore"):
            moved /= reach
        return moved.clip(-_FARTHEST, _FARTHEST, out=moved)

    def residuals(self, z: Rows) -> Rows:
        """The views [N, 3, C] of `standardised` rows [LAGS + N, C], after the first `LAGS`."""
        found = np.empty((len(z) - LAGS, 3, z.shape[1]), np.float32)
        found[:, LEVEL] = z[LAGS:]
        found[:, RELATION] = z[LAGS:] @ self.relation
        windows = sliding_window_view(z, LAGS + 1, axis=0)
        found[:, FORECAST] = np.einsum("ncw,wc->nc", windows, self.forecast)
        return found


def unrelated(channels: int) -> tuple[Rows, Rows]:
    """The `relation` and the `forecast` of channels of which nothing more is known."""
    forecast = np.zeros((LAGS + 1, channels), np.float32)
    forecast[-1] = 1
    return np.eye(channels, dtype=np.float32), forecast


def _given_others(moments: NDArray[np.float64]) -> Rows:
    precision = np.linalg.inv(moments + _RIDGE * np.eye(len(moments)))
    return (precision / precision.diagonal()).astype(np.float32)


def _forecast(z: Rows, ages: NDArray[np.intp]) -> Rows:
    weights, ends = unrelated(z.shape[1])[1], np.flatnonzero(ages >= LAGS)
    if not (lags := min(len(ends) // _ROWS_TO_A_LAG, LAGS)):
        return weights
    places = ends[:: -(-len(ends) // _ROWS_SAMPLED), None] + np.arange(-lags, 1)
    for channel, column in enumerate(z.T):
        windows = column[places].astype(float)
        weights[-lags - 1 :, channel] = _given_others(windows.T @ windows / len(places))[:, -1]
    return weights
