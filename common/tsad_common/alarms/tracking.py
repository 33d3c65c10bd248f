"""Turning scores into events as they come, so that batches and streams give the same ones."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.events import alarm_events, event_rows

EVENT_COLUMNS = ["start", "end", "peak", "severity", "channels"]
_CHANNELS_BLAMED, _LEAST_BLAME = 5, 1 / 3


@dataclasses.dataclass
class AlarmRules:
    """How scores become alarms and events.

    Attributes:
        threshold: A row raises an alarm when its score is above this.
        min_duration: Events of fewer rows are dropped, with their alarms.
        merge_gap: Alarms with at most this many quiet rows between them are one event.
        adapt: Whether alarms follow slow change. If not, the threshold is held still.
    """

    threshold: float
    min_duration: int
    merge_gap: int
    adapt: bool = True

    @property
    def unit(self) -> float:
        """The score that has a severity of 1: the threshold, kept above zero."""
        return max(self.threshold, float(np.finfo(np.float32).eps))

    def alarms(self, scores: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Which `scores` [T] are above the threshold, in an event that lasts long enough."""
        above = scores > self.threshold
        events = alarm_events(above, self.min_duration, self.merge_gap)
        return above & event_rows(events, len(scores))


@dataclasses.dataclass
class Event:
    """Alarms that lie close together.

    Attributes:
        first: The first row in alarm, counting from 0 in order of time.
        stop: One past the last.
        start: The first row's own time, or its index value.
        end: That of the last row in alarm.
        peak: That of the row with the highest score.
        severity: The highest score divided by the threshold.
        blame: Each channel's evidence, summed over the alarms with their scores as weights, [C].
    """

    first: int
    stop: int
    start: Any
    end: Any
    peak: Any
    severity: float
    blame: NDArray[np.float64]

    def suspects(self) -> list[int]:
        """Up to five channels with at least a third of the top one's blame, most blamed first."""
        order = np.argsort(-self.blame, kind="stable")[:_CHANNELS_BLAMED]
        return [int(i) for i in order if self.blame[i] >= _LEAST_BLAME * self.blame[order[0]]]

    def record(self, names: list[str]) -> dict[str, Any]:
        """The event's row of the table that users see, given the `names` of the channels."""
        values = self.start, self.end, self.peak, self.severity, [names[i] for i in self.suspects()]
        return dict(zip(EVENT_COLUMNS, values, strict=True))


@dataclasses.dataclass
class Tracker:
    """Holds the one event that may still grow."""

    rules: AlarmRules
    rows: int = 0
    open: Event | None = None

    def feed(
        self,
        scores: NDArray[np.float32],
        stamps: Any,
        explain: Callable[[], NDArray[np.float32]],
        ends: Any,
    ) -> list[Event]:
        """Take the next rows and return the events now over. `explain` is called only on alarm.

        A row that stands for a stretch of time begins at one of `stamps`, and has one of `ends`.
        """
        over, alarms = [], scores > self.rules.threshold
        if alarms.any():
            # Rows near the peak say more about the cause than the event's long flanks do.
            evidence = explain() * np.where(alarms, scores, 0).astype(np.float64)[:, None]
            for a, b in alarm_events(alarms, 1, self.rules.merge_gap).tolist():
                over += self._close_before(self.rows + a)
                top = a + int(np.nanargmax(scores[a:b]))
                times = stamps[a], ends[b - 1], stamps[top]
                severity, blame = float(scores[top]) / self.rules.unit, evidence[a:b].sum(axis=0)
                self._join(Event(self.rows + a, self.rows + b, *times, severity, blame))
        self.rows += len(scores)
        return over + self._close_before(self.rows)

    def close(self) -> list[Event]:
        """End the open event, and return it if it lasted long enough."""
        event, self.open = self.open, None
        return [event] if event and event.stop - event.first >= self.rules.min_duration else []

    def _close_before(self, row: int) -> list[Event]:
        return self.close() if self.open and row - self.open.stop > self.rules.merge_gap else []

    def _join(self, new: Event) -> None:
        if old := self.open:
            new.first, new.start, new.blame = old.first, old.start, old.blame + new.blame
            if old.severity >= new.severity:
                new.peak, new.severity = old.peak, old.severity
        self.open = new
