"""Runs that are too short for any window. Their rows are not judged, unless they are wild."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.tracking import AlarmRules

_WORST_SEVERITY = 100.0


@dataclasses.dataclass(frozen=True)
class ShortRuns:
    """Overrules a method's results in the runs that it cannot judge.

    A reading is wild if it lies further outside its channel's normal range than the channel
    ranged in all of training. Its row is in alarm. The other rows score NaN.

    Attributes:
        min_rows: The length of the shortest run that the method judges.
        normal: The normal range of each centred channel, [2, C].
        reach: Each channel's whole range in training, [C].
        rules: The alarm rules.
    """

    min_rows: int
    normal: NDArray[np.float64]
    reach: NDArray[np.float64]
    rules: AlarmRules

    def overruled(
        self, results: NDArray[np.float32], rows: Any, starts: NDArray[np.intp], first: int
    ) -> NDArray[np.float32]:
        """The scores [N] or blame [N, C] of the clean `rows` from `first` on, as they stand."""
        short = np.diff(starts, append=len(rows)) < self.min_rows
        if not short.any():
            return results
        short = short[starts.searchsorted(first + np.arange(len(results)), "right") - 1]
        if not short.any():
            return results
        values, results = rows[first : first + len(results)][short], results.copy()
        outside = np.maximum(self.normal[0] - values, values - self.normal[1]).clip(0)
        ratios = outside / np.maximum(self.reach, outside / _WORST_SEVERITY**2 + 1e-300)
        if results.ndim == 2:
            results[short] = ratios
        else:
            worst, unit = ratios.max(axis=1), max(self.rules.threshold, np.finfo(np.float32).eps)
            results[short] = np.where(worst > 1, unit * np.sqrt(worst), np.nan)
        return results
