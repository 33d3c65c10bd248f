"""CyFA, cycle feature alignment: a normal window keeps its code through decoding and encoding."""

from cyfa_jax.config import Config
from cyfa_jax.fit import Batch, fit, init, train_step
from cyfa_jax.losses import cycle_loss, prior_loss
from cyfa_jax.network import Decoder, Encoder
from cyfa_jax.scoring import cycle_score, embed, explain, score
from cyfa_jax.state import State

__all__ = [
    "Batch",
    "Config",
    "Decoder",
    "Encoder",
    "State",
    "cycle_loss",
    "cycle_score",
    "embed",
    "explain",
    "fit",
    "init",
    "prior_loss",
    "score",
    "train_step",
]
