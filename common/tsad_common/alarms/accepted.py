"""Rows that a user has called normal, kept as the bounds of their views."""

import dataclasses
from typing import Self

import numpy as np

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
    """

    low: Rows
    high: Rows
    stuck: Flags
    score: float

    @classmethod
    def of(cls, views: Rows, stuck: Flags, scores: Rows) -> Self:
        """The bounds of rows with these `views` [N, 3, C], `stuck` cells [N, C] and `scores`."""
        low, high = views.min(axis=0), views.max(axis=0)
        margin = _MARGIN + _SHARE * np.maximum(-low, high)
        usual = (low < _NORMAL) & (high > -_NORMAL)  # then all that is normal stays so
        low = np.where(usual, np.minimum(low, -_NORMAL), low) - margin
        high = np.where(usual, np.maximum(high, _NORMAL), high) + margin
        # A channel may come to an accepted level by a jump, which no forecast foresees.
        low[FORECAST, ~usual[LEVEL]], high[FORECAST, ~usual[LEVEL]] = -1e30, 1e30
        top = float(np.nanmax(scores))
        return cls(low, high, stuck.any(axis=0), top + _SCORE_MARGIN * abs(top))

    @property
    def channels(self) -> Flags:
        """The channels in which such rows differ from normal ones, [C]."""
        return (np.maximum(-self.low, self.high) > _ODD).any(axis=0) | self.stuck

    def likeness(self, views: Rows, stuck: Flags) -> tuple[Flags, Flags]:
        """Which rows are of this kind in its own `channels`, and which in all, each [N]."""
        inside = ((views >= self.low) & (views <= self.high)).all(axis=1) & ~(stuck & ~self.stuck)
        return inside[:, self.channels].all(axis=1), inside.all(axis=1)
