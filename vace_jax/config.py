"""VACE's settings. docs/vace.md explains each, and what the presets measure."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from tsad_common.chunks import Context
from tsad_common.config import MAX_WINDOW, Length, MethodConfig
from tsad_common.errors import InputError
from tsad_common.validation import CountOrZero, NonNegative, Share

KERNELS = (7, 1, 5, 3, 3)
"""The width of each convolution."""

CROP_ANCHORS = 32
"""Consecutive anchors that share the convolutions of one training crop."""

_SHORTEST_PATCH = 24
_SPANS_TO_CALIBRATE = 5
_MANY_ANCHORS = 100_000

_Patch = Annotated[int, Meta(ge=KERNELS[0] + 1, le=MAX_WINDOW)]
_Size = Annotated[int, Meta(ge=1, le=8192)]


@dataclasses.dataclass(frozen=True)
class Config(MethodConfig):
    """Settings of VACE. All lengths are in rows."""

    # Encoder
    patch: _Patch = 96
    shared: bool = True
    shorten: bool = True
    channel_aware: bool = True
    expansion: _Size = 8
    widths: Annotated[tuple[_Size, ...], Meta(min_length=4, max_length=4)] = (32, 32, 32, 32)
    dilations: Annotated[tuple[Length, ...], Meta(min_length=3, max_length=3)] = (3, 12, 24)
    batch_norm: bool = True
    running_statistics: Literal["moving", "average"] = "average"
    epsilon: Annotated[float, Meta(ge=1e-12)] = 0.1

    # Training
    steps: CountOrZero = 20
    anchors: _Size = 64
    loss_offset: Length = 48
    learning_rate: NonNegative = 1e-4
    weight_decay: NonNegative = 1e-4

    # Scoring
    position: Literal["distance", "squared", "bank"] = "distance"
    shrinkage: NonNegative = 0.01
    direction_offset: Length = 48
    direction_weight: NonNegative = 1.0
    prototypes: _Size = 64
    neighbours: _Size = 3
    fusion: Literal["plain", "minmax", "zscore"] = "plain"
    freeze: bool = False
    level_weight: Share = 0.4
    short_patch: _Patch = 24
    relation_weight: NonNegative = 0.5
    outlier_gain: Annotated[float, Meta(ge=1)] = 3.0
    fit_stride: Length = 4

    traced = "learning_rate", "weight_decay"
    compile_bound = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.level_weight and self.fusion == "zscore":
            raise InputError("fusion=zscore gives signed scores, so it needs level_weight=0.")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The model of the authors' code, with any `settings` changed."""
        return cls(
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
        ).replace(**settings)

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
    def slow_fit(self) -> bool:
        return not self.shared or self.steps * self.anchors > _MANY_ANCHORS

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
