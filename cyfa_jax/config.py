"""CyFA's settings. docs/cyfa.md explains each, and what the presets measure."""

import dataclasses
from typing import Annotated, Any, Literal, Self

from jax import Array
from msgspec import Meta

from tsad_common.causal import CausalConfig
from tsad_common.chunks import block_size
from tsad_common.config import MAX_WINDOW, Holdout, Length
from tsad_common.errors import InputError
from tsad_common.nn.encoders import made_up_windows
from tsad_common.training.config import NetworkConfig
from tsad_common.validation import Count, CountOrZero, NonNegative, Share

Distance = Literal["mse", "cosine"]

SHRINKAGE = 4
"""Two convolutions of stride 2 leave one row in this many."""

_HELD_OUT_WINDOWS = 1.5
_MANY_STEPS = 10_000


@dataclasses.dataclass(frozen=True)
class Config(NetworkConfig, CausalConfig):
    """Settings of CyFA. `Config()` is the tuned default, and all lengths are in rows.

    Attributes:
        window: The length of a window; a multiple of 4.
        hidden: The size of the hidden layers.
        latent: The size D of a code. An encoder of your own chooses it instead.
        encoder: "gru"; "light" for two convolutions and a linear map alone; or a Flax module of
            your own, from standardised windows [B, W, C] to codes [B, D].
        scaling: "standard" scales by mean and deviation, and "robust" by median and quartiles.
        raw_branch: Whether the encoder also sees sign(v) log(1 + |v|) / 10 of each raw value v.
        cycles: How often a code is decoded and encoded again.
        steps: The number of random batches. With 0, training makes passes in time order instead.
        epochs: The number of those passes, when `steps` is 0.
        stride: The rows from the start of one training window to the next.
        batch: The windows in a batch.
        learning_rate: Adam's learning rate at the start.
        final_rate: The share of that rate that is left at the end. With `steps=0` the rate stays
            constant.
        reconstruction_weight: The weight in the loss of the mean squared reconstruction error.
        cycle_weight: The weight in the loss of `cycle_loss`.
        prior_weight: The weight in the loss of `prior_loss`.
        cycle_distance: The distance in `cycle_loss`: "mse" or "cosine".
        optimizer: An Optax transformation in place of Adam and its schedule.
        extra_loss: A function from `Outputs` to a scalar, which is added to the loss.
        extra_weight: Its weight there.
        holdout: The share of the training rows that is kept back for calibration.
        latent_weight: The weight of the codes' distance in the score. The error has the rest.
        calibrated: Whether the two are in units of their held-out values.
        recent: With `calibrated`, how many of a window's last rows count in its error.
        relation_weight: With `calibrated`, the weight of a channel's squared z-score given the
            other channels.
        smoothing: A score is the mean over this many rows, ending at its own.
        stuck_guard: Whether a stuck channel raises an alarm.
    """

    # Network
    window: Annotated[int, Meta(ge=SHRINKAGE, le=MAX_WINDOW)] = 16
    hidden: Length = 32
    latent: Length = 16
    encoder: Any = dataclasses.field(default="gru", hash=False)
    scaling: Literal["standard", "robust"] = "standard"
    raw_branch: bool = False
    cycles: Length = 1

    # Training
    steps: CountOrZero = 600
    epochs: Count = 50
    stride: Length = 1
    batch: Count = 64
    learning_rate: NonNegative = 5e-3
    final_rate: NonNegative = 0.05
    reconstruction_weight: NonNegative = 1.0
    cycle_weight: NonNegative = 0.1
    prior_weight: NonNegative = 0.01
    cycle_distance: Distance = "mse"
    holdout: Holdout = 0.2

    # Scoring
    latent_weight: Share = 0.2
    calibrated: bool = True
    recent: Length = 2
    relation_weight: NonNegative = 0.5
    smoothing: Length = 5
    stuck_guard: bool = True

    traced = (
        "learning_rate",
        "reconstruction_weight",
        "cycle_weight",
        "prior_weight",
        "extra_weight",
    )
    own_encoders = "gru", "light"
    extras = ("embed",)
    diagnostics = ("latent_spread",)
    takes_skip = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recent > self.window:
            raise InputError(f"The setting recent must be at most the window, not {self.recent}.")
        if self.window % SHRINKAGE:
            raise InputError(f"The setting window must be a multiple of 4, not {self.window}.")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The model of the write-up: windows of 48 rows, the raw branch, and `cycle_score`.

        The write-up gives no training recipe, so that is this library's choice.

        Args:
            **settings: Settings to change from that preset.
        """
        return cls(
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
            stuck_guard=False,
        ).replace(**settings)

    @property
    def min_train_rows(self) -> int:
        return round(_HELD_OUT_WINDOWS * self.window / self.holdout)

    @property
    def slow_fit(self) -> bool:
        return not 0 < self.steps < _MANY_STEPS

    def encoder_input(self, channels: int) -> Array:
        return made_up_windows(self.window, channels * (1 + self.raw_branch))

    def block(self, channels: int) -> int:
        """Windows to pass through the network together, so that they stay in cache."""
        return block_size(self.window * (channels + self.hidden))
