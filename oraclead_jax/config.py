"""OracleAD's settings. docs/oraclead.md explains each, and what the presets measure."""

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
from tsad_common.validation import Count, CountOrZero, NonNegative

Distance = Literal["l2", "l1", "cosine"]

_WINDOWS_TO_TRAIN = 10
_MANY_STEPS = 5000
_GATES = 4  # a block's size counts an LSTM's gates as one value
_VALUES_IN_CACHE, _VALUES_IN_MEMORY = 1 << 20, 1 << 24


@dataclasses.dataclass(frozen=True)
class Config(NetworkConfig, CausalConfig):
    """Settings of OracleAD. `Config()` is the tuned default, and all lengths are in rows.

    Attributes:
        encoder: A Flax module of your own, from standardised windows without their last row,
            [B, W - 1, C], to embeddings [B, C, D]. The decoder's LSTMs then have the size D.
        optimizer: An Optax transformation in place of AdamW and its schedule.
        extra_loss: A function from `Outputs` to a scalar, which is added to the loss.
        extra_weight: Its weight there.
        window: The length of a window. Its last row is predicted from the others.
        hidden: The size H of the LSTMs and of the embeddings; a multiple of `heads`.
        layers: The layers in each LSTM.
        heads: The heads of the self-attention across channels.
        shared: Whether all channels use the same LSTMs, instead of each having its own.
        residual: Whether the result of self-attention is added to a channel's embedding, instead of
            replacing it.
        distance: The distance between embeddings: "l2", "l1" or "cosine".
        epochs: The number of epochs. The stable latent structure (SLS) is rebuilt after each.
        epoch_steps: The random batches in an epoch. With 0, an epoch is one pass over all windows.
        batch: The windows in a batch.
        learning_rate: AdamW's learning rate in the first epoch.
        final_rate: The share of that rate that is left in the last epoch.
        weight_decay: AdamW's weight decay.
        reconstruction_weight: The weight in the loss of the errors on the rows before the last.
        deviation_weight: The weight in the loss of `sls_deviation_loss`.
        holdout: The share of the training rows that is kept back for calibration.
        score: The form of the score: "balanced", the paper's "product", or one of its factors,
            "prediction" or "deviation".
        calibrated: Whether the prediction factor is in held-out units and has the relation term.
            The balanced score is in those units either way.
        relation_weight: The weight of a channel's squared z-score given the other channels, in that
            factor and in `explain`.
        smoothing: A score is the mean over this many rows, ending at its own.
        stuck_guard: Whether a stuck channel raises an alarm.
        blame: Whether `explain` gives each channel's "error", or the paper's "deviation".
    """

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

    traced = (
        "learning_rate",
        "weight_decay",
        "reconstruction_weight",
        "deviation_weight",
        "extra_weight",
    )
    extras = ("deviation_matrix",)
    diagnostics = ("mean_sls",)
    takes_skip = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden % self.heads:
            raise InputError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads}).")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The model as published, with separate LSTMs for each channel and the product score.

        The paper gives no hidden size, heads or epochs. This preset takes 64, 4 and 20.

        Args:
            **settings: Settings to change from that preset.
        """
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

    def encoder_input(self, channels: int) -> Array:
        return made_up_windows(self.window - 1, channels)

    def block(self, channels: int) -> int:
        """Windows to pass through the network together, so that memory stays bounded."""
        # Shared weights hold the gates of all channels at once, and those should fit the cache.
        gates = self.hidden * (self.window * self.layers if self.shared else 1)
        per_window = channels * (gates + self.heads * channels // _GATES)
        return block_size(per_window, _VALUES_IN_CACHE if self.shared else _VALUES_IN_MEMORY)
