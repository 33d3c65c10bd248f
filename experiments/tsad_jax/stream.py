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

from tsad_common.alarms.tracking import Event, Tracker
from tsad_common.contract import require_channels
from tsad_common.errors import InputError
from tsad_common.files import PathLike, replacing_own
from tsad_jax.findings import event_table
from tsad_jax.model import FittedModel
from tsad_jax.outputs.single_files import require_state
from tsad_jax.reading.frames import as_table
from tsad_jax.reading.table import Table
from tsad_jax.runtime.cleaning import centred, filled, warn_of_missing

FORMAT_VERSION = 1
_EVENTS_KEPT = 1000
_FEW_CALLS = 8
_STEPS_TO_THE_LOOK_AHEAD = 16


class Stream:
    """Scores rows as they come, with the scores and events that one batch call would give.

    `Detector.stream` makes one. It holds only the rows that scores still depend on.

    Args:
        model: The fitted model, such as `Detector.model_`.

    Attributes:
        delay (int): Once the stream has had one window of rows, a row's score is returned at most
            this many rows after it; 0 for a causal method.
        scored (int): How many scores have been returned.
        stamps (list): The times, index values or row numbers of the scores that were returned last.
        ended (list[Event]): The events that the last call ended.
        notes (dict): Anything of the caller's that JSON can hold, to be saved with the stream.
        tracker (Tracker): Its `open` is the event that is still going on, or None.
    """

    def __init__(self, model: FittedModel) -> None:
        config, self._model = model.config, model
        self._before, self._after = config.context
        # A method that looks far ahead scores a few rows at a time: it adds little to the delay.
        self._step = max(self._after // _STEPS_TO_THE_LOOK_AHEAD, 1)
        self.delay, self.scored = self._after + self._step - 1, 0
        self.stamps: list[Any] = []
        self.notes: dict[str, Any] = {}
        self.ended: list[Event] = []
        self.tracker = Tracker(model.rules)
        small = max(sum(config.context) + config.phase + self._step - 1, config.min_rows)
        self._scorers = {f: (model.scorer(f, small), model.scorer(f)) for f in ("score", "explain")}
        self._kept, self._max_gap = self._before + config.phase, model.max_gap
        self._events: collections.deque[Event] = collections.deque(maxlen=_EVENTS_KEPT)
        self._rows = np.zeros((0, len(model.centre)), np.float32)
        self._waiting: list[Any] = []  # the stamps of the rows that have no score yet
        self._starts = np.zeros(1, np.intp)  # of runs, counting from the first row that is held
        self._last, self._time = model.fill, -np.inf
        self._warned = np.zeros(len(model.centre), bool)

    def update(self, rows: Any) -> NDArray[np.float32]:
        """Take the next rows, and score those whose context is now complete.

        Args:
            rows: The next rows in order of time, [N, C], or one row, [C].

        Returns:
            The scores that are now final. They follow those of the last call, and may be none.

        Raises:
            InputError: If the rows do not have the model's channels.
        """
        table, model = self._table(rows), self._model
        if len(table):
            if (whole := filled(table.values, self._last)) is not table.values:
                missing = np.sum(~np.isfinite(table.values), axis=0) * ~self._warned
                warn_of_missing(missing, len(table), model.names)
                self._warned |= missing > 0
            if table.seconds is not None and self._max_gap is not None:
                latest = np.fmax.accumulate(np.r_[self._time, table.seconds])
                gaps = np.flatnonzero(table.seconds - latest[:-1] > self._max_gap)
                self._starts = np.union1d(self._starts, len(self._rows) + gaps)
                self._time = float(latest[-1])
            seen = self.scored + len(self._waiting)
            own = isinstance(rows, pd.DataFrame | pd.Series | Table)
            self._waiting += table.index.tolist() if own else range(seen, seen + len(table))
            self._rows = np.concatenate([self._rows, centred(whole, model.centre)])
            self._last = np.array(whole[-1], np.float64)
        final = len(self._waiting) - min(self._after, len(self._rows) - int(self._starts[-1]))
        return self._score(final if final >= self._step else 0)

    def flush(self) -> NDArray[np.float32]:
        """End the series: score the rows that still wait, and end any event.

        Later rows start a new run. A stream that has not yet had one window of rows goes on waiting
        instead.

        Returns:
            The remaining scores, [N].
        """
        scores = self._score(len(self._waiting))
        if not self._waiting:
            self._starts = np.union1d(self._starts, [len(self._rows)])
            self._events += (ended := self.tracker.close())
            self.ended += ended
        return scores

    @property
    def waiting(self) -> int:
        """How many rows have no score yet."""
        return len(self._waiting)

    @property
    def events(self) -> pd.DataFrame:
        """The last 1,000 events that have ended, as `Detector.detect` gives them."""
        return event_table(self._events, self._model.names)

    def save(self, path: PathLike) -> None:
        """Write the stream's state, so that `Detector.stream(path)` can go on from here.

        Args:
            path: The file, which is replaced in one step. It does not hold the model.
        """
        events = [*self._events, *filter(None, [self.tracker.open])]
        notes = {
            "format_version": FORMAT_VERSION,
            "model": self._model.fingerprint(),
            "scored": self.scored,
            "waiting": self._waiting,
            "time": self._time,
            "notes": self.notes,
            "events": [dataclasses.asdict(event) for event in events],
            "open": self.tracker.open is not None,
        }
        arrays = {"rows": self._rows, "starts": self._starts, "last": self._last}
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
                stream._rows, stream._starts = file["rows"], file["starts"]
                stream._last = file["last"]
        except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not a stream's state, or it is damaged.") from error
        if notes["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer version. Upgrade tsad-jax.")
        if notes["model"] not in (model.fingerprint(), model.former_fingerprint):
            raise InputError(f"{path} was saved with another model. Start a new stream.")
        events = [Event(**e | {"blame": np.array(e["blame"])}) for e in notes["events"]]
        stream.tracker.open = events.pop() if notes["open"] else None
        stream.scored = stream.tracker.rows = notes["scored"]
        stream._waiting, stream._time = notes["waiting"], notes["time"]
        stream._events += events
        stream.notes = notes["notes"]
        return stream

    def _table(self, rows: Any) -> Table:
        channels = len(self._last)
        if isinstance(rows, pd.Series) and rows.index.dtype.kind not in "Mm" and channels > 1:
            rows = rows.to_frame().T.infer_objects()  # one row of a DataFrame
        elif not isinstance(rows, pd.DataFrame | pd.Series | Table) and np.ndim(rows) < 2:
            rows = np.reshape(rows, (-1, channels if channels == 1 else np.size(rows) or channels))
        table = as_table(rows, self._model.given, self._model.columns, sort=False)
        require_channels(table.values.shape[1], channels)
        return table

    def _score(self, count: int) -> NDArray[np.float32]:
        """Score the first `count` waiting rows, and drop the rows that nothing needs any more."""
        self.stamps, self.ended = [], []
        if count <= 0 or self.scored + len(self._waiting) < self._model.config.min_rows:
            return np.zeros(0, np.float32)
        first = len(self._rows) - len(self._waiting)

        def run(name: str) -> NDArray[np.float32]:
            small, large = self._scorers[name]
            scorer = small if count <= _FEW_CALLS * small.step else large
            return scorer.joined(self._rows, self._starts, first, first + count)

        scores, self.stamps = run("score"), self._waiting[:count]
        self.ended = self.tracker.feed(scores, self.stamps, lambda: run("explain"))
        self._events += self.ended
        self._waiting, self.scored = self._waiting[count:], self.scored + count
        drop = max(first + count - self._kept, 0)
        self._rows, starts = self._rows[drop:].copy(), self._starts - drop
        self._starts = starts[starts.searchsorted(0, "right") - 1 :]
        return scores


def _encoded(value: Any) -> Any:
    if isinstance(value, pd.Timestamp):
        return {"moment": value.isoformat()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _decoded(value: dict[str, Any]) -> Any:
    return pd.Timestamp(value["moment"]) if "moment" in value else value
