"""Everything that a model found in one series: what results, reports and plots are made of."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.alarms.monitor import Moments, Monitor, in_order
from tsad_common.alarms.tracking import EVENT_COLUMNS, Event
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
        thresholds: The threshold at each row, [T].
    """

    model: FittedModel
    table: Table
    scores: NDArray[np.float32]
    events: list[Event]
    alarms: NDArray[np.bool_]
    thresholds: NDArray[np.float32]

    @classmethod
    def of(cls, model: FittedModel, table: Table, progress: Progress | None = None) -> Self:
        """Score `table` and judge it, a block at a time.

        Args:
            model: The fitted model.
            table: The series, from `model.table`.
            progress: Called with the rows done and their total.
        """
        (rows, grid), setup, events = model.runs(table), model.setup, []
        monitor, series, places = Monitor.fresh(setup), model.series(rows, grid), grid.places
        scores, thresholds = np.empty((2, len(rows)), np.float32)
        alarms, explainer = np.empty(len(rows), bool), model.scorer("explain")

        def explain(at: slice, moments: Any) -> NDArray[np.float32]:
            return model.judged("explain", rows, grid.starts, at.start, at.stop, explainer)[moments]

        for at, part in model.scorer("score").between(rows, grid.starts, 0, len(rows)):
            scores[at] = model.overrules.applied(part, rows, grid.starts, at.start)
            own, firsts, lasts = places.moments(at.start, at.stop)
            blame = functools.partial(explain, at, own)
            moments = Moments(own, table.index[firsts], table.index[lasts], blame)
            verdict, over = monitor.feed(scores[at], series, at.start, setup, moments)
            alarms[at], thresholds[at] = verdict.alarms, verdict.thresholds
            events += over
            if progress is not None:
                progress(at.stop, len(rows))
        events = in_order(events + monitor.close(setup))
        for event in events:
            event.first, event.stop = places.rows_of(event.first, event.stop)
        per_row = places.alarms(alarms, model.rules), places.on_rows(thresholds)
        return cls(model, table, places.on_rows(scores), events, *per_row)

    def event_table(self) -> pd.DataFrame:
        """One row per event, as `Detector.detect` gives them."""
        return event_table(self.events, self.model.names)

    def worst(self, count: int) -> list[int]:
        """The numbers of the `count` most severe events, the worst first."""
        return sorted(range(len(self.events)), key=lambda i: -self.events[i].severity)[:count]


def event_table(events: Iterable[Event], names: list[str]) -> pd.DataFrame:
    """One row per event: `start`, `end`, `peak`, `severity`, `channels`, `kind` and `reason`."""
    rows = [event.record(names) for event in events]
    return pd.DataFrame(rows, columns=EVENT_COLUMNS).astype({"severity": float})
