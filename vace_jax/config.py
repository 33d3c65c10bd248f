"""VACE's settings. docs/vace.md explains each, and what the presets measure."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, Self

from tsad_common.chunks import Context
from tsad_common.config import MAX_WINDOW, MethodConfig
from tsad_common.errors import InputError

KERNELS = (7, 1, 5, 3, 3)
"""The width of each convolution."""

CROP_ANCHORS = 32
"""Consecutive anchors that share the convolutions of one training crop."""

_SHORTEST_PATCH = 24
_SPANS_TO_CALIBRATE = 5


@dataclasses.dataclass(frozen=True)
class Config(MethodConfig):
    """Settings of VACE. All lengths are in rows."""

    # Encoder
    patch: int = 96
    shared: bool = True  # normalise and convolve the series once, not each patch
    shorten: bool = True  # halve every length until short training data can calibrate it
    channel_aware: bool = True
    expansion: int = 8
    widths: tuple[int, ...] = (32, 32, 32, 32)
    dilations: tuple[int, ...] = (3, 12, 24)
    batch_norm: bool = True
    running_statistics: Literal["moving", "average"] = "average"
    epsilon: float = 0.1  # added to the variance that normalises the input and the first layer

    # Training
    steps: int = 20
    anchors: int = 64
    loss_offset: int = 48
    learning_rate: float = 1e-4
    weight_decay: float = 1e-4

    # Scoring
    position: Literal["distance", "squared", "bank"] = "distance"
    shrinkage: float = 0.01
    direction_offset: int = 48
    direction_weight: float = 1.0
    prototypes: int = 64
    neighbours: int = 3
    fusion: Literal["plain", "minmax", "zscore"] = "plain"
    freeze: bool = False  # take the fusion's statistics from training, not the scored series
    level_weight: float = 0.4
    short_patch: int = 24
    relation_weight: float = 0.5
    outlier_gain: float = 3.0
    fit_stride: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("patch short_patch", KERNELS[0] + 1, MAX_WINDOW)
        self.require("loss_offset direction_offset dilations fit_stride", 1, MAX_WINDOW)
        self.require("expansion widths anchors prototypes neighbours", 1, 8192)
        self.require("steps learning_rate weight_decay shrinkage", 0)
        self.require("direction_weight relation_weight", 0)
        self.require("outlier_gain", 1)
        self.require("epsilon", 1e-12)
        self.require("level_weight", 0, 1)
        for name, count in (("widths", 4), ("dilations", 3)):
            if len(getattr(self, name)) != count:
                raise InputError(f"The setting {name} needs {count} numbers, one per layer.")
        if self.level_weight and self.fusion == "zscore":
            raise InputError("fusion=zscore gives signed scores, so it needs level_weight=0.")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The model of the authors' code, with any `settings` changed."""
        published = cls(
            shared=False,
            shorten=False,
            widths=(128, 256, 128, 64),
            dilations=(1, 1, 1),
            running_statistics="moving",
            epsilon=1e-5,
            anchors=512,
            loss_offset=96,
            shrinkage=0.0,
            prototypes=500,
            fusion="minmax",
            level_weight=0.0,
            fit_stride=1,
        )
        return published.replace(**settings)

    @property
    def margin(self) -> int:
        """Rows that shared convolutions read on each side of a patch."""
        spacings = zip(KERNELS, (1, 1, *self.dilations), strict=True)
        return sum(width // 2 * spacing for width, spacing in spacings) if self.shared else 0

    @property
    def span(self) -> int:
        """Rows behind one embedding."""
        return self.patch + 2 * self.margin

    @property
    def level_patches(self) -> tuple[int, int]:
        """The long and the short length at which each channel is judged by itself."""
        return self.patch, min(self.short_patch, self.patch)

    @property
    def patch_context(self) -> Context:
        """The rows, around its first, that a patch's position and direction depend on."""
        normalising = self.patch // 2 if self.shared else 0
        return Context(normalising, self.span - 1 + self.direction_offset + normalising)

    @property
    def context(self) -> Context:
        return Context(self.patch_context.before + self.span - 1, self.patch_context.after)

    @property
    def min_rows(self) -> int:
        return self.patch if self.level_weight else self.span

    @property
    def crop(self) -> int:
        """Rows that hold an anchor, or a crop's anchors, and the neighbours on both sides."""
        return self.span + 2 * self.loss_offset + (CROP_ANCHORS - 1 if self.shared else 0)

    @property
    def min_train_rows(self) -> int:
        return max(self.crop, self.span + self.direction_offset + self.fit_stride)

    @property
    def compile_bound(self) -> bool:
        return True

    @property
    def slow_fit(self) -> bool:
        return not self.shared or self.steps * self.anchors > 100_000

    @property
    def traced(self) -> tuple[str, ...]:
        return "learning_rate", "weight_decay"

    def suited_to(self, run_lengths: Sequence[int]) -> Self:
        usable = sum(rows for rows in run_lengths if rows >= self.span)
        scant = usable < _SPANS_TO_CALIBRATE * self.span or max(run_lengths) < self.min_train_rows
        if scant and self.shorten and self.patch >= 2 * _SHORTEST_PATCH:
            return self._halved().suited_to(run_lengths)
        return self

    def with_patch(self, patch: int) -> Self:
        """These settings as `suited_to` left them when it settled on `patch`."""
        if self.shorten and self.patch > patch:
            return self._halved().with_patch(patch)
        if self.patch != patch:
            raise InputError("The state was fitted with another patch length. Use its config.")
        return self

    def frozen(self) -> Self:
        return self if self.fusion == "plain" else self.replace(freeze=True)

    def _halved(self) -> Self:
        lengths = ("patch", "loss_offset", "direction_offset", "fit_stride")
        return self.replace(
            dilations=[-(-spacing // 2) for spacing in self.dilations],
            short_patch=min(self.short_patch, max(self.short_patch // 2, _SHORTEST_PATCH // 2)),
            **{name: max(getattr(self, name) // 2, 1) for name in lengths},
        )
