"""OracleAD's settings. docs/oraclead.md explains each, and what the presets measure."""

import dataclasses
from typing import Any, Literal, Self

from tsad_common.causal import CausalConfig
from tsad_common.chunks import block_size
from tsad_common.config import MAX_WINDOW
from tsad_common.errors import InputError

Distance = Literal["l2", "l1", "cosine"]


@dataclasses.dataclass(frozen=True)
class Config(CausalConfig):
    """Settings of OracleAD. All lengths are in rows."""

    # Network
    window: int = 10
    hidden: int = 16
    layers: int = 1
    heads: int = 2
    shared: bool = True  # one encoder and one decoder for all channels
    residual: bool = True  # add each channel's own embedding to what attention gives it
    distance: Distance = "l2"

    # Training
    epochs: int = 8
    epoch_steps: int = 40  # 0: one pass over all windows
    batch: int = 32
    learning_rate: float = 1e-2
    final_rate: float = 0.1  # the share of the learning rate that is left at the end
    weight_decay: float = 0.01
    reconstruction_weight: float = 0.1
    deviation_weight: float = 20.0
    holdout: float = 0.2

    # Scoring
    score: Literal["balanced", "product", "prediction", "deviation"] = "balanced"
    calibrated: bool = True  # measure each channel's error against its held-out errors
    relation_weight: float = 0.1
    smoothing: int = 2
    stuck_guard: bool = True  # raise an alarm when a live channel freezes
    blame: Literal["error", "deviation"] = "error"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("window", 2, MAX_WINDOW)
        self.require("smoothing hidden layers heads", 1, MAX_WINDOW)
        self.require("epochs batch", 1)
        self.require("epoch_steps learning_rate final_rate weight_decay", 0)
        self.require("reconstruction_weight deviation_weight relation_weight", 0)
        self.require("holdout", 0.05, 0.5)
        if self.hidden % self.heads:
            raise InputError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads}).")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The model as published, with any `settings` changed."""
        published = cls(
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
        )
        return published.replace(**settings)

    @property
    def min_train_rows(self) -> int:
        return 10 * self.window

    @property
    def slow_fit(self) -> bool:
        return not self.shared or not 0 < self.epochs * self.epoch_steps < 5000

    @property
    def traced(self) -> tuple[str, ...]:
        return "learning_rate", "weight_decay", "reconstruction_weight", "deviation_weight"

    def block(self, channels: int) -> int:
        """Windows to pass through the network together, so that memory stays bounded."""
        # Shared weights hold the gates of all channels at once, and those should fit the cache.
        gates = self.hidden * (self.window * self.layers if self.shared else 1)
        per_window = channels * (gates + self.heads * channels // 4)
        return block_size(per_window, 1 << (20 if self.shared else 24))
