"""`Detector`: NumPy or pandas in, named results out."""

import dataclasses
import functools
import inspect
import numbers
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common import checkpoint, thresholds
from tsad_common.config import MethodConfig, refuse_unknown
from tsad_common.contract import FitInfo, State, require_channels, require_rows
from tsad_common.errors import InputError
from tsad_common.events import alarm_events, event_rows, find_events
from tsad_common.training import Progress
from tsad_jax import DEFAULT_METHOD, MERGE_GAP, compiled, fitting
from tsad_jax.blocks import BlockScorer, run_ids
from tsad_jax.cells import as_labels
from tsad_jax.cleaning import CleanRows
from tsad_jax.columns import as_table
from tsad_jax.findings import Findings
from tsad_jax.registry import make_config, method_module
from tsad_jax.table import Columns, Table, channel_names
from tsad_jax.tracking import Tracker

if TYPE_CHECKING:
    from tsad_jax.stream import Stream


class Detector:
    """Learns normal behaviour, then scores rows, raises alarms and names the channels to blame.

    Data is an array [T, C] or a DataFrame. A DataFrame's time, label and row-number columns are
    never channels, its channels are matched by name, and results come back on its index.

    Args:
        method: The method's name.
        preset: "default", or "paper" for the method as published.
        seed: The same seed and data give the same model.
        settings: Fields of the method's `Config` to change.
        false_alarm_rate: Set the threshold so that this share of normal rows raise an alarm.
        sigmas: Or set it this many standard deviations above the mean normal score.
        min_duration: Events of fewer rows are dropped, with their alarms.
        merge_gap: Alarms with at most this many quiet rows between them are one event.
        columns: The roles of a DataFrame's columns, where they should not be recognised.

    Attributes:
        threshold_: A row raises an alarm when its score is above this.
        channels_: The channel names, or None if the training data had none.
        columns_: The roles that the training data's columns had.
        normal_range_: Between which two values 99% of each channel lay in training, [2, C].
        config_: The settings in force, after any windows were shortened to suit the training data.
        state_: The state, for the method's own functions. They expect `data - centre_`.
        info_: The `FitInfo` of the fit; not kept by `save`.
        seconds_: Time spent compiling, fitting and scoring.
    """

    threshold_: float
    channels_: list[str] | None
    columns_: Columns
    config_: MethodConfig
    centre_: NDArray[np.float64]
    normal_range_: NDArray[np.float64]
    state_: State
    info_: FitInfo
    seconds_: compiled.Seconds

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        preset: str = "default",
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        *,
        false_alarm_rate: float | None = None,
        sigmas: float | None = None,
        min_duration: int = 1,
        merge_gap: int = MERGE_GAP,
        columns: Columns | None = None,
    ) -> None:
        self.method, self.preset, self.seed, self.settings = method, preset, seed, settings
        self.false_alarm_rate, self.sigmas = false_alarm_rate, sigmas
        self.min_duration, self.merge_gap, self.columns = min_duration, merge_gap, columns
        self._data: fitting.TrainingData | None = None
        self._train_scores: NDArray[np.float32] | None = None
        self.requested_config()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn expects."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments. Alarm rules apply at once, and the others at `fit`."""
        refuse_unknown("parameter", params, list(self.get_params()))
        type(self)(**self.get_params() | params)
        vars(self).update(params)
        return self

    def requested_config(self) -> MethodConfig:
        """The method's config, before it is suited to any data. Checks all the arguments."""
        for name, low in (("seed", 0), ("min_duration", 1), ("merge_gap", 0)):
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or not low <= int(value) < 2**32:
                raise InputError(f"{name} must be a whole number from {low} up, not {value!r}.")
        if self.false_alarm_rate is not None and self.sigmas is not None:
            raise InputError("Give either a false-alarm rate or sigmas, not both.")
        if self.false_alarm_rate is not None:
            thresholds.require_rate(self.false_alarm_rate)
        if self.sigmas is not None and not 0 <= self.sigmas < np.inf:
            raise InputError(f"sigmas must be a finite number from 0 up, not {self.sigmas}.")
        return make_config(self.method, self.preset, self.settings or {})

    def fit(
        self,
        train: Any,
        y: Any = None,
        *,
        progress: Progress | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Learn from normal rows: one series, or a list of separate runs. `y` is ignored.

        A slow fit reports its steps to `progress`. It also keeps its state in the folder
        `checkpoints`, from which the same call goes on after a stop.
        """
        data = self.training_data(train)
        config, seconds, kept = data.suit(self.requested_config()), compiled.Seconds(), None
        if checkpoints is not None and config.slow_fit:
            identity, key = data.identity(config), fitting.start_of(self.seed, config)[0]
            folder = Path(checkpoints) / f"{identity[:24]}-{self.seed}"
            kept = checkpoint.Checkpoints(folder, key, identity)
        result = fitting.fit_one(self.method, config, data, self.seed, seconds, progress, kept)
        if kept is not None:
            kept.discard()
        return self.adopt(*result, config, data, seconds)

    def training_data(self, train: Any) -> fitting.TrainingData:
        """What `fit` makes of `train`."""
        several = isinstance(train, list | tuple) and len(train) > 0
        several = several and (isinstance(train[0], Table) or np.ndim(train[0]) == 2)
        first = as_table(train[0] if several else train, self.columns)
        others = (
            [as_table(run, self.columns, first.columns) for run in train[1:]] if several else []
        )
        return fitting.TrainingData.of([first, *others])

    def adopt(
        self,
        state: State,
        info: FitInfo,
        config: MethodConfig,
        data: fitting.TrainingData,
        seconds: compiled.Seconds,
    ) -> Self:
        """Become the result of a fit that was run elsewhere, such as one of a vmapped group."""
        info.raise_if_failed()
        scores, mask = (x[: len(data.rows)] for x in (info.held_out_scores, info.held_out_mask))
        self.info_ = info._replace(held_out_scores=scores, held_out_mask=mask)
        self._take(state, config, data.centre, data.names, data.columns, seconds)
        if self.false_alarm_rate is not None:
            self.threshold_ = thresholds.rate_threshold(scores[mask], self.false_alarm_rate)
        elif self.sigmas is not None:
            self.threshold_ = thresholds.sigma_threshold(scores[mask], self.sigmas)
        self._data, self._train_scores, self.normal_range_ = data, None, data.normal_range()
        return self

    def tune_threshold(self, validation: Any, labels: Any = None, recall: float = 0.95) -> Self:
        """Move the threshold by CyFA's two-step rule, on validation data with labelled events.

        The data is cut between its earlier and its later events. `labels` may be a column of it.
        """
        table = self.table(validation)
        if labels is None and table.label is None:
            raise InputError("The validation data has no label column. Name it label.")
        marks = table.as_given(as_labels(table.label)) if labels is None else np.asarray(labels)
        if marks.shape != (len(table),) or not np.isin(marks, (0, 1)).all():
            raise InputError(f"There must be {len(table)} labels, each 0 or 1.")
        marks, scores = marks if table.order is None else marks[table.order], self.scores(table)
        events = find_events(marks)
        cut = events[len(events) // 2, 0] if len(events) else 0
        halves = (scores[:cut], marks[:cut]), (scores[cut:], marks[cut:])
        self.threshold_ = thresholds.two_step_threshold(self.threshold_, *halves, recall)
        return self

    @property
    def decision_scores_(self) -> NDArray[np.float32]:
        """The scores of the training rows in order of time. Not kept by `save`."""
        if self._data is None:
            raise AttributeError("decision_scores_ exists only after fit, and is not saved.")
        if self._train_scores is None:
            self._train_scores = self._rows("score", self._data.rows, self._data.starts)
        return self._train_scores

    @property
    def labels_(self) -> NDArray[np.int_]:
        """The alarms of the training rows. Not kept by `save`."""
        return self.alarms(self.decision_scores_).astype(int)

    def decision_function(self, data: Any, *, as_published: bool = False) -> Any:
        """One score per row, [T]; higher is more anomalous.

        Where a published method normalises over the scored series, those statistics are frozen
        from training instead, so that `threshold_` holds. `as_published` turns that off.
        """
        table = self.table(data)
        if as_published and self.config_ != self.config_.frozen():
            rows, starts = self._clean(table)
            scorer = self.scorer("score", compiled.round_up(len(rows)))
            scorer.config = self.config_.split_traced()[0]
            ids = run_ids(starts, 0, len(rows))
            return _like(data, table, scorer.whole(rows[:], ids), "score")
        return _like(data, table, self.scores(table), "score")

    def predict(self, data: Any) -> Any:
        """1 for each row that raises an alarm and 0 for the others, [T]."""
        table = self.table(data)
        return _like(data, table, self.alarms(self.scores(table)).astype(int), "alarm")

    def fit_predict(self, data: Any, y: Any = None) -> Any:
        """`fit`, then `predict` the same rows."""
        return self.fit(data).predict(data)

    def explain(self, data: Any) -> Any:
        """The evidence against each channel at each row, [T, C], in the order of training."""
        table = self.table(data)
        return _like(data, table, self._rows("explain", *self._clean(table)), self.names)

    def detect(self, data: Any) -> pd.DataFrame:
        """One row per event.

        `start`, `end` (the last row in alarm) and `peak` are the data's times or index values.
        `severity` is the peak score divided by the threshold. `channels` lists up to five, most
        to blame first; channels without names are numbered from 1.
        """
        return self.examine(data).event_table()

    def examine(self, data: Any, progress: Progress | None = None) -> Findings:
        """The scores and the events together, for `tsad_jax.plots` and `tsad_jax.report`."""
        table, events = self.table(data), []
        rows, starts = self._runs(table)
        scores, explainer = np.empty(len(rows), np.float32), self.scorer("explain")
        tracker = Tracker(self.threshold_, self.min_duration, self.merge_gap)
        for at, part in self.scorer("score").between(rows, starts, 0, len(rows)):
            scores[at] = part
            explain = functools.partial(explainer.joined, rows, starts, at.start, at.stop)
            events += tracker.feed(part, table.index[at], explain)
            if progress is not None:
                progress(at.stop, len(rows))
        return Findings(self, table, scores, events + tracker.close())

    def stream(self, saved: str | os.PathLike[str] | None = None) -> "Stream":
        """A `Stream` that scores rows as they come; or the one that was `saved`."""
        from tsad_jax.stream import Stream

        self._require_fit()
        return Stream(self) if saved is None else Stream.load(self, saved)

    def deviation_matrix(self, data: Any, start: int, stop: int | None = None) -> pd.DataFrame:
        """OracleAD's mean |D - SLS| over the rows from `start` up to `stop`, or at `start` alone.

        Rows count from 0. `tsad_jax.plots.deviation_heatmap` draws the result.
        """
        table, stop = self.table(data), start + 1 if stop is None else stop
        if not self.offers("deviation_matrix"):
            raise InputError(f"The method {self.method} has no deviation matrix; oraclead has.")
        if not 0 <= start < stop <= len(table):
            raise InputError(f"Rows {start} up to {stop} are not among the {len(table)} given.")
        low = max(start - self.config_.context.before, 0)
        with warnings.catch_warnings(action="ignore"):  # of cells that scoring has reported
            rows, starts = self._clean(table.rows(low, stop))
        size = compiled.round_up(len(rows))
        padded = np.pad(rows[:], ((0, size - len(rows)), (0, 0)))
        ids = run_ids(starts, 0, size)
        function = self._module.deviation_matrix
        matrix = function(self.state_, padded, self.config_, start - low, stop - low, segments=ids)
        return pd.DataFrame(np.asarray(matrix), index=self.names, columns=self.names)

    def embed(self, data: Any) -> NDArray[np.float32]:
        """CyFA's code of the window that ends at each row, [T, D], for `plots.latent_plot`."""
        table = self.table(data)
        if self._fitted_as["method"] != "cyfa":
            raise InputError(f"The method {self.method} has no code for each row; cyfa has.")
        return table.as_given(self._rows("embed", *self._clean(table)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to the folder `path`. A failure leaves any model there as it was."""
        self._require_fit()
        metadata = self._fitted_as | {
            "config": dataclasses.asdict(self.config_),
            "channels": self.channels_,
            "columns": dataclasses.asdict(self.columns_),
            "centre": self.centre_.tolist(),
            "normal_range": self.normal_range_.tolist(),
            "threshold": float(self.threshold_),
            "min_duration": int(self.min_duration),
            "merge_gap": int(self.merge_gap),
        }
        checkpoint.save(path, self.state_, metadata)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The detector that `save` wrote."""
        state, saved = checkpoint.load_with_metadata(path)
        if "method" not in saved:
            raise InputError(f"{path} holds no Detector. For a bare state, use tsad_common.load.")
        arguments = {
            name: saved[name] for name in inspect.signature(cls).parameters if name in saved
        }
        arguments.update(settings=saved["config"], columns=None)
        detector = cls(**arguments)
        described = np.array(saved["centre"]), saved["channels"], Columns(**saved["columns"])
        detector._take(state, detector.requested_config(), *described, compiled.Seconds())
        detector.threshold_ = saved["threshold"]
        detector.normal_range_ = np.array(saved["normal_range"])
        return detector

    # The rest serves streams, reports and the command line, which work on `Table`s in time order.

    @property
    def names(self) -> list[str]:
        """The channel names, or their numbers from 1."""
        return channel_names(self.channels_, len(self.centre_))

    def offers(self, function: str) -> bool:
        """Whether the fitted method has `function`, beyond those of the contract."""
        return hasattr(self._module, function)

    def table(self, data: Any) -> Table:
        """`data` as a `Table` of the model's channels."""
        self._require_fit()
        table = as_table(data, self.columns, self.columns_)
        require_channels(table.values.shape[1], len(self.centre_))
        require_rows(len(table), self.config_.min_rows, "Scoring")
        return table

    def scores(self, table: Table) -> NDArray[np.float32]:
        """One score per row of `table`."""
        return self._rows("score", *self._runs(table))

    def alarms(self, scores: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Which `scores` are above the threshold, in an event that lasts long enough."""
        above = scores > self.threshold_
        events = alarm_events(above, self.min_duration, self.merge_gap)
        return above & event_rows(events, len(scores))

    def scorer(self, function: str, size: int | None = None) -> BlockScorer:
        """The method's `function`, for blocks of `size` rows."""
        size = size or compiled.block_rows(self.config_, len(self.centre_))
        config = self.config_.split_traced()[0].frozen()
        return BlockScorer(
            getattr(self._module, function), self.state_, config, size, self.seconds_
        )

    @property
    def max_gap(self) -> float | None:
        """A longer step in time starts a new run."""
        return (self.columns or Columns()).max_gap or self.columns_.max_gap

    @property
    def _module(self) -> Any:
        return method_module(self._fitted_as["method"])

    def _take(
        self,
        state: State,
        config: MethodConfig,
        centre: NDArray[np.float64],
        channels: list[str] | None,
        columns: Columns,
        seconds: compiled.Seconds,
    ) -> None:
        self.threshold_, self.state_ = float(state["threshold"]), jax.device_put(state)
        self.config_, self.centre_, self.channels_ = config, centre, channels
        self.columns_, self.seconds_ = columns, seconds
        # `set_params` may change these, but not the model.
        self._fitted_as: dict[str, Any] = {"method": self.method, "preset": self.preset}
        self._fitted_as["seed"] = int(self.seed)

    def _require_fit(self) -> None:
        if not hasattr(self, "state_"):
            raise InputError("The detector has no model yet. Call fit or Detector.load first.")

    def _clean(self, table: Table) -> tuple[CleanRows, NDArray[np.intp]]:
        return CleanRows(table.values, self.centre_, self.names), table.run_starts(self.max_gap)

    def _runs(self, table: Table) -> tuple[CleanRows, NDArray[np.intp]]:
        """`_clean`, refusing or reporting runs that are too short to score."""
        rows, starts = self._clean(table)
        lengths, needed = np.diff(starts, append=len(rows)), self.config_.min_rows
        require_rows(lengths.max(), needed, "Scoring" + fitting.TrainingData.gap_note(len(starts)))
        if (short := lengths < needed).any():
            warnings.warn(
                f"{lengths[short].sum()} rows, the first at {table.index[starts[short][0]]}, lie "
                f"between gaps in time in runs of under {needed} rows, too short to judge well. "
                "A larger max-gap joins them.",
                stacklevel=3,
            )
        return rows, starts

    def _rows(self, function: str, rows: Any, starts: NDArray[np.intp]) -> NDArray[np.float32]:
        return self.scorer(function).joined(rows, starts, 0, len(rows))


def _like(data: Any, table: Table, results: NDArray[Any], name: str | list[str]) -> Any:
    """Per-row `results` in the order of `data`, and on its index if it has one."""
    results = table.as_given(results)
    if not isinstance(data, pd.DataFrame | pd.Series):
        return results
    index = data.index if len(data) == len(table) else table.as_given(table.index)  # was long
    if isinstance(name, str):
        return pd.Series(results, index, name=name)
    return pd.DataFrame(results, index, name)
