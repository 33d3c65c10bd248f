"""The settings of knn. docs/auto.md explains each."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

from tsad_common.chunks import Context
from tsad_common.config import MAX_WINDOW, MethodConfig
from tsad_common.errors import InputError

DESCRIPTIONS = ("level", "motion", "shape")
POINTS = 32
"""A longer window is described by the means of this many pieces."""


class Scale(NamedTuple):
    """One window length, and the weight of each description that is used at it."""

    window: int
    weights: dict[str, float]
    gated: bool

    @property
    def stride(self) -> int:
        return max(self.window // 8, min(self.window // 2, 4))


@dataclasses.dataclass(frozen=True)
class Config(MethodConfig):
    """`level`, `motion` and `shape` hold one exponent for each of the `windows`."""

    windows: tuple[int, ...] = (16, 128, 256)
    level: tuple[float, ...] = (0.12, 0.0, 0.0)
    motion: tuple[float, ...] = (0.22, 0.2, 0.0)
    shape: tuple[float, ...] = (0.0, 0.18, 0.12)
    gated_up_to: int = 32  # windows this short count only where they stand out
    gate: float = 0.8  # of the 98th percentile of held-out distances
    switch_weight: float = 0.3  # of a channel that took at most two values in training
    bank: int = 2048

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("windows", 4, MAX_WINDOW)
        self.require("level motion shape", 0, 2)
        self.require("gated_up_to switch_weight", 0)
        self.require("gate", 0.01)
        self.require("bank", 16, 1 << 15)
        if len({w for w in self.windows if not w & (w - 1)}) < len(self.windows):
            raise InputError("The setting windows must hold different powers of two.")
        if any(len(getattr(self, name)) != len(self.windows) for name in DESCRIPTIONS):
            raise InputError("The settings level, motion and shape need one number per window.")
        if not self.scales:
            raise InputError("One of the settings level, motion and shape must be above 0.")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The plain baseline: level and shape at five lengths, all alike."""
        plain = {"windows": (16, 32, 64, 128, 256), "motion": (0,) * 5, "gated_up_to": 0}
        plain |= {"level": (0.1,) * 5, "shape": (0.1,) * 5, "switch_weight": 1}
        return cls().replace(**plain | settings)

    @property
    def scales(self) -> list[Scale]:
        found = []
        for i, window in enumerate(self.windows):
            weights = {name: w for name in DESCRIPTIONS if (w := getattr(self, name)[i])}
            found.append(Scale(window, weights, window <= self.gated_up_to))
        return [scale for scale in found if scale.weights]

    @property
    def context(self) -> Context:
        longest = max(scale.window for scale in self.scales)
        return Context(longest - 1, longest)

    @property
    def min_rows(self) -> int:
        return min(scale.window for scale in self.scales)

    @property
    def min_train_rows(self) -> int:
        return 4 * self.min_rows

    @property
    def phase(self) -> int:
        return math.lcm(*(scale.stride for scale in self.scales))

    @property
    def compile_bound(self) -> bool:
        return True
