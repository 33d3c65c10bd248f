"""`Detector`: NumPy or pandas in, named results out."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from msgspec import Meta
from numpy.typing import NDArray

from tsad_common.alarms.events import find_events
from tsad_common.alarms.monitor import Monitor
from tsad_common.alarms.thresholds import DEFAULT_RECALL, two_step_threshold
from tsad_common.config import MethodConfig
from tsad_common.errors import InputError, NotFittedError
from tsad_common.files import PathLike
from tsad_common.metrics import tsb_ad
from tsad_common.training.fitting import Callback
from tsad_common.training.state import Progress, Start
from tsad_common.validation import Count, CountOrZero, checked, refuse_unknown
from tsad_jax.accepting import with_accepted
from tsad_jax.defaults import DEFAULT_METHOD, MERGE_GAP
from tsad_jax.findings import Findings
from tsad_jax.history.periods import Period
from tsad_jax.history.records import left_out_table
from tsad_jax.model import FittedModel
from tsad_jax.reading.cell_values import as_labels
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.table import Table
from tsad_jax.recipe import Recipe
from tsad_jax.runtime.training_data import TrainingData
from tsad_jax.stream import Stream

_Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]


@dataclasses.dataclass(eq=False)
class Detector:
    """Learns normal behaviour, then scores rows, raises alarms and names the channels to blame.

    Data is an array [T, C] of T rows and C channels, a DataFrame, or the result of `read_table`. A
    DataFrame's time, label and row-number columns are never channels, its channels are matched by
    name, and results come back on its index.

    Args:
        method: The method's name.
        preset: "default", or "paper" for the method as published.
        seed: The same seed and data give the same model.
        settings: Fields of the method's `Config` to change, its replaceable parts included.
        false_alarm_rate: Set the threshold so that this share of normal rows raise an alarm.
        sigmas: Or set it this many standard deviations above the mean normal score.
        min_duration: Events of fewer rows are dropped, with their alarms.
        merge_gap: Alarms with at most this many quiet rows between them are one event.
        adapt: Whether alarms follow drift and get true edges. If not, a row raises one when its
            score is above `threshold_`.
        columns: The roles of a DataFrame's columns, where they should not be recognised.

    Attributes:
        channels_ (list[str] | None): The channel names, or None if the training data had none.
        columns_ (Columns): The roles that the training data's columns had.
        normal_range_ (NDArray): Between which values 99% of each channel lay in training, [2, C].
        config_ (MethodConfig): The settings in force, after any windows were shortened.
        state_ (State): The state, for the method's own functions. They expect `data - centre_`.
        centre_ (NDArray): A middle value of each channel in training, [C].
        info_ (FitInfo | None): What the fit reported; not kept by `save`.
        seconds_ (Seconds): Time spent `compiling`, `fitting` and `scoring`.

    Examples:
        >>> from tsad_jax.synthetic import demo_plant
        >>> plant = demo_plant()
        >>> detector = Detector("pca").fit(plant[:2000])
        >>> detector.channels_
        ['flow', 'pressure', 'temperature', 'current', 'vibration']
        >>> detector.detect(plant[2400:2700])["channels"][0][0]
        'flow'
    """

    method: str = DEFAULT_METHOD
    preset: str = "default"
    seed: int = 0
    settings: Mapping[str, Any] | None = None
    _: dataclasses.KW_ONLY
    false_alarm_rate: float | None = None
    sigmas: float | None = None
    min_duration: int = 1
    merge_gap: int = MERGE_GAP
    adapt: bool = True
    columns: Columns | None = None

    def __post_init__(self) -> None:
        self._model: FittedModel | None = None
        self._data: TrainingData | None = None
        self._scores: NDArray[np.float32] | None = None
        self._recipe()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if model := vars(self).get("_model"):  # alarm rules and roles apply at once, to streams too
            rules, model.given = model.rules, self.columns or Columns()
            rules.min_duration, rules.merge_gap = int(self.min_duration), int(self.merge_gap)
            rules.adapt = bool(self.adapt)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags  # only scikit-learn asks

        inputs = InputTags(allow_nan=True, one_d_array=True)
        return Tags("outlier_detector", TargetTags(required=False), input_tags=inputs)

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments by name, as scikit-learn expects. `deep` has no effect."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments, or one setting as in `settings__steps=40`.

        Alarm rules apply at once, and the others at `fit`.
        """
        nested = [name for name in params if name.startswith("settings__")]
        if settings := {name.removeprefix("settings__"): params.pop(name) for name in nested}:
            params["settings"] = {**(params.get("settings", self.settings) or {}), **settings}
        refuse_unknown("parameter", params, self.get_params())
        dataclasses.replace(self, **params)  # checks them
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def fit(
        self,
        train: Any,
        y: Any = None,
        *,
        exclude: Sequence[Period | str] = (),
        search: bool = False,
        progress: Progress | None = None,
        checkpoints: PathLike | None = None,
        start: Detector | Start = None,
        validation: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Learn what normal data looks like, and set the threshold.

        Args:
            train: Normal rows: one series [T, C], or a list of separate runs.
            y: Ignored. Rows that the data's own label column calls faults are not learnt.
            exclude: Periods not to learn, each a pair of times or row numbers, both included.
            search: Look for the faults among these rows, with up to three fits, and leave them
                out. Labels and `checkpoints` are then not used.
            progress: A slow fit calls this with the steps done and their total.
            checkpoints: A folder in which a slow fit keeps its state. After a stop, the same call
                goes on from there.
            start: What the network begins with. A fitted `Detector`, or a run, goes on training. A
                loaded one, or a state, lends its weights to a new optimiser.
            validation: Other normal rows, for the curves in `info_.validation`.
            callback: Called for each training step with its number and its terms.

        Returns:
            The detector itself.

        Raises:
            InputError: If the data cannot be used. Its subclass `FitError`, if training fails.
        """
        known = timing = counters = None
        if isinstance(start, Detector):
            earlier = start.model_
            start, known = (earlier.info and earlier.info.run) or earlier.state, earlier.columns
            timing, counters = earlier.timing, earlier.counters
        data = TrainingData(
            train, self.columns, known, None, timing, counters, exclude=exclude, labels=not search
        )
        if validation is not None:
            validation = TrainingData(
                validation, self.columns, data.columns, data.centre, data.timing, data.counters
            )
        more: dict[str, Any] = {"start": start, "validation": validation, "callback": callback}
        model = self._recipe().fit(
            data, int(self.seed), progress, checkpoints, search=search, **more
        )
        return self._take(model, data)

    @classmethod
    def from_state(
        cls, state: Any, config: MethodConfig, train: Any, *, columns: Columns | None = None
    ) -> Self:
        """Make a detector of a state that a method's own `fit` or `calibrate` gave.

        Args:
            state: The state of one fit.
            config: Its config. Of a subclass, only the method's own settings are kept.
            train: The rows that it was fitted to. A DataFrame gives the channels their names.
            columns: The roles of a DataFrame's columns, where they should not be recognised.

        Raises:
            InputError: If the state is not sound, or was fitted to other channels or units.
        """
        recipe = Recipe.of(config)
        model, data = recipe.adopted(state, train, columns)
        return cls(recipe.method, settings=recipe.settings, columns=columns)._take(model, data)

    def tune_threshold(
        self, validation: Any, labels: Any = None, recall: float = DEFAULT_RECALL
    ) -> Self:
        """Move the threshold by CyFA's two-step rule, on data with two or more labelled events.

        The data is cut between its earlier and its later events. The threshold is lowered until
        enough of the earlier ones raise an alarm, and then raised as far as the later ones allow.

        Args:
            validation: A series, [T, C].
            labels: 1 for an anomalous row and 0 for a normal one, [T]. By default, its label
                column.
            recall: The share of events that must raise an alarm.

        Returns:
            The detector itself.
        """
        table = self.model_.table(validation)
        if labels is None and table.label is None:
            raise InputError("The validation data has no label column. Name it label.")
        marks = table.as_given(as_labels(table.label)) if labels is None else np.asarray(labels)
        if marks.shape != (len(table),) or not np.isin(np.nan_to_num(marks), (0, 1)).all():
            raise InputError(f"There must be {len(table)} labels, each 0 or 1.")
        marks = marks if table.order is None else marks[table.order]
        judged = np.isfinite(scores := self.model_.scores(table)) & np.isfinite(marks)
        scores, marks = scores[judged], marks[judged]
        events = find_events(marks)
        cut = events[len(events) // 2, 0] if len(events) else 0
        halves = (scores[:cut], marks[:cut]), (scores[cut:], marks[cut:])
        self.threshold_ = two_step_threshold(self.threshold_, *halves, recall)
        return self

    def accept(self, rows: Any, during: Sequence[Period | str] = ()) -> Self:
        """Take rows that raised an alarm for normal from now on, without training again.

        Scores and `threshold_` stay as they are. Open streams follow, and `save` keeps it.

        Args:
            rows: A series, [T, C].
            during: The periods of it to accept, as for `fit`'s `exclude`; by default, all of it.

        Returns:
            The detector itself.

        Raises:
            InputError: If the rows cannot be used. The detector is then as it was.
        """
        self.model_.memory = with_accepted(self.model_, rows, during)
        return self

    @property
    def model_(self) -> FittedModel:
        """The fitted model, which streams and reports work on."""
        if self._model is None:
            raise NotFittedError("The detector has no model yet. Call fit or Detector.load first.")
        return self._model

    @property
    def interval_(self) -> float | None:
        """The time from row to row that the model works at, in seconds; None without times."""
        return self.model_.timing.interval if self.model_.timing else None

    @property
    def threshold_(self) -> float:
        """The score above which alarms begin, before any adapting. It can be set, and is saved."""
        return self.model_.rules.threshold

    @threshold_.setter
    def threshold_(self, threshold: float) -> None:
        self.model_.rules.threshold = float(threshold)

    @property
    def decision_scores_(self) -> NDArray[np.float32]:
        """The scores of the training rows in order of time, [T]. Not kept by `save`."""
        if (data := self._data) is None:
            raise AttributeError("decision_scores_ exists only after fit, and is not saved.")
        if self._scores is None:
            self._scores = self.model_.judged("score", data.given_rows, data.starts)[data.slots]
        return self._scores

    @property
    def left_out_(self) -> pd.DataFrame:
        """What training did not learn: the `start`, `end`, `channels` and `why` of each stretch."""
        return left_out_table(self.model_.left_out)

    @property
    def labels_(self) -> NDArray[np.int_]:
        """The alarms of the training rows, [T]. Not kept by `save`."""
        if (data := self._data) is None:
            raise AttributeError("labels_ exists only after fit, and is not saved.")
        model, setup = self.model_, self.model_.setup
        scores = model.judged("score", data.given_rows, data.starts)
        verdict, _ = Monitor.fresh(setup).feed(scores, model.training_series(data, False), 0, setup)
        return model.rules.kept(verdict.alarms)[data.slots].astype(int)

    def decision_function(self, data: Any, *, as_published: bool = False) -> Any:
        """Score each row; higher is more anomalous.

        Args:
            data: A series, [T, C].
            as_published: Where a published method normalises over the scored series, those
                statistics are taken from training instead, so that `threshold_` holds. This turns
                that off.

        Returns:
            The scores, [T]: an array for an array, and a Series for a DataFrame. A row that
                cannot be judged, because its run is too short, has NaN.
        """
        table = self.model_.table(data)
        return _like(data, table, self.model_.scores(table, as_published), "score")

    def predict(self, data: Any) -> Any:
        """Say which rows raise an alarm.

        Args:
            data: A series, [T, C].

        Returns:
            1 for an alarm and 0 for none, [T]: an array for an array, and a Series for a DataFrame.
        """
        table = self.model_.table(data)
        return _like(data, table, self.model_.alarms(table).astype(int), "alarm")

    def score(self, data: Any, y: Any) -> float:
        """The AUC-PR of the scores of `data` against its labels `y` [T], as scikit-learn asks."""
        scores, labels = np.asarray(self.decision_function(data)), np.asarray(y)
        if labels.shape != scores.shape:
            raise InputError(f"There must be {len(scores)} labels, each 0 or 1.")
        judged = ~np.isnan(scores)
        return tsb_ad.evaluate(scores[judged], labels[judged], 0)["AUC-PR"]

    def fit_predict(self, data: Any, y: Any = None) -> Any:
        """Search `data` [T, C] for its own faults, and give its alarms, [T]. `y` is ignored."""
        return self.fit(data, search=True).predict(data)

    def explain(self, data: Any) -> Any:
        """Give the evidence against each channel at each row. It ranks them, and is not negative.

        Args:
            data: A series, [T, C].

        Returns:
            An array or a DataFrame, [T, C], with the channels in the order of training.
        """
        table = self.model_.table(data)
        return _like(data, table, self.model_.per_row("explain", table), self.model_.names)

    def detect(self, data: Any) -> pd.DataFrame:
        """Find the events: stretches of alarms, drifts and missing readings.

        Args:
            data: A series, [T, C].

        Returns:
            One row per event. `start`, `end` (its last row) and `peak` are the data's
                times or index values. `severity` is the peak score divided by the threshold, and
                at least 1; it is 0 for events that raise no alarm.
                `channels` lists up to five, most to blame first; unnamed ones are numbered from 1.
                `kind` is "anomaly", "shift", "drift" or "missing", and `reason` says what is wrong.
        """
        return self.examine(data).event_table()

    def examine(self, data: Any, progress: Progress | None = None) -> Findings:
        """Find the scores and the events together, for `tsad_jax.plots` and `tsad_jax.report`.

        Args:
            data: A series, [T, C].
            progress: Called with the rows done and their total.
        """
        return Findings.of(self.model_, self.model_.table(data), progress)

    def stream(self, saved: PathLike | None = None) -> Stream:
        """Make a `Stream`, which scores rows as they come.

        Args:
            saved: A file that `Stream.save` wrote with this model, to go on from.
        """
        return Stream(self.model_) if saved is None else Stream.load(self.model_, saved)

    def deviation_matrix(self, data: Any, start: int, stop: int | None = None) -> pd.DataFrame:
        """Show which relations between channels broke: OracleAD's mean |D - SLS| over some rows.

        Args:
            data: A series, [T, C].
            start: The first of the rows, counting from 0.
            stop: One past the last; by default, only the row `start` counts.

        Returns:
            A DataFrame [C, C], which `tsad_jax.plots.deviation_heatmap` draws.
        """
        stop = start + 1 if stop is None else stop
        return self.model_.deviation_matrix(self.model_.table(data), start, stop)

    def embed(self, data: Any) -> NDArray[np.float32]:
        """Give CyFA's code of the window that ends at each row.

        Args:
            data: A series, [T, C].

        Returns:
            The codes, [T, D], which `tsad_jax.plots.latent_plot` draws.
        """
        table = self.model_.table(data)
        return table.as_given(self.model_.per_row("embed", table))

    def save(self, path: PathLike) -> None:
        """Write the model to the folder `path`. A failure leaves any model there as it was."""
        self.model_.save(path)

    @classmethod
    def load(cls, path: PathLike, **parts: Any) -> Self:
        """Read the detector that `save` wrote. Nothing that the folder names is imported or run.

        Args:
            path: The folder.
            **parts: The `encoder`, `optimizer` and `extra_loss` of your own that it had.
        """
        model = FittedModel.load(path, parts)
        detector = cls(model.method, model.preset, model.seed, model.config.settings() | parts)
        detector.min_duration, detector.merge_gap = model.rules.min_duration, model.rules.merge_gap
        detector.adapt = model.rules.adapt
        return detector._take(model, None)

    def _recipe(self) -> Recipe:
        for name, kind in (("seed", _Seed), ("min_duration", Count), ("merge_gap", CountOrZero)):
            checked(name, getattr(self, name), kind)
        settings, rate = dict(self.settings or {}), self.false_alarm_rate
        return Recipe(self.method, self.preset, settings, rate, self.sigmas).checked()

    def _take(self, model: FittedModel, data: TrainingData | None) -> Self:
        self._model, self._data, self._scores = model, data, None
        self.channels_, self.columns_, self.config_ = model.channels, model.columns, model.config
        self.state_, self.centre_, self.info_ = model.state, model.centre, model.info
        self.normal_range_, self.seconds_ = model.normal_range, model.seconds
        return self


def _like(data: Any, table: Table, results: NDArray[Any], name: str | list[str]) -> Any:
    """Per-row `results` in the order of `data`, and on its index if it has one."""
    results = table.as_given(results)
    if not isinstance(data, pd.DataFrame | pd.Series):
        return results
    index = data.index if len(data) == len(table) else table.as_given(table.index)  # was long
    if isinstance(name, str):
        return pd.Series(results, index, name=name)
    return pd.DataFrame(results, index, name)
