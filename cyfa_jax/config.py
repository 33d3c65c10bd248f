"""CyFA's settings. docs/cyfa.md explains each, and what the presets measure."""

import dataclasses
from typing import Any, Literal, Self

from tsad_common.causal import CausalConfig
from tsad_common.chunks import block_size
from tsad_common.config import MAX_WINDOW
from tsad_common.errors import InputError

Distance = Literal["mse", "cosine"]


@dataclasses.dataclass(frozen=True)
class Config(CausalConfig):
    """Settings of CyFA. All lengths are in rows."""

    # Network
    window: int = 16
    hidden: int = 32
    latent: int = 16
    encoder: Literal["gru", "light"] = "gru"
    scaling: Literal["standard", "robust"] = "standard"
    raw_branch: bool = False  # it makes scores depend on the channels' units
    cycles: int = 1

    # Training
    steps: int = 600  # of random batches; 0 trains for `epochs` passes in time order instead
    epochs: int = 50
    stride: int = 1
    batch: int = 64
    learning_rate: float = 5e-3
    final_rate: float = 0.05  # the share of the learning rate that is left at the end
    reconstruction_weight: float = 1.0
    cycle_weight: float = 0.1
    prior_weight: float = 0.01
    cycle_distance: Distance = "mse"
    holdout: float = 0.2

    # Scoring
    latent_weight: float = 0.2
    calibrated: bool = True  # measure both terms, and each channel, against held-out rows
    recent: int = 2  # the rows of a window whose error counts, when calibrated
    relation_weight: float = 0.5
    smoothing: int = 5
    stuck_guard: bool = True  # raise an alarm when a live channel freezes

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("window", 4, MAX_WINDOW)
        self.require("hidden latent cycles stride smoothing", 1, MAX_WINDOW)
        self.require("recent", 1, self.window)
        self.require("epochs batch", 1)
        self.require("steps learning_rate final_rate relation_weight", 0)
        self.require("reconstruction_weight cycle_weight prior_weight", 0)
        self.require("latent_weight", 0, 1)
        self.require("holdout", 0.05, 0.5)
        if self.window % 4:
            raise InputError(f"The setting window must be a multiple of 4, not {self.window}.")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The model of the write-up, with any `settings` changed."""
        published = cls(
            window=48,
            raw_branch=True,
            steps=0,
            stride=8,
            learning_rate=1e-3,
            final_rate=1.0,
            cycle_weight=0.5,
            holdout=0.25,
            latent_weight=0.6,
            calibrated=False,
            relation_weight=0.0,
            smoothing=5,
            stuck_guard=False,
        )
        return published.replace(**settings)

    @property
    def min_train_rows(self) -> int:
        return round(1.5 * self.window / self.holdout)

    @property
    def slow_fit(self) -> bool:
        return not 0 < self.steps < 10_000

    @property
    def traced(self) -> tuple[str, ...]:
        return "learning_rate", "reconstruction_weight", "cycle_weight", "prior_weight"

    def block(self, channels: int) -> int:
        """Windows to pass through the network together, so that they stay in cache."""
        return block_size(self.window * (channels + self.hidden), 1 << 20)
