"""`Recipe`: the way from training data to a `FittedModel`, for `Detector` and benchmarks alike."""

import dataclasses
import functools
from typing import Any, Self

import jax

from tsad_common.alarms.thresholds import rate_threshold, require_rate, sigma_threshold
from tsad_common.alarms.tracking import AlarmRules
from tsad_common.config import MethodConfig
from tsad_common.errors import InputError
from tsad_common.files import PathLike
from tsad_common.training import Progress
from tsad_common.validation import CountOrZero, NonNegative, Validated
from tsad_jax.defaults import DEFAULT_METHOD, MERGE_GAP
from tsad_jax.model import FittedModel
from tsad_jax.registry import make_config
from tsad_jax.runtime.fitting import Fitter, Result
from tsad_jax.runtime.training_data import TrainingData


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

    def fit(
        self, data: TrainingData, seed: int, progress: Progress | None, checkpoints: PathLike | None
    ) -> FittedModel:
        """Fit one model. The last two arguments are those of `Detector.fit`."""
        fitter = Fitter(self.method, data.suit(self.config), data)
        return self.model_of(fitter.one(seed, progress, checkpoints), fitter, seed)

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
        return FittedModel(
            method=self.method,
            preset=self.preset,
            seed=seed,
            config=fitter.config,
            state=jax.device_put(state),
            centre=data.centre,
            normal_range=data.normal_range(),
            channels=data.names,
            columns=data.columns,
            rules=AlarmRules(threshold, 1, MERGE_GAP),
            seconds=fitter.seconds,
            info=info._replace(held_out_scores=scores, held_out_mask=mask),
        )
