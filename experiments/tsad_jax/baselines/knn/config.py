"""The settings of knn. docs/auto.md explains each."""

import dataclasses
import math
from typing import Annotated, Any, NamedTuple, Self

from msgspec import Meta

from tsad_common.chunks import Context
from tsad_common.config import MAX_WINDOW, MethodConfig
from tsad_common.errors import InputError
from tsad_common.validation import CountOrZero, NonNegative

DESCRIPTIONS = ("level", "motion", "shape")
POINTS = 32
"""A longer window is described by the means of this many pieces."""

Exponent = Annotated[float, Meta(ge=0, le=2)]

_STRIDES_TO_A_WINDOW, _SHORTEST_STRIDE = 8, 4
_WINDOWS_TO_TRAIN = 4


class Scale(NamedTuple):
    """One window length, and the weight of each description that is used at it."""

    window: int
    weights: dict[str, float]
    gated: bool

    @property
    def stride(self) -> int:
        return max(self.window // _STRIDES_TO_A_WINDOW, min(self.window // 2, _SHORTEST_STRIDE))


@dataclasses.dataclass(frozen=True)
class Config(MethodConfig):
    """Settings of knn. Each channel's windows are described in up to three ways at each length.

    `level`, `motion` and `shape` hold one exponent for each of the `windows`, and 0 leaves that
    description out at that length.

    Attributes:
        windows: The window lengths in rows, which must be different powers of two.
        level: The exponents for a window's mean, spread, extremes and size of steps.
        motion: The exponents for a window less its mean.
        shape: The exponents for a window less its mean, scaled to unit spread.
        gated_up_to: Windows of at most this many rows count only where they stand out.
        gate: To stand out, they must exceed this share of the held-out 98th percentile.
        switch_weight: The weight of a channel that took at most two values in training. It is cubed
            at the gated lengths.
        bank: The most training windows to keep at each length. Fewer are kept when there are many
            channels, and half as many at the gated lengths.
    """

    windows: tuple[Annotated[int, Meta(ge=4, le=MAX_WINDOW)], ...] = (16, 128, 256)
    level: tuple[Exponent, ...] = (0.12, 0.0, 0.0)
    motion: tuple[Exponent, ...] = (0.22, 0.2, 0.0)
    shape: tuple[Exponent, ...] = (0.0, 0.18, 0.12)
    gated_up_to: CountOrZero = 32
    gate: Annotated[float, Meta(ge=0.01)] = 0.8
    switch_weight: NonNegative = 0.3
    bank: Annotated[int, Meta(ge=16, le=1 << 15)] = 2048

    compile_bound = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if len({w for w in self.windows if not w & (w - 1)}) < len(self.windows):
            raise InputError("The setting windows must hold different powers of two.")
        if any(len(getattr(self, name)) != len(self.windows) for name in DESCRIPTIONS):
            raise InputError("The settings level, motion and shape need one number per window.")
        if not self.scales:
            raise InputError("One of the settings level, motion and shape must be above 0.")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The plain baseline: level and shape at five lengths, all alike, and with no gate.

        Args:
            **settings: Settings to change from that preset.
        """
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
        return _WINDOWS_TO_TRAIN * self.min_rows

    @property
    def phase(self) -> int:
        return math.lcm(*(scale.stride for scale in self.scales))
