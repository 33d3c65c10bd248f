"""What `fit` learns."""

from jax import Array

from tsad_common.causal import Autoencoder
from tsad_common.evidence import Weights


class Trained(Autoencoder):
    """The trained network, with the structure that it settled on.

    Attributes:
        sls: The stable latent structure: the usual distances between channels' embeddings, [C, C].
    """

    sls: Array


class State(Trained):
    """A fitted OracleAD: the fields of `Autoencoder` and `Trained`, and its calibration.

    Attributes:
        channel_weights: For `error` and `relation`, one over each channel's held-out mean, [C].
        threshold: A row raises an alarm when its score is above this scalar.
    """

    channel_weights: Weights
    threshold: Array
