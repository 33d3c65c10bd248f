"""What a fitted model keeps for its alarms, and how a fit learns it."""

import dataclasses
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.accepted import Accepted
from tsad_common.alarms.calendar import Calendar
from tsad_common.alarms.filters import lasted
from tsad_common.alarms.judging import Scale
from tsad_common.alarms.profile import Profile
from tsad_common.config import MethodConfig
from tsad_jax.runtime.training_data import TrainingData

_USUAL_SHARE, _LEAST_USUAL_SHARE = 0.6, 0.02  # of the threshold


@dataclasses.dataclass(frozen=True)
class AlarmMemory:
    """The part of a model that only its alarms use.

    Attributes:
        profile: How the channels behaved in training.
        scale: How to read the scores.
        accepted: The kinds of row that a user has since called normal.
    """

    profile: Profile
    scale: Scale
    accepted: list[Accepted] = dataclasses.field(default_factory=list)

    @classmethod
    def learnt(
        cls, data: TrainingData, state: Any, config: MethodConfig, held_out: NDArray[Any] | None
    ) -> Self:
        """That of a `state` fitted to `data`, with the `held_out` scores if they are known."""
        follows = data.learnt & np.r_[False, data.learnt[:-1]]
        follows[data.starts] = False
        ages, calendar, rhythm = lasted(follows, 0)[data.learnt].astype(np.intp), None, None
        if data.timing and data.timing.kind == "seconds" and (clock := data.clock) is not None:
            rows = np.where(data.learnt[:, None], data.rows, np.float32(np.nan))
            if calendar := Calendar.learnt(rows, clock, data.timing.interval):
                rhythm = calendar.held_out(rows, clock)[data.learnt]
        profile = Profile.learnt(data.rows[data.learnt], ages, rhythm)
        return cls(dataclasses.replace(profile, calendar=calendar), _scale(state, config, held_out))

    @classmethod
    def guessed(cls, state: Any, config: MethodConfig, normal: NDArray[np.float64]) -> Self:
        """That of a model in format 1, which kept only the centred `normal` range of its rows."""
        live = np.array(state.get("live", np.zeros(normal.shape[1], bool)))
        return cls(Profile.of_ranges(normal, live), _scale(state, config, None))


def _scale(state: Any, config: MethodConfig, held_out: NDArray[Any] | None) -> Scale:
    threshold, guards = float(state["threshold"]), bool(getattr(config, "stuck_guard", False))
    if held_out is None:
        return Scale(0.0, _USUAL_SHARE * threshold, threshold, guards)
    zero = 2 * min(float(held_out.min()), 0.0)
    usual = max(float(np.median(held_out)), zero + _LEAST_USUAL_SHARE * (threshold - zero))
    return Scale(zero, usual, threshold, guards)
