"""VACE's settings. docs/vace.md explains each, and what the presets measure."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from jax import Array
from msgspec import Meta

from tsad_common.chunks import Context
from tsad_common.config import MAX_WINDOW, Length
from tsad_common.errors import InputError
from tsad_common.nn.encoders import made_up_windows
from tsad_common.training.config import NetworkConfig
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
class Config(NetworkConfig):
    """Settings of VACE. `Config()` is the tuned default, and all lengths are in rows.

    Attributes:
        encoder: A Flax module of your own, from normalised patches [B, W, C] to embeddings [B, D].
        optimizer: An Optax transformation in place of AdamW and its schedule.
        extra_loss: A function from `Outputs` to a scalar, which is added to the loss.
        extra_weight: Its weight there.
        patch: The length of a patch.
        shared: Whether to normalise and convolve the series once, instead of each patch.
        shorten: Whether to halve the lengths when the training data is short.
        channel_aware: Whether the encoder starts with a depthwise and a pointwise layer. Otherwise
            one ordinary convolution replaces them.
        expansion: How many features the depthwise layer makes of each channel.
        widths: The features in each of the last four layers. The last is the embedding's size D.
        dilations: The spacing of the taps in each of the last three layers.
        batch_norm: Whether BatchNorm follows each convolution.
        running_statistics: BatchNorm's statistics are "moving" by 0.1 a step, or the "average" of
            all batches.
        epsilon: Added to the variances that normalise the input and the depthwise layer.
        steps: The number of training steps. With 0, `fit` only shows BatchNorm one batch.
        anchors: The anchors in a step; with shared convolutions, rounded up to a multiple of 32.
        loss_offset: The rows from an anchor to each of its two neighbours in the loss.
        learning_rate: AdamW's learning rate at the start. It falls on a cosine to a tenth.
        weight_decay: AdamW's weight decay.
        position: An embedding's place is judged by the Mahalanobis "distance", by that distance
            "squared", or by the cosine distance to a "bank" of training embeddings.
        shrinkage: The share of the embeddings' mean variance that is added to each variance.
        direction_offset: The rows between the two embeddings of a scored velocity.
        direction_weight: The weight of the direction score; 0 turns it off.
        prototypes: The most typical directions to keep.
        neighbours: How many of the nearest prototypes, or members of the bank, count.
        fusion: How position and direction are scaled before they are joined: "plain" (not at all),
            "minmax" or "zscore". The last needs `level_weight=0`.
        freeze: Whether that scaling takes its statistics from training, not the scored series.
        level_weight: The total exponent of the evidence of each channel's level; 0 turns it off.
        short_patch: The length of the short patches in that evidence and in `explain`.
        relation_weight: The weight there of a channel's squared z-score given the other channels.
        outlier_gain: The most by which a single wild row multiplies the score.
        fit_stride: Gaussians and prototypes are fitted to one patch in this many.

    Examples:
        >>> Config().span, Config.paper().span
        (186, 96)
    """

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

    traced = "learning_rate", "weight_decay", "extra_weight"
    diagnostics = "participation_ratio", "entropy_rank", "active_dimensions", "top_share"
    compile_bound = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.level_weight and self.fusion == "zscore":
            raise InputError("fusion=zscore gives signed scores, so it needs level_weight=0.")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The model of the authors' code, which produced the published figures.

        It normalises and convolves each patch by itself, has no level evidence, and min-max scales
        the parts of the score over the scored series.

        Args:
            **settings: Settings to change from that preset.
        """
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
    def convolves_series(self) -> bool:
        """Whether the encoder takes many patches as one window. A user's takes each by itself."""
        return self.shared and self.encoder is None

    @property
    def margin(self) -> int:
        """Rows that shared convolutions read on each side of a patch."""
        spacings = zip(KERNELS, (1, 1, *self.dilations), strict=True)
        return sum(width // 2 * spacing for width, spacing in spacings) * self.convolves_series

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
        return self.level_patches[1] if self.level_weight else self.span

    @property
    def full_rows(self) -> int:
        return self.patch if self.level_weight else self.span

    @property
    def crop(self) -> int:
        """Rows that hold an anchor, or a crop's anchors, and the neighbours on both sides."""
        return self.span + 2 * self.loss_offset + (CROP_ANCHORS - 1) * self.convolves_series

    @property
    def min_train_rows(self) -> int:
        return max(self.crop, self.span + self.direction_offset + self.fit_stride)

    @property
    def min_validation_rows(self) -> int:
        return self.min_train_rows

    @property
    def slow_fit(self) -> bool:
        return not self.shared or self.steps * self.anchors > _MANY_ANCHORS

    def encoder_input(self, channels: int) -> Array:
        return made_up_windows(self.span, channels)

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

    def fitted_as(self, learned: Mapping[str, Any]) -> Self:
        if "patch_rows" not in learned:
            raise InputError("This state or run is of another network than VACE's.")
        return self.with_patch(len(learned["patch_rows"]))

    def frozen(self) -> Self:
        return self if self.fusion == "plain" else self.replace(freeze=True)

    def _halved(self) -> Self:
        lengths = ("patch", "loss_offset", "direction_offset", "fit_stride")
        return self.replace(
            dilations=[-(-spacing // 2) for spacing in self.dilations],
            short_patch=min(self.short_patch, max(self.short_patch // 2, _SHORTEST_PATCH // 2)),
            **{name: max(getattr(self, name) // 2, 1) for name in lengths},
        )
