"""Events that raise no alarm: channels that drift, and readings that are missing."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tsad_common.alarms.events import alarm_events
from tsad_common.alarms.filters import Flags
from tsad_common.alarms.levels import HOLD_ROWS
from tsad_common.alarms.reasons import Legend
from tsad_common.alarms.tracking import Event, Judged, Kind
from tsad_common.alarms.views import LEVEL
from tsad_common.errors import listed

MISSING_ROWS, DRIFT_ROWS = 10, 64
"""A channel must be silent, or out of its range, for this many rows to get an event."""


@dataclasses.dataclass
class Spell:
    """The rows of one `channel` from `first` up to `stop`, their times, and the last `level`."""

    channel: int
    first: int
    stop: int
    start: Any
    end: Any
    level: float


@dataclasses.dataclass
class Notices:
    """Holds the spells of silence and of drift that may still grow.

    Attributes:
        rows: How many rows it has been given.
        silent: The open spells of silence.
        drifting: Those of drift.
        last: The time of the last row; None if the next one begins another series.
    """

    rows: int = 0
    silent: list[Spell] = dataclasses.field(default_factory=list)
    drifting: list[Spell] = dataclasses.field(default_factory=list)
    last: Any = None

    def feed(self, rows: Judged, legend: Legend, adapt: bool, after_gap: bool) -> list[Event]:
        """Take the next rows, which may come `after_gap` in time; return the events now over."""
        cells, events = rows.cells, []
        if after_gap and self.last is not None:
            times, every = (self.last, rows.stamps[0], self.last), np.ones(len(legend.centre))
            reason = f"no rows between {times[0]} and {times[1]}"
            events.append(
                Event(self.rows - 1, self.rows + 1, *times, 0.0, every, "missing", reason)
            )

        def level(row: int, channel: int) -> float:
            followed = cells.views[row, LEVEL, channel] - cells.errors[row, LEVEL, channel]
            usual = float(legend.profile.views.middle[channel])
            return usual + legend.in_units(channel, LEVEL, followed)

        drifts = (np.abs(cells.drift) > 1) & adapt
        silent = self._grow(self.silent, cells.silent, rows, level, 0, MISSING_ROWS)
        drifted = self._grow(self.drifting, drifts, rows, level, HOLD_ROWS, DRIFT_ROWS)
        self.rows, self.last = self.rows + len(rows.alarms), rows.ends[len(rows.alarms) - 1]
        return events + _events(silent, drifted, legend)

    def close(self, legend: Legend) -> list[Event]:
        """End the open spells."""
        events = _events(self.silent, self.drifting, legend)
        self.silent, self.drifting, self.last = [], [], None
        return events

    def _grow(
        self,
        spells: list[Spell],
        flags: Flags,
        rows: Judged,
        level: Callable[[int, int], float],
        gap: int,
        least: int,
    ) -> list[Spell]:
        """Add `flags` [N, C] to the open `spells`; take out those that `gap` quiet rows ended."""
        latest, count = {spell.channel: spell for spell in spells}, len(flags)
        for channel in np.flatnonzero(flags.any(axis=0)).tolist() if flags.any() else ():
            runs = alarm_events(flags[:, channel], 1, gap)
            matter = (
                (np.diff(runs)[:, 0] >= least) | (runs[:, 0] <= gap) | (count - runs[:, 1] <= gap)
            )
            for a, b in runs[matter].tolist():
                spell = latest.get(channel)
                if spell is None or self.rows + a - spell.stop > gap:
                    spell = latest[channel] = Spell(
                        channel, self.rows + a, 0, rows.stamps[a], None, 0
                    )
                    spells.append(spell)
                spell.stop, spell.end = self.rows + b, rows.ends[b - 1]
                spell.level = level(b - 1, channel)
        over = [spell for spell in spells if self.rows + count - spell.stop > gap]
        spells[:] = [spell for spell in spells if self.rows + count - spell.stop <= gap]
        return over


def _events(silent: list[Spell], drifted: list[Spell], legend: Legend) -> list[Event]:
    """Channels that were silent in the same rows share one event."""

    def event(spells: list[Spell], kind: Kind, reason: str) -> Event:
        own, blame = spells[0], np.zeros(len(legend.centre))
        blame[[spell.channel for spell in spells]] = 1
        return Event(own.first, own.stop, own.start, own.end, own.end, 0.0, blame, kind, reason)

    together: dict[tuple[int, int], list[Spell]] = {}
    for spell in sorted(silent, key=lambda spell: spell.channel):
        if spell.stop - spell.first >= MISSING_ROWS:
            together.setdefault((spell.first, spell.stop), []).append(spell)
    events = []
    for (first, stop), spells in together.items():
        names = listed([legend.subjects[spell.channel] for spell in spells])
        events.append(event(spells, "missing", f"{names} gave no readings for {stop - first} rows"))
    for spell in (x for x in drifted if x.stop - x.first >= DRIFT_ROWS):
        usual = float(legend.profile.views.middle[spell.channel])
        seen, expected = (legend.reading(spell.channel, x) for x in (spell.level, usual))
        side = "up" if spell.level > usual else "down"
        way = f"{legend.subjects[spell.channel]} has drifted {side}"
        events.append(event([spell], "drift", f"{way} to {seen}, from {expected} in training"))
    return events
