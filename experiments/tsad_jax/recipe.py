"""`Recipe`: the way from training data to a `FittedModel`, for `Detector` and benchmarks alike."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from tsad_common.alarms.monitor import Monitor
from tsad_common.alarms.profile import recurring
from tsad_common.alarms.thresholds import rate_threshold, require_rate, sigma_threshold
from tsad_common.alarms.tracking import AlarmRules
from tsad_common.config import MethodConfig
from tsad_common.contract import State
from tsad_common.errors import InputError, listed
from tsad_common.files import PathLike
from tsad_common.training.fitting import Callback
from tsad_common.training.state import Progress, Start
from tsad_common.validation import CountOrZero, NonNegative, Validated
from tsad_jax.alarming import AlarmMemory
from tsad_jax.defaults import DEFAULT_METHOD, MERGE_GAP
from tsad_jax.history.records import warn_of
from tsad_jax.history.search import confirmed_rows, suspect_rows
from tsad_jax.history.stretches import Mask
from tsad_jax.model import FittedModel
from tsad_jax.reading.columns import Columns
from tsad_jax.registry import make_config, method_module, method_of
from tsad_jax.runtime.counters import Counters
from tsad_jax.runtime.fitting import Fitter, Result
from tsad_jax.runtime.training_data import TrainingData, require_a_run

_ROUNDING = 1e-6  # of float32
_MARGIN, _HIGHEST_RATE = 1.25, 0.4


@dataclasses.dataclass(frozen=True)
class Recipe(Validated):
    """A method with its settings and its rule for the threshold, as `Detector` takes them."""

    method: str = DEFAULT_METHOD
    preset: str = "default"
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    false_alarm_rate: float | None = None
    sigmas: NonNegative | CountOrZero | None = None  # as written, since a job's name hashes it

    @functools.cached_property
    def config(self) -> MethodConfig:
        """The method's config, before it is suited to any data."""
        return make_config(self.method, self.preset, self.settings)

    def checked(self) -> Self:
        """This recipe, unless it has a bad setting. Call it before any long work."""
        if self.false_alarm_rate is not None:
            require_rate(self.false_alarm_rate)
            if self.sigmas is not None:
                raise InputError("Give either a false-alarm rate or sigmas, not both.")
        _ = self.config
        return self

    def suit(self, data: TrainingData, start: Start = None) -> MethodConfig:
        """Settle what `data` teaches, and give the config for it. `paper` learns it unscreened."""
        return data.suit(self.config, start, screen=self.preset != "paper")

    def fit(
        self,
        data: TrainingData,
        seed: int,
        progress: Progress | None,
        checkpoints: PathLike | None,
        *,
        start: Start = None,
        validation: TrainingData | None = None,
        callback: Callback | None = None,
        search: bool = False,
    ) -> FittedModel:
        """Fit one model. The arguments after `seed` are those of `Detector.fit`."""
        options: dict[str, Any] = {"start": start, "validation": validation, "callback": callback}
        options = {name: x for name, x in options.items() if x is not None}
        if options and not self.config.trains:
            raise InputError(
                f"{self.method} trains no network, so it takes no {listed([*options])}."
            )
        config = self.suit(data, start)
        if validation is not None:
            require_a_run(validation.lengths, config.min_validation_rows, "Validation")
            options |= {
                "validation": validation.rows,
                "validation_segments": validation.segments(config),
            }
        fitter = Fitter(self.method, config, data)

        def fitted(suspects: Mask | None = None) -> FittedModel:
            if suspects is not None:
                with warnings.catch_warnings(action="ignore"):  # they have been given
                    data.suit(self.config, start, self.preset != "paper", suspects)
            # A checkpoint belongs to one set of rows, and a search tries several.
            result = fitter.one(seed, progress, None if search else checkpoints, **options)
            return self.model_of(result, fitter, seed)

        model = _searched(fitted, data) if search else fitted()
        warn_of(data.left_out)
        return model

    def model_of(self, result: Result, fitter: Fitter, seed: int) -> FittedModel:
        """The model that `fitter` gave the `result` of, perhaps as one of a vmapped group."""
        (state, info), data = result, fitter.data
        info.raise_if_failed()
        scores, mask = (x[: len(data.rows)] for x in (info.held_out_scores, info.held_out_mask))
        threshold = float(state["threshold"])
        if self.false_alarm_rate is not None:
            threshold = rate_threshold(scores[mask], self.false_alarm_rate)
        elif self.sigmas is not None:
            threshold = sigma_threshold(scores[mask], self.sigmas)
        info = info.trimmed()._replace(held_out_scores=scores, held_out_mask=mask)
        model = self._model_with(state, fitter.config, data, seed, scores[mask])
        model.rules.threshold, model.seconds, model.info = threshold, fitter.seconds, info
        rate = self.false_alarm_rate
        if self.sigmas is not None:  # it asks for the share of the scores that lie above it
            rate = min(float(np.mean(scores[mask] > threshold)), _HIGHEST_RATE) or None
        opens = _opening(model, data, np.where(mask, scores, np.nan), rate)
        scale = model.memory.scale._replace(opens=opens, rated=rate is not None)
        model.memory = dataclasses.replace(model.memory, scale=scale)
        return model

    def adopted(
        self, state: State, train: Any, columns: Columns | None
    ) -> tuple[FittedModel, TrainingData]:
        """The model of a `state` that was fitted to `train` as it is, and so is not centred."""
        fields = method_module(self.method).State.__required_keys__
        if not isinstance(state, dict) or not fields <= state.keys():
            raise InputError(f"Give a state of {self.method}, as its fit or calibrate returns it.")
        sound = all(np.isfinite(x).all() for x in jax.tree.leaves(state))
        if not sound or np.ndim(state["threshold"]):
            raise InputError("Give the state of one fit whose info.ok is true.")
        scaling = jax.tree.map(lambda x: np.asarray(x, float), state["scaling"])
        centre = np.zeros(len(scaling["mean"]))
        data = TrainingData(train, columns, centre=centre, counters=Counters(), labels=False)
        slack = scaling["range"] + _ROUNDING * np.abs(scaling["mean"])
        if (np.abs(np.median(data.rows, axis=0) - scaling["mean"]) > slack).any():
            raise InputError(
                "The state was fitted to other rows. Give them in the same units and order."
            )
        model = self._model_with(state, self.config.fitted_as(state), data, 0)
        model.fill = scaling["mean"]
        return model, data

    def _model_with(
        self,
        state: State,
        config: MethodConfig,
        data: TrainingData,
        seed: int,
        held_out: Any = None,
    ) -> FittedModel:
        """The model of a `state` that was fitted to the rows of `data`."""
        return FittedModel(
            method=self.method,
            preset=self.preset,
            seed=seed,
            config=config,
            state=jax.device_put(state),
            centre=data.centre,
            fill=data.fill,
            normal_range=data.normal_range(),
            channels=data.names,
            columns=data.columns,
            timing=data.timing,
            counters=data.counters,
            rules=AlarmRules(float(state["threshold"]), 1, MERGE_GAP),
            memory=AlarmMemory.learnt(data, state, config, held_out),
            left_out=data.left_out,
        )

    @classmethod
    def of(cls, config: MethodConfig) -> Self:
        """The recipe whose config has the settings of `config`, which may be of a subclass."""
        method = method_of(config)
        own = make_config(method, "default", {})
        names = [field.name for field in dataclasses.fields(own)]
        own = own.replace(**{name: getattr(config, name) for name in names})
        return cls(method, settings=own.settings() | own.parts())


def _searched(fitted: Callable[[Mask | None], FittedModel], data: TrainingData) -> FittedModel:
    """Fit all rows; then without those that stand out; then without those that still do."""
    model = fitted(None)
    scores = model.judged("score", data.rows, data.starts)
    if info := model.info:
        np.copyto(scores, info.held_out_scores, where=np.asarray(info.held_out_mask))
    if not (suspects := suspect_rows(np.nan_to_num(scores), data.learnt)).any():
        return model
    model = fitted(suspects)
    scores = model.judged("score", data.rows, data.starts)
    faults = confirmed_rows(scores, suspects, model.rules.threshold)
    return model if np.array_equal(faults, suspects) else fitted(faults)


def _opening(model: FittedModel, data: TrainingData, held_out: Any, rate: float | None) -> float:
    """The weighed score that opens an alarm, given the `held_out` scores [T], NaN elsewhere."""
    setup, known = model.setup, np.isfinite(held_out)

    def weighed(scores: Any) -> Any:
        plain = setup._replace(scale=setup.scale._replace(opens=1.0))
        return Monitor.fresh(plain).feed(scores, model.training_series(data), 0, plain)[0].pressure

    if rate is not None:
        return max(rate_threshold(weighed(held_out)[known], rate), _ROUNDING)
    if 2 * known.sum() > data.learnt.sum() or model.preset == "paper" or model.config.slow_fit:
        return setup.constants.opens
    # The few held-out rows may lack something that is rare but normal, and recurs in the others.
    scores = np.where(data.learnt, model.judged("score", data.rows, data.starts), np.nan)
    return max(setup.constants.opens, _MARGIN * float(recurring(weighed(scores))))
