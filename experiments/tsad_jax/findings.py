"""Everything that a detector found in one series: what results, reports and plots are made of."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_jax.table import Table
from tsad_jax.tracking import Event, event_table

if TYPE_CHECKING:
    from tsad_jax.detector import Detector


@dataclasses.dataclass(frozen=True)
class Findings:
    """Made by `Detector.examine`. Rows are in order of time."""

    detector: "Detector"
    table: Table
    scores: NDArray[np.float32]
    events: list[Event]

    def event_table(self) -> pd.DataFrame:
        """What `Detector.detect` returns."""
        return event_table(self.events, self.detector.names)

    def worst(self, count: int) -> list[int]:
        """The numbers of the `count` most severe events, the worst first."""
        return sorted(range(len(self.events)), key=lambda i: -self.events[i].severity)[:count]
