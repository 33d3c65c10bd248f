"""Rows that a user has called normal, kept as the bounds of their views."""

import dataclasses
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.filters import Flags
from tsad_common.alarms.views import FORECAST, LEVEL, Rows

_NORMAL, _ODD, _MARGIN, _SHARE, _SCORE_MARGIN = 1.3, 2.0, 0.4, 0.1, 0.5


@dataclasses.dataclass(frozen=True)
class Accepted:
    """One kind of row that raises no alarm.

    Attributes:
        low: The least value of each view, in units of its reach, [3, C].
        high: The largest.
        stuck: Which channels may stand still, [C].
        score: The highest score that such rows may have.
        drift: Whether only their drift was accepted. A jump to such a level is still a fault.
    """

    low: Rows
    high: Rows
    stuck: Flags
    score: float
    drift: bool

    @classmethod
    def of(cls, views: Rows, stuck: Flags, scores: Rows, drift: bool) -> Self:
        """The bounds of rows with these `views` [N, 3, C], `stuck` cells [N, C] and `scores`."""
        low, high = views.min(axis=0), views.max(axis=0)
        usual = (low < _NORMAL) & (high > -_NORMAL)  # then all that is normal stays so
        low = np.where(usual, np.minimum(low, -_NORMAL), low) - _MARGIN - _SHARE * np.abs(low)
        high = np.where(usual, np.maximum(high, _NORMAL), high) + _MARGIN + _SHARE * np.abs(high)
        # A channel may come to an accepted level by a jump, which no forecast foresees.
        low[FORECAST, ~usual[LEVEL]], high[FORECAST, ~usual[LEVEL]] = -1e30, 1e30
        top = float(np.nanmax(scores))
        return cls(low, high, stuck.any(axis=0), top + _SCORE_MARGIN * abs(top), drift)

    @property
    def channels(self) -> Flags:
        """The channels in which such rows differ from normal ones, [C]."""
        return (np.maximum(-self.low, self.high) > _ODD).any(axis=0) | self.stuck

    def likeness(self, views: Rows, stuck: Flags) -> tuple[Flags, Flags]:
        """Which rows are of this kind in its own `channels`, and which in all, each [N]."""
        inside = ((views >= self.low) & (views <= self.high)).all(axis=1) & ~(stuck & ~self.stuck)
        return inside[:, self.channels].all(axis=1), inside.all(axis=1)


def kinds_of(views: Rows) -> NDArray[np.int_]:
    """A number for each row [N], by the place, side and size of its largest level or relation.

    It is 0 where none stands out. One set of bounds around rows of several kinds would take in
    everything between them.
    """
    each = views[:, :FORECAST].reshape(len(views), -1)
    place = np.abs(each).argmax(axis=1)
    largest = each[np.arange(len(each)), place]
    size = np.log2(np.abs(largest).clip(_NORMAL) / _NORMAL).astype(int)
    return (np.abs(largest) > _NORMAL) * (1 + (2 * size + (largest > 0)) * each.shape[1] + place)
