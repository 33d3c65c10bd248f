"""What `fit` learns."""

from jax import Array

from tsad_common.causal import Autoencoder
from tsad_common.evidence import Weights


class Calibrated(Autoencoder):
    """The trained network, with the units of its evidence.

    Attributes:
        channel_weights: For `error` and `relation`, one over each channel's held-out mean, [C].
        usual_gap: The mean of ||z - z_cycled||^2 over held-out windows.
    """

    channel_weights: Weights
    usual_gap: Array


class State(Calibrated):
    """A fitted CyFA: the fields of `Autoencoder` and `Calibrated`, and a threshold.

    Attributes:
        threshold: A row raises an alarm when its score is above this scalar.
    """

    threshold: Array
