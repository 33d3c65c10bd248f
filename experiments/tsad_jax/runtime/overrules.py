"""Where a method's results do not stand: in runs too short for it, and at states never seen."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.tracking import AlarmRules

_WORST_SEVERITY, _UNSEEN_SEVERITY = 100.0, 2.0
_ROWS_TO_A_PIECE = 4096


@dataclasses.dataclass(frozen=True)
class Overrules:
    """Corrects a method's scores and blame.

    The rows of a run that is too short score NaN, unless a reading is wild: further outside its
    channel's normal range than the channel ranged in all of training. That raises an alarm, and so
    does a state that training never saw.

    Attributes:
        min_rows: The length of the shortest run that the method judges.
        normal: The normal range of each centred channel, [2, C].
        reach: Each channel's whole range in training, [C].
        unseen: What an unseen state is in each centred channel; NaN in one of numbers, [C].
        rules: The alarm rules.
    """

    min_rows: int
    normal: NDArray[np.float64]
    reach: NDArray[np.float64]
    unseen: NDArray[np.float32]
    rules: AlarmRules

    def applied(
        self, results: NDArray[np.float32], rows: Any, starts: NDArray[np.intp], first: int
    ) -> NDArray[np.float32]:
        """The scores [N] or blame [N, C] of the clean `rows` from `first` on, as they stand."""
        short_runs = np.append(starts[1:], len(rows)) - starts < self.min_rows
        if not short_runs.any() and np.isnan(self.unseen).all():
            return results
        results = results.copy()
        for start in range(0, len(results), _ROWS_TO_A_PIECE):
            part = results[start : start + _ROWS_TO_A_PIECE]
            numbers = first + start + np.arange(len(part))
            short = short_runs[starts.searchsorted(numbers, "right") - 1]
            self._correct(part, rows[numbers[0] : numbers[-1] + 1], short)
        return results

    def _correct(
        self, results: NDArray[np.float32], values: NDArray[np.float32], short: NDArray[np.bool_]
    ) -> None:
        outside = np.maximum(self.normal[0] - values[short], values[short] - self.normal[1]).clip(0)
        ratios = outside / np.maximum(self.reach, outside / _WORST_SEVERITY**2 + 1e-300)
        unseen = values == self.unseen
        if results.ndim == 2:
            results[short] = ratios
            results += unseen * (results.sum(axis=1, keepdims=True) + 1)
            return
        worst, unit = ratios.max(axis=1), self.rules.unit
        results[short] = np.where(worst > 1, unit * np.sqrt(worst), np.nan)
        new = unseen.any(axis=1)
        results[new] = np.fmax(results[new], _UNSEEN_SEVERITY * unit)
