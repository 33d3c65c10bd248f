"""OracleAD's settings. docs/oraclead.md explains each, and what the presets measure."""

import dataclasses
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from tsad_common.causal import CausalConfig
from tsad_common.chunks import block_size
from tsad_common.config import MAX_WINDOW, Holdout, Length
from tsad_common.errors import InputError
from tsad_common.validation import Count, CountOrZero, NonNegative

Distance = Literal["l2", "l1", "cosine"]

_WINDOWS_TO_TRAIN = 10
_MANY_STEPS = 5000
_VALUES_IN_CACHE, _VALUES_IN_MEMORY = 1 << 20, 1 << 24


@dataclasses.dataclass(frozen=True)
class Config(CausalConfig):
    """Settings of OracleAD. All lengths are in rows."""

    # Network
    window: Annotated[int, Meta(ge=2, le=MAX_WINDOW)] = 10
    hidden: Length = 16
    layers: Length = 1
    heads: Length = 2
    shared: bool = True
    residual: bool = True
    distance: Distance = "l2"

    # Training
    epochs: Count = 8
    epoch_steps: CountOrZero = 40
    batch: Count = 32
    learning_rate: NonNegative = 1e-2
    final_rate: NonNegative = 0.1
    weight_decay: NonNegative = 0.01
    reconstruction_weight: NonNegative = 0.1
    deviation_weight: NonNegative = 20.0
    holdout: Holdout = 0.2

    # Scoring
    score: Literal["balanced", "product", "prediction", "deviation"] = "balanced"
    calibrated: bool = True
    relation_weight: NonNegative = 0.1
    smoothing: Length = 2
    stuck_guard: bool = True
    blame: Literal["error", "deviation"] = "error"

    traced = "learning_rate", "weight_decay", "reconstruction_weight", "deviation_weight"
    extras = ("deviation_matrix",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden % self.heads:
            raise InputError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads}).")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The model as published, with any `settings` changed."""
        return cls(
            hidden=64,
            layers=2,
            heads=4,
            shared=False,
            residual=False,
            epochs=20,
            epoch_steps=0,
            batch=1024,
            learning_rate=5e-4,
            final_rate=1.0,
            deviation_weight=3.0,
            holdout=0.1,
            score="product",
            calibrated=False,
            relation_weight=0.0,
            smoothing=1,
            stuck_guard=False,
            blame="deviation",
        ).replace(**settings)

    @property
    def min_train_rows(self) -> int:
        return _WINDOWS_TO_TRAIN * self.window

    @property
    def slow_fit(self) -> bool:
        return not self.shared or not 0 < self.epochs * self.epoch_steps < _MANY_STEPS

    def block(self, channels: int) -> int:
        """Windows to pass through the network together, so that memory stays bounded."""
        # Shared weights hold the gates of all channels at once, and those should fit the cache.
        gates = self.hidden * (self.window * self.layers if self.shared else 1)
        per_window = channels * (gates + self.heads * channels // 4)
        return block_size(per_window, _VALUES_IN_CACHE if self.shared else _VALUES_IN_MEMORY)
