"""Everything that a model found in one series: what results, reports and plots are made of."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.alarms.tracking import EVENT_COLUMNS, Event, Tracker
from tsad_common.training import Progress
from tsad_jax.model import FittedModel
from tsad_jax.reading.table import Table


@dataclasses.dataclass(frozen=True)
class Findings:
    """The scores and events of one series, as `Detector.examine` returns them.

    Attributes:
        model: The model that found them.
        table: The series, in order of time.
        scores: One score per row of the table, [T]; NaN where a row was not judged.
        events: The events, in order of time.
        alarms: Which rows raise an alarm, [T].
    """

    model: FittedModel
    table: Table
    scores: NDArray[np.float32]
    events: list[Event]
    alarms: NDArray[np.bool_]

    @classmethod
    def of(cls, model: FittedModel, table: Table, progress: Progress | None = None) -> Self:
        """Score `table` a block at a time. Only blocks that hold an alarm are explained.

        Args:
            model: The fitted model.
            table: The series, from `model.table`.
            progress: Called with the rows done and their total.
        """
        (rows, grid), tracker, events = model.runs(table), Tracker(model.rules), []
        scores, explainer = np.empty(len(rows), np.float32), model.scorer("explain")

        def explain(at: slice, moments: Any) -> NDArray[np.float32]:
            return model.judged("explain", rows, grid.starts, at.start, at.stop, explainer)[moments]

        for at, part in model.scorer("score").between(rows, grid.starts, 0, len(rows)):
            scores[at] = model.overrules.applied(part, rows, grid.starts, at.start)
            moments, firsts, lasts = grid.places.moments(at.start, at.stop)
            blame = functools.partial(explain, at, moments)
            events += tracker.feed(
                scores[at][moments], table.index[firsts], blame, table.index[lasts]
            )
            if progress is not None:
                progress(at.stop, len(rows))
        events += tracker.close()
        for event in events:
            event.first, event.stop = grid.places.rows_of(event.first, event.stop)
        alarms = grid.places.alarms(scores, model.rules)
        return cls(model, table, grid.places.on_rows(scores), events, alarms)

    def event_table(self) -> pd.DataFrame:
        """One row per event, with its `start`, `end`, `peak`, `severity` and `channels`."""
        return event_table(self.events, self.model.names)

    def worst(self, count: int) -> list[int]:
        """The numbers of the `count` most severe events, the worst first."""
        return sorted(range(len(self.events)), key=lambda i: -self.events[i].severity)[:count]


def event_table(events: Iterable[Event], names: list[str]) -> pd.DataFrame:
    """One row per event: `start`, `end`, `peak`, `severity` and `channels`."""
    rows = [event.record(names) for event in events]
    return pd.DataFrame(rows, columns=EVENT_COLUMNS).astype({"severity": float})
