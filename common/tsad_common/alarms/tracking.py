"""Turning alarms into events as they come, so that batches and streams give the same ones."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.cells import UNUSUAL, Cells
from tsad_common.alarms.events import alarm_events, event_rows
from tsad_common.alarms.filters import Flags, lasted
from tsad_common.alarms.levels import HOLD_ROWS
from tsad_common.alarms.reasons import Legend, Tally, reason_for
from tsad_common.alarms.views import FORECAST

Kind = Literal["anomaly", "shift", "drift", "missing"]

EVENT_COLUMNS = ["start", "end", "peak", "severity", "channels", "kind", "reason"]
_CHANNELS_BLAMED, _LEAST_BLAME = 5, 1 / 3
_SETTLED_ROWS, _STILL_ON, _ROWS_TO_OWN, _MOST_OPEN = 96, 20, 3, 4
_OPENS_BESIDE, _GOES_ON_BESIDE, _NEARLY = 2.5, 1.5, 0.96


@dataclasses.dataclass
class AlarmRules:
    """How scores become alarms and events.

    Attributes:
        threshold: The score above which a row raises an alarm, before any adapting.
        min_duration: Events of fewer rows are dropped, with their alarms.
        merge_gap: Alarms with at most this many quiet rows between them are one event.
        adapt: Whether the threshold follows the recent past, and single rows place the edges.
    """

    threshold: float
    min_duration: int
    merge_gap: int
    adapt: bool = True

    @property
    def unit(self) -> float:
        """The score that has a severity of 1: the threshold, kept above zero."""
        return max(self.threshold, float(np.finfo(np.float32).eps))

    def kept(self, alarms: Flags) -> Flags:
        """Those `alarms` [T] that lie in an event which lasts long enough."""
        events = alarm_events(alarms, self.min_duration, self.merge_gap)
        return alarms & event_rows(events, len(alarms))


@dataclasses.dataclass
class Event:
    """Alarms that lie close together, or a drift or a lack of readings, which raise none.

    Attributes:
        first: The first row, counting from 0 in order of time.
        stop: One past the last.
        start: The first row's own time, or its index value.
        end: That of the last row.
        peak: That of the row with the highest score.
        severity: The highest score divided by the threshold, and at least 1; 0 without alarms.
        blame: The evidence against each channel, [C].
        kind: "anomaly", "shift", "drift" or "missing".
        reason: What was wrong, in words. An event gets it when it ends.
    """

    first: int
    stop: int
    start: Any
    end: Any
    peak: Any
    severity: float
    blame: NDArray[np.float64]
    kind: Kind = "anomaly"
    reason: str = ""

    def suspects(self) -> list[int]:
        """Up to five channels with at least a third of the top one's blame, most blamed first."""
        order = np.argsort(-self.blame, kind="stable")
        order = order if self.kind == "missing" else order[:_CHANNELS_BLAMED]
        return [int(i) for i in order if self.blame[i] >= _LEAST_BLAME * self.blame[order[0]]]

    def record(self, names: list[str]) -> dict[str, Any]:
        """The event's row of the table that users see, given the `names` of the channels."""
        times, channels = (self.start, self.end, self.peak), [names[i] for i in self.suspects()]
        values = *times, self.severity, channels, self.kind, self.reason
        return dict(zip(EVENT_COLUMNS, values, strict=True))


class Judged(NamedTuple):
    """Successive rows with all that is known of them.

    Attributes:
        scores: Their scores, [N].
        alarms: Which of them are in alarm.
        cells: Their cells.
        stamps: The time at which each begins.
        ends: Its last time, since a row may stand for a stretch of them.
        explain: Gives the method's evidence against each channel, [N, C].
    """

    scores: NDArray[np.float32]
    alarms: Flags
    cells: Cells
    stamps: Any
    ends: Any
    explain: Callable[[], NDArray[np.float32]]


@dataclasses.dataclass
class Growing:
    """An open `event`, its `tally`, and the views [3, C] that it has `owned` since it settled."""

    event: Event
    tally: Tally | None = None
    owned: Flags | None = None


@dataclasses.dataclass
class Tracker:
    """Holds the events that may still grow.

    The oldest takes every alarm. Once it has settled into a lasting change it owns the views that
    show it, and plain evidence from any other view opens an event beside it.

    Attributes:
        rows: How many rows it has been given.
        growing: The open events, oldest first.
    """

    rows: int = 0
    growing: list[Growing] = dataclasses.field(default_factory=list)

    @property
    def open(self) -> Event | None:
        """The newest event that is still going on."""
        return self.growing[-1].event if self.growing else None

    def feed(self, rows: Judged, rules: AlarmRules, legend: Legend) -> list[Event]:
        """Take the next rows, and return the events that are now over."""
        over = []
        for at, stop in alarm_events(rows.alarms, 1, rules.merge_gap).tolist():
            while at < stop:
                over += self._close_before(self.rows + at, rules, legend)
                at = self._grow(rows, at, stop, rules)
        self.rows += len(rows.alarms)
        return over + self._close_before(self.rows, rules, legend)

    def close(self, rules: AlarmRules, legend: Legend, for_good: bool = True) -> list[Event]:
        """End the open events, `for_good` or at a gap, and return those that lasted long enough."""
        ending, self.growing = self.growing, []
        on = [for_good and self.rows - x.event.stop <= _STILL_ON for x in ending]
        return [
            e for x, own in zip(ending, on, strict=True) for e in _finished([x], rules, legend, own)
        ]

    def _close_before(self, row: int, rules: AlarmRules, legend: Legend) -> list[Event]:
        ending = [x for x in self.growing if row - x.event.stop > rules.merge_gap]
        self.growing = [x for x in self.growing if row - x.event.stop <= rules.merge_gap]
        return _finished(ending, rules, legend, cut_short=False)

    def _grow(self, rows: Judged, at: int, stop: int, rules: AlarmRules) -> int:
        """Share out the rows from `at` until an event opens, settles or ends; return that row."""
        stop = min(stop, at + HOLD_ROWS)
        alarms, evidence = rows.alarms[at:stop], rows.cells.evidence[at:stop]
        shares, opens = self._shares(alarms, evidence)
        if opens[0]:
            none = np.zeros(evidence.shape[2])
            times = rows.stamps[at], rows.ends[at], rows.stamps[at]
            self.growing.append(Growing(Event(self.rows + at, self.rows + at, *times, 0.0, none)))
            shares, opens = self._shares(alarms, evidence)
        now, count = self.rows + at, int(np.append(opens, [True]).argmax())
        for growing, share in zip(self.growing, shares, strict=True):
            quiet = lasted(~share, now - growing.event.stop) > rules.merge_gap
            count = min(count, int(np.append(quiet, [True]).argmax()) + 1)
            if rules.adapt and growing.owned is None:
                count = min(count, max(growing.event.first + _SETTLED_ROWS - now, 1))
        for growing, share in zip(self.growing, shares, strict=True):
            if len(own := at + np.flatnonzero(share[:count])):
                self._join(growing, rows, own, rules)
            settles = now + count >= growing.event.first + _SETTLED_ROWS
            if rules.adapt and growing.owned is None and settles and growing.tally:
                growing.owned = _owned(growing.tally)
        return at + count

    def _shares(self, alarms: Flags, evidence: NDArray[np.float32]) -> tuple[list[Flags], Flags]:
        """The rows of each open event, and those that would open another."""
        if not self.growing:
            return [], alarms
        shares, taken = [], np.zeros(evidence.shape[1:], bool)

        def shown(views: Flags, bar: float) -> Flags:
            return alarms & (evidence[:, views] > bar).any(axis=1)

        for growing in self.growing:
            if len(self.growing) == 1:
                shares.append(alarms)
            elif growing.owned is None or not growing.owned.any():
                shares.append(shown(~taken, _GOES_ON_BESIDE))
            else:
                shares.append(shown(growing.owned & ~taken, UNUSUAL))
            taken = taken if growing.owned is None else taken | growing.owned
        newest = self.growing[-1].owned
        room = newest is not None and newest.any() and len(self.growing) < _MOST_OPEN
        return shares, shown(~taken, _OPENS_BESIDE) if room else np.zeros_like(alarms)

    def _join(
        self, growing: Growing, rows: Judged, own: NDArray[np.intp], rules: AlarmRules
    ) -> None:
        event, cells = growing.event, rows.cells.at(own)
        others = [x.owned for x in self.growing if x is not growing and x.owned is not None]
        if others and growing is not self.growing[0]:
            mine = ~np.any(others, axis=0) if growing.owned is None else growing.owned
            cells = cells._replace(evidence=cells.evidence * mine)
        elif len(self.growing) > 1 and growing.owned is not None:
            cells = cells._replace(evidence=cells.evidence * growing.owned)
        if growing.tally is None:
            growing.tally = Tally.of(cells)
        else:
            growing.tally.add(Tally.of(cells))
        scores = rows.scores[own].astype(float)
        # Without adapting, rows near the peak say more about the cause than the long flanks do.
        event.blame = (
            growing.tally.blame() if rules.adapt else event.blame + scores @ rows.explain()[own]
        )
        event.stop, event.end = self.rows + int(own[-1]) + 1, rows.ends[own[-1]]
        if (severity := scores.max() / rules.unit) > event.severity:
            event.severity, event.peak = float(severity), rows.stamps[own[scores.argmax()]]


def _owned(tally: Tally) -> Flags:
    """The views that an event has disturbed, if a level or a relation stayed wrong; else none."""
    owned = tally.unusual >= _ROWS_TO_OWN
    owned[FORECAST] = owned.any(axis=0)
    return owned & (2 * tally.unusual[:FORECAST].max() > _SETTLED_ROWS)


def _finished(
    ending: list[Growing], rules: AlarmRules, legend: Legend, cut_short: bool
) -> list[Event]:
    """Give events their kind and their reason, and drop those that are too short."""
    events = []
    for growing in ending:
        event, rows = growing.event, growing.event.stop - growing.event.first
        event.severity = max(event.severity, 1.0)
        if growing.tally is not None:
            event.reason, blame = reason_for(growing.tally, event.blame, legend)
            event.blame = blame if rules.adapt else event.blame
        shifts = rules.adapt and not (growing.tally and growing.tally.stuck.any())
        if shifts and not cut_short and rows >= _NEARLY * HOLD_ROWS:
            event.kind, event.reason = "shift", f"{event.reason}; taken as normal from {event.end}"
        elif shifts and cut_short and rows >= _SETTLED_ROWS:
            event.kind, event.reason = "shift", f"{event.reason}; it has not gone back"
        events += [event] * (rows >= rules.min_duration)
    return events
