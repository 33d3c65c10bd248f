"""Scoring rows as they come, with the scores and events of one batch call."""

import collections
import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.alarms.cells import Piece
from tsad_common.alarms.monitor import Moments, Monitor, Series, in_order
from tsad_common.alarms.tracking import Event, Growing, Tracker
from tsad_common.errors import InputError
from tsad_common.files import PathLike, replacing_own
from tsad_common.storage.plain_data import as_plain, from_plain
from tsad_jax.findings import event_table
from tsad_jax.model import FittedModel
from tsad_jax.outputs.single_files import require_state
from tsad_jax.reading.frames import is_frame
from tsad_jax.reading.matching import coded_values
from tsad_jax.reading.table import Table
from tsad_jax.reading.times import DAY
from tsad_jax.reading.wall_clock import wall_clock
from tsad_jax.runtime.cleaning import centred, filled
from tsad_jax.runtime.counters import LiveRates
from tsad_jax.runtime.grid import Places
from tsad_jax.runtime.replays import Replays
from tsad_jax.runtime.resampling import Memory, Placed, Resampler, warn_of_conflicts
from tsad_jax.runtime.timing import ROWS_TO_SHOW_A_PACE

FORMAT_VERSION = 2
_EVENTS_KEPT = 1000
_FEW_CALLS, _FEW_TIMES = 8, 6
_STEPS_TO_THE_LOOK_AHEAD = 16


class Stream:
    """Scores rows as they come, with the scores and events that one batch call would give.

    `Detector.stream` makes one. It holds only the rows that scores still depend on.

    Args:
        model: The fitted model, such as `Detector.model_`.

    Attributes:
        delay (int): Once a run has had one window of rows, a row's score is returned at most this
            many of the model's intervals after it; 0 for a causal method.
        scored (int): How many scores have been returned.
        stamps (list): The times, index values or row numbers of the scores that were returned last.
        moments (NDArray): Where those rows lie among the rows that the `tracker` counts. Rows that
            share an interval count once, and one that was sent again has -1.
        alarms (NDArray): Which of them are in alarm, before short events are dropped.
        thresholds (NDArray): The threshold at each of them.
        ended (list[Event]): The events that the last call ended.
        notes (dict): Anything of the caller's that JSON can hold, to be saved with the stream.
    """

    def __init__(self, model: FittedModel) -> None:
        config, self._model = model.config, model
        self._before, self._after = config.context
        # A method that looks far ahead scores a few rows at a time: it adds little to the delay.
        self._step = max(self._after // _STEPS_TO_THE_LOOK_AHEAD, 1)
        self.delay, self.scored = self._after + self._step - 1, 0
        self.stamps: list[Any] = []
        self.moments = np.zeros(0, np.intp)
        self.notes: dict[str, Any] = {}
        self.ended: list[Event] = []
        self.alarms, self.thresholds = np.zeros(0, bool), np.zeros(0, np.float32)
        self._monitor = Monitor.fresh(model.setup)
        small = max(sum(config.context) + config.phase + self._step - 1, config.min_rows)
        self._scorers = {f: (model.scorer(f, small), model.scorer(f)) for f in ("score", "explain")}
        self._kept = self._before + config.phase
        self._resampler = Resampler(model.grid_timing, model.max_gap)
        self._events: collections.deque[Event] = collections.deque(maxlen=_EVENTS_KEPT)
        # Rows of the grid: those that are held, and the first of each run among them.
        self._rows = np.zeros((0, len(model.centre)), np.float32)
        self._starts, self._silent = np.zeros(1, np.intp), np.zeros(self._rows.shape, bool)
        # The score, the alarm and the threshold of the last row of the grid that has them
        self._done, self._last, self._last_results = 0, model.fill, [np.nan, 0.0, np.nan]
        # Rows of the data that have no score yet: their stamps and, once known, their places.
        self._waiting: list[Any] = []
        self._slots, self._own = np.zeros(0, np.intp), np.zeros(0, bool)
        self._first_times, self._replays = np.zeros(0), Replays()
        self._silences, self._told = model.silences(), set[tuple[str, str]]()
        self._rates = LiveRates(model.counters, len(model.centre))
        # If the model needs them, the local times of `_rows`, and of data that has no place yet.
        self._clock, self._unplaced = np.zeros(0), np.zeros(0)

    def update(self, rows: Any) -> NDArray[np.float32]:
        """Take the next rows, and score those whose context is now complete.

        Args:
            rows: The next rows in order of time, [N, C], or one row, [C].

        Returns:
            The scores that are now final. They follow those of the last call, and may be none.

        Raises:
            InputError: If the rows do not have the model's channels, or the first of them come
                less often than its training rows did.
        """
        if len(table := self._table(rows)):
            self._check_times(table)
            values = coded_values(table, self._model.columns, self._told)[:]
            seen = self.scored + len(self._waiting)
            timed = table.seconds is not None or isinstance(rows, pd.DataFrame | pd.Series | Table)
            self._waiting += table.index.tolist() if timed else range(seen, seen + len(table))
            seconds = self._past_midnights(table)
            new = ~self._replays.among(values, seconds, seen)
            if self._model.needs_clock:
                times = np.full(len(table), np.nan) if (x := wall_clock(table)) is None else x
                self._unplaced = np.append(self._unplaced, times[new])
            self._take(self._resampler.feed(values[new], None if seconds is None else seconds[new]))
        run = len(self._rows) - int(self._starts[-1])
        # A counter's first rate in a run is known only with the second row.
        least = max(self._model.config.min_rows, 2 * bool(self._model.counters))
        unsure = min(self._after, run) if run >= least else run
        final = self._resampler.memory.rows - self._done - unsure
        return self._score(final if final >= self._step else 0)

    def flush(self) -> NDArray[np.float32]:
        """End the series: score the rows that still wait, and end any event.

        Later rows start a new run. A stream that has not yet had one window of rows goes on waiting
        instead.

        Returns:
            The remaining scores, [N].
        """
        if self._has_a_window:
            self._take(self._resampler.close(len(self._last)))
        scores = self._score(self._resampler.memory.rows - self._done)
        if not self._waiting:
            self._starts = np.union1d(self._starts, [len(self._rows)])
            self._events += (ended := self._monitor.close(self._model.setup))
            self.ended += ended
        return scores

    @property
    def tracker(self) -> Tracker:
        """Its `open` is the newest event in alarm that is still going on, or None."""
        return self._monitor.tracker

    @property
    def waiting(self) -> int:
        """How many rows have no score yet."""
        return len(self._waiting)

    @property
    def events(self) -> pd.DataFrame:
        """The last 1,000 events that have ended, as `Detector.detect` gives them."""
        return event_table(in_order([*self._events]), self._model.names)

    def save(self, path: PathLike) -> None:
        """Write the stream's state, so that `Detector.stream(path)` can go on from here.

        Args:
            path: The file, which is replaced in one step. It does not hold the model.
        """
        notes = {
            "format_version": FORMAT_VERSION,
            "model": self._model.fingerprint(),
            "scored": self.scored,
            "waiting": self._waiting,
            "done": self._done,
            "last_results": self._last_results,
            "resampler": vars(self._resampler.memory),
            "notes": self.notes,
            "events": [dataclasses.asdict(event) for event in self._events],
        }
        arrays = {"rows": self._rows, "starts": self._starts, "last": self._last}
        arrays |= {"silent": self._silent, "ages": self._silences.ages}
        # As bytes, since NumPy's text takes four for each character
        arrays["monitor"] = np.array(json.dumps(as_plain(self._monitor), default=_encoded).encode())
        arrays |= {"slots": self._slots, "own": self._own, "first_times": self._first_times}
        arrays |= vars(self._replays) | {"clock": self._clock, "unplaced": self._unplaced}
        arrays |= {"counter_carry": self._rates.carry, "counter_row": self._rates.row}
        with replacing_own(Path(path), require_state) as scratch, scratch.open("wb") as file:
            np.savez(file, notes=json.dumps(notes, default=_encoded), **arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, model: FittedModel, path: PathLike) -> Self:
        """Go on with the stream that `save` wrote.

        Args:
            model: The model that the stream had.
            path: The file.

        Raises:
            InputError: If the file is damaged, in a newer format, or was saved with another model.
        """
        stream = cls(model)
        try:
            with np.load(path) as file:
                notes = json.loads(str(file["notes"]), object_hook=_decoded)
                saved = {name: file[name] for name in file if name != "notes"}
            if notes["format_version"] == 1:
                _from_format_1(notes, saved, stream._monitor)
            elif notes["format_version"] == FORMAT_VERSION:
                monitor = json.loads(saved["monitor"].item(), object_hook=_decoded)
                stream._monitor = from_plain(monitor, Monitor)
        except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not a stream's state, or it is damaged.") from error
        if notes["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer version. Upgrade tsad-jax.")
        if notes["model"] not in (model.fingerprint(), model.former_fingerprint):
            raise InputError(f"{path} was saved with another model. Start a new stream.")
        stream.scored, stream._silences.ages = notes["scored"], saved["ages"]
        stream._waiting, stream._done = notes["waiting"], notes["done"]
        stream._last_results = notes["last_results"]
        for name in ("rows", "silent", "starts", "last", "slots", "own", "first_times"):
            setattr(stream, f"_{name}", saved[name])
        stream._clock = saved.get("clock", np.full(len(stream._rows) * model.needs_clock, np.nan))
        stream._unplaced = saved.get("unplaced", stream._unplaced)
        if model.counters:
            stream._rates.carry, stream._rates.row = saved["counter_carry"], saved["counter_row"]
        stream._replays = Replays(saved["seen"], saved["results"], saved["originals"])
        stream._resampler.memory = Memory.of(notes["resampler"])
        stream._events += map(_event, notes["events"])
        stream.notes = notes["notes"]
        return stream

    def _table(self, rows: Any) -> Table:
        channels = len(self._last)
        if isinstance(rows, pd.Series) and rows.index.dtype.kind not in "Mm" and channels > 1:
            rows = rows.to_frame().T.infer_objects()  # one row of a DataFrame
        elif not (is_frame(rows) or isinstance(rows, pd.Series | Table)) and np.ndim(rows) < 2:
            rows = np.reshape(rows, (-1, channels if channels == 1 else np.size(rows) or channels))
        return self._model.piece(rows, sort=False)

    @property
    def _has_a_window(self) -> bool:
        return self.scored + len(self._waiting) >= self._model.config.min_rows

    def _check_times(self, table: Table) -> None:
        """Check the pace once a few rows show it, and again once many do."""
        if table.seconds is None or (had := len(self._first_times)) >= ROWS_TO_SHOW_A_PACE:
            return
        times = np.r_[self._first_times, table.seconds[np.isfinite(table.seconds)]]
        if had < _FEW_TIMES <= len(times) or len(times) >= ROWS_TO_SHOW_A_PACE:
            self._model.check_times(times, table.time_kind)
        self._first_times = times[:ROWS_TO_SHOW_A_PACE]

    def _past_midnights(self, table: Table) -> NDArray[np.float64] | None:
        """The times of `table`. Times of day begin anew in each piece, so they get their day."""
        seconds, latest = table.seconds, self._resampler.memory.time
        if seconds is None or latest is None or not seconds[0] < DAY:
            return seconds
        return seconds + DAY * np.round((latest - seconds[0]) / DAY) * (
            table.time_kind == "seconds"
        )

    def _take(self, placed: Placed) -> None:
        """Hold the next rows of the grid, filled and centred."""
        first = self._resampler.memory.rows - len(placed.values) - len(self._rows)
        if len(placed.starts):
            self._starts = np.union1d(self._starts, placed.starts - first)
        self._slots = np.append(self._slots, placed.slots)
        self._own = np.append(self._own, placed.own)
        if conflicts := self._resampler.conflicts:
            fresh = np.flatnonzero(self._replays.originals < 0)
            before = self._resampler.memory.placed - len(self._slots)
            warn_of_conflicts(len(conflicts), self._waiting[fresh[conflicts[0] - before]])
            conflicts.clear()
        count, held = len(placed.values), len(self._rows)
        if self._model.needs_clock:
            places = Places(placed.slots - first - held, placed.own)
            times, self._unplaced = np.split(self._unplaced, [len(placed.slots)])
            interval = self._model.timing.interval if self._model.timing else 0.0
            self._clock = np.append(self._clock, places.clock(times, count, interval))
        if count:
            values = placed.values
            if self._model.counters:
                values = self._rates.feed(values, placed.elapsed, self._starts - held)
            whole = filled(values, self._last)
            silent = self._silences.overdue(~np.isfinite(placed.values))
            self._silent = np.concatenate([self._silent, silent])
            self._silences.count(placed.values, complete=whole is values)
            if whole is not values:
                self._silences.warn()
            kept = self._rows[: held + count - len(values)]  # the last may have been given again
            self._rows = np.concatenate([kept, centred(whole, self._model.centre)])
            self._last = np.array(whole[-1], np.float64)

    def _score(self, count: int) -> NDArray[np.float32]:
        """Score the next `count` rows of the grid, and drop those that nothing needs any more."""
        self.stamps, self.ended, self.moments = [], [], self.moments[:0]
        self.alarms, self.thresholds = self.alarms[:0], self.thresholds[:0]
        if not self._has_a_window:
            return np.zeros(0, np.float32)
        first = len(self._rows) - (self._resampler.memory.rows - self._done)
        given = int(self._slots.searchsorted(self._done + count))
        places = Places(self._slots[:given] - self._done, self._own[:given])
        moments, firsts, lasts = places.moments(0, count)

        def run(name: str) -> NDArray[np.float32]:
            small, large = self._scorers[name]
            scorer = small if count <= _FEW_CALLS * small.step else large
            return self._model.judged(name, self._rows, self._starts, first, first + count, scorer)

        fresh, tracked = np.flatnonzero(self._replays.originals < 0), self.tracker.rows
        found = np.empty((count + 1, len(self._last_results)), np.float32)
        if count:
            begins, ends = ([self._waiting[row] for row in fresh[rows]] for rows in (firsts, lasts))
            times = Moments(moments, begins, ends, lambda: run("explain")[moments])
            series, scores = Series(self._piece, self._starts, len(self._rows)), run("score")
            verdict, self.ended = self._monitor.feed(
                scores, series, first, self._model.setup, times
            )
            found[:count] = np.column_stack([scores, verdict.alarms, verdict.thresholds])
        # A row may share the results of the last one that was scored before, whose slot is -1.
        found[-1] = self._last_results
        results = self._replays.spliced(places.on_rows(found), self.scored)
        self.alarms, self.thresholds = results[:, 1] > 0, results[:, 2]
        self.stamps, self._waiting = self._waiting[: len(results)], self._waiting[len(results) :]
        self.moments = np.full(len(results), -1)
        self.moments[fresh[:given]] = tracked + places.numbers
        self._events += self.ended
        self._slots, self._own = self._slots[given:], self._own[given:]
        self.scored, self._done = self.scored + len(results), self._done + count
        self._last_results = found[count - 1].tolist()
        if drop := max(first + count - self._kept, 0):
            self._rows, starts = self._rows[drop:].copy(), self._starts - drop
            self._clock, self._silent = self._clock[drop:], self._silent[drop:].copy()
            self._starts = starts[starts.searchsorted(0, "right") - 1 :]
        return results[:, 0].copy()

    def _piece(self, first: int, stop: int) -> Piece:
        clock = self._clock[first:stop] if self._model.needs_clock else None
        return self._model.as_piece(self._rows[first:stop], self._silent[first:stop], clock)


def _event(fields: dict[str, Any]) -> Event:
    event = Event(**fields)
    event.blame = np.array(event.blame)
    return event


def _from_format_1(notes: dict[str, Any], arrays: dict[str, Any], monitor: Monitor) -> None:
    """In format 1, each row of the data was a row of the grid."""
    done, rows = notes["scored"], notes["scored"] + len(notes["waiting"])
    time = notes["time"] if np.isfinite(notes["time"]) else None
    notes |= {"done": done, "last_results": [np.nan, 0.0, np.nan]}
    monitor.tracker.rows = monitor.notices.rows = done
    monitor.tracker.growing = [Growing(_event(notes["events"].pop()))] if notes["open"] else []
    arrays |= {
        "silent": np.zeros(arrays["rows"].shape, bool),
        "ages": np.zeros(len(arrays["last"]), int),
    }
    notes["resampler"] = {"rows": rows, "placed": rows, "time": time}
    arrays |= {"slots": np.arange(done, rows), "own": np.ones(rows - done, bool)}
    arrays |= vars(Replays(originals=np.full(rows - done, -1))) | {"first_times": np.zeros(0)}


def _encoded(value: Any) -> Any:
    if isinstance(value, pd.Timestamp):
        return {"moment": value.isoformat()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _decoded(value: dict[str, Any]) -> Any:
    return pd.Timestamp(value["moment"]) if "moment" in value else value
