"""`Detector`: NumPy or pandas in, named results out."""

import dataclasses
import numbers
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common import checkpoint
from tsad_common.config import MethodConfig
from tsad_common.contract import FitInfo, State, require_channels, require_rows
from tsad_common.errors import InputError
from tsad_common.events import find_events
from tsad_common.training import Progress
from tsad_jax import compiled
from tsad_jax.cleaning import centre_of, centred, filled
from tsad_jax.columns import Table, as_table
from tsad_jax.registry import make_config, method_module

_CHANNELS_BLAMED = 5


class Detector:
    """Learns normal behaviour, then scores rows, raises alarms and names the channels to blame.

    Data is an array [T, C] or a DataFrame, oldest row first. A DataFrame's time, label and
    row-number columns are never channels, and its channels are matched by name.

    Args:
        method: The method's name.
        preset: "default", or "paper" for the method as published.
        seed: The same seed and data give the same model.
        settings: Fields of the method's `Config` to change.

    Attributes:
        threshold_: A row raises an alarm when its score is above this.
        channels_: The channel names, or None if the training data had none.
        config_: The settings in force, after any windows were shortened to suit the training data.
        state_: The state, for the method's own functions. They expect `data - centre_`.
        info_: The `FitInfo` of the fit; not kept by `save`.
        seconds_: Time spent compiling, fitting and scoring.
    """

    method: str
    preset: str
    seed: int
    settings: Mapping[str, Any] | None
    seconds_: compiled.Seconds
    threshold_: float
    channels_: list[str] | None
    config_: MethodConfig
    centre_: NDArray[np.float64]
    state_: State
    info_: FitInfo

    def __init__(
        self,
        method: str = "vace",
        preset: str = "default",
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        make_config(method, preset, settings or {})
        if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**32:
            raise InputError(f"The seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
        self.method, self.preset, self.seed, self.settings = method, preset, seed, settings
        self.seconds_ = compiled.Seconds()
        self._train: list[NDArray[np.float32]] = []
        self._train_scores: NDArray[np.float32] | None = None

    def fit(self, train: Any, y: Any = None, *, progress: Progress | None = None) -> Self:
        """Learn from normal rows: one series, or a list of separate runs. `y` is ignored."""
        several = isinstance(train, list | tuple) and len(train) > 0 and np.ndim(train[0]) == 2
        first = as_table(train[0] if several else train)
        tables = [first, *(as_table(run, first.names) for run in (train[1:] if several else []))]
        for table in tables:
            require_channels(table.values.shape[1], first.values.shape[1])
        lengths = [len(table) for table in tables]
        config = make_config(self.method, self.preset, self.settings or {}).suited_to(lengths)
        require_rows(max(lengths), config.min_train_rows, "Training")
        if short := [rows for rows in lengths if rows < config.min_rows]:
            warnings.warn(
                f"Training runs of {short} rows are too short to use: the window needs "
                f"{config.min_rows}.",
                stacklevel=2,
            )

        centre = centre_of([table.values for table in tables])
        names = channel_names(first.names, len(centre))
        runs = [centred(filled(table.values, centre, names), centre) for table in tables]
        ids = [i if rows >= config.min_rows else -1 for i, rows in enumerate(lengths)]
        segments = np.repeat(np.array(ids, np.int32), lengths)
        key = np.array([0, self.seed], np.uint32)  # jax.random.key(seed), without compiling
        method, seconds = method_module(self.method), compiled.Seconds()
        with seconds.spent("compiling"):
            shape = compiled.round_up(len(segments)), len(centre)
            fit = compiled.program(method.fit, key, shape, config=config, progress=progress)
            shape = compiled.block_rows(config.context, len(centre)), len(centre)
            later = [
                compiled.program(function, fit.result_shapes[0], shape, config=config.frozen())
                for function in (method.score, method.explain)
            ]
            for program in (fit, *later):
                program.ready()
        with seconds.spent("fitting"):
            state, info = fit(key, np.concatenate(runs), segments)
        info.raise_if_failed()
        self.seconds_ = seconds
        self.info_ = info._replace(
            held_out_scores=info.held_out_scores[: len(segments)],
            held_out_mask=info.held_out_mask[: len(segments)],
        )
        self._adopt(state, config, centre, first.names)
        self._train, self._train_scores = runs, None
        return self

    @property
    def decision_scores_(self) -> NDArray[np.float32]:
        """The scores of the training rows, computed on first use. Not kept by `save`."""
        if not self._train:
            raise AttributeError("decision_scores_ exists only after fit, and is not saved.")
        if self._train_scores is None:
            score, zero = method_module(self.method).score, np.zeros_like(self.centre_)
            self._train_scores = np.concatenate([self._rows(score, x, zero) for x in self._train])
        return self._train_scores

    def decision_function(
        self, data: Any, *, as_published: bool = False, progress: Progress | None = None
    ) -> NDArray[np.float32]:
        """One score per row, [T]; higher is more anomalous.

        Where a published method normalises over the scored series, those statistics are frozen
        from training instead, so that `threshold_` holds. `as_published` turns that off.
        """
        values, score = self._table(data).values, method_module(self.method).score
        if as_published and self.config_ != self.config_.frozen():
            whole = centred(values, self.centre_)
            return self._run(score, whole, compiled.round_up(len(whole)), self.config_)
        return self._rows(score, values, self.centre_, progress)

    def predict(self, data: Any) -> NDArray[np.int_]:
        """1 for each row that raises an alarm and 0 for the others, [T]."""
        return (self.decision_function(data) > self.threshold_).astype(int)

    def explain(self, data: Any) -> NDArray[np.float32]:
        """The evidence against each channel at each row, [T, C], in the order of training."""
        return self._rows(
            method_module(self.method).explain, self._table(data).values, self.centre_
        )

    def detect(self, data: Any, *, scores: NDArray[np.float32] | None = None) -> pd.DataFrame:
        """One row per run of alarms. Pass the data's `scores` if you have them, to save time.

        `start`, `end` (the last row in alarm) and `peak` are the data's times or index values.
        `severity` is the peak score divided by the threshold. `channels` lists up to five, most
        to blame first; channels without names are numbered from 1.
        """
        table = self._table(data)
        scores = self.decision_function(table) if scores is None else scores
        if len(scores) != len(table):
            raise InputError(f"There are {len(scores)} scores for {len(table)} rows.")
        alarms = scores > self.threshold_
        events = find_events(alarms)
        peaks = np.array([start + scores[start:stop].argmax() for start, stop in events], int)

        blame = np.zeros((len(events), len(self.centre_)))
        explain = method_module(self.method).explain
        for rows, evidence in self._blocks(explain, table.values, self.centre_, wanted=alarms):
            inside = np.flatnonzero(alarms[rows])
            event = np.searchsorted(events[:, 1], rows.start + inside, side="right")
            # Rows near the peak say more about the cause than the event's long flanks do.
            np.add.at(blame, event, evidence[inside] * scores[rows][inside, None])
        names = channel_names(self.channels_, len(self.centre_))
        return pd.DataFrame(
            {
                "start": table.index[events[:, 0]],
                "end": table.index[events[:, 1] - 1],
                "peak": table.index[peaks],
                "severity": scores[peaks] / max(self.threshold_, float(np.finfo(np.float32).eps)),
                "channels": pd.Series([_suspects(row, names) for row in blame], dtype=object),
            }
        )

    def deviation_matrix(self, data: Any, start: int, stop: int | None = None) -> pd.DataFrame:
        """OracleAD's mean |D - SLS| over the rows from `start` up to `stop`, or at `start` alone.

        Rows count from 0. `tsad_jax.plots.deviation_heatmap` draws the result.
        """
        function = getattr(method_module(self.method), "deviation_matrix", None)
        if function is None:
            raise InputError(f"The method {self.method} has no deviation matrix; oraclead has.")
        values, stop = self._table(data).values, start + 1 if stop is None else stop
        if not 0 <= start < stop <= len(values):
            raise InputError(f"Rows {start} up to {stop} are not among the {len(values)} given.")
        low = max(start - self.config_.context.before, 0)
        rows = centred(values[low:stop], self.centre_)
        rows = np.pad(rows, ((0, compiled.round_up(len(rows)) - len(rows)), (0, 0)))
        matrix = function(self.state_, rows, self.config_, start - low, stop - low)
        names = channel_names(self.channels_, len(self.centre_))
        return pd.DataFrame(np.asarray(matrix), index=names, columns=names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to the folder `path`. A failure leaves any model there as it was."""
        self._require_fit()
        metadata = {
            "method": self.method,
            "preset": self.preset,
            "seed": int(self.seed),
            "config": dataclasses.asdict(self.config_),
            "channels": self.channels_,
            "centre": self.centre_.tolist(),
            "threshold": float(self.threshold_),
        }
        checkpoint.save(path, self.state_, metadata)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The detector that `save` wrote."""
        state, saved = checkpoint.load_with_metadata(path)
        if "method" not in saved:
            raise InputError(f"{path} holds a bare state, not a Detector. Use tsad_common.load.")
        detector = cls(saved["method"], saved["preset"], saved["seed"], saved["config"])
        config = make_config(saved["method"], saved["preset"], saved["config"])
        detector._adopt(state, config, np.array(saved["centre"]), saved["channels"])
        detector.threshold_ = saved["threshold"]
        return detector

    def _adopt(
        self,
        state: State,
        config: MethodConfig,
        centre: NDArray[np.float64],
        channels: list[str] | None,
    ) -> None:
        self.threshold_ = float(state["threshold"])
        self.state_ = jax.device_put(state)
        self.config_, self.centre_, self.channels_ = config, centre, channels

    def _require_fit(self) -> None:
        if not hasattr(self, "state_"):
            raise InputError("The detector has no model yet. Call fit or Detector.load first.")

    def _table(self, data: Any) -> Table:
        self._require_fit()
        table = as_table(data, self.channels_)
        require_channels(table.values.shape[1], len(self.centre_))
        require_rows(len(table), self.config_.min_rows, "Scoring")
        values = filled(
            table.values, self.centre_, channel_names(self.channels_, len(self.centre_))
        )
        return dataclasses.replace(table, values=values)

    def _rows(
        self,
        function: Callable[..., Any],
        values: NDArray[Any],
        centre: NDArray[np.float64],
        progress: Progress | None = None,
    ) -> NDArray[np.float32]:
        """The method's `score` or `explain` of every row."""
        result = np.empty(0, np.float32)
        for rows, part in self._blocks(function, values, centre):
            if rows.start == 0:
                result = np.empty((len(values), *part.shape[1:]), np.float32)
            result[rows] = part
            if progress is not None:
                progress(rows.stop, len(values))
        return result

    def _blocks(
        self,
        function: Callable[..., Any],
        values: NDArray[Any],
        centre: NDArray[np.float64],
        wanted: NDArray[np.bool_] | None = None,
    ) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        """Results a block at a time, all of one shape, so that no length compiles again."""
        config = self.config_.frozen()
        before, after = config.context
        size = compiled.block_rows(config.context, len(centre))
        for start in range(0, len(values), size - before - after):
            stop = min(start + size - before - after, len(values))
            if wanted is None or wanted[start:stop].any():
                low = max(start - before, 0)
                block = centred(values[low : stop + after], centre)
                result = self._run(function, block, size, config)
                yield slice(start, stop), result[start - low : stop - low]

    def _run(
        self, function: Callable[..., Any], x: NDArray[np.float32], size: int, config: MethodConfig
    ) -> NDArray[np.float32]:
        with self.seconds_.spent("compiling"):
            program = compiled.program(function, self.state_, (size, x.shape[1]), config=config)
            program.ready()
        with self.seconds_.spent("scoring"):
            return program(self.state_, x, np.zeros(len(x), np.int32))[: len(x)]


def channel_names(channels: list[str] | None, count: int) -> list[str]:
    """The names to show: channels without names are numbered from 1."""
    return channels or [str(number) for number in range(1, count + 1)]


def _suspects(blame: NDArray[np.float64], names: list[str]) -> list[str]:
    """The channels with at least a third of the top one's blame, in order."""
    order = np.argsort(-blame, kind="stable")[:_CHANNELS_BLAMED]
    return [names[i] for i in order if blame[i] >= blame[order[0]] / 3]
