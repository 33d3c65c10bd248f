"""CyFA, cycle feature alignment: a normal window keeps its code through decoding and encoding."""

from cyfa_jax.batches import Batch, sample_batch
from cyfa_jax.calibration import calibrate
from cyfa_jax.config import Config
from cyfa_jax.fit import fit
from cyfa_jax.losses import Outputs, cycle_loss, loss, prior_loss
from cyfa_jax.network import Decoder, Encoder
from cyfa_jax.scoring import cycle_score, embed, explain, score
from cyfa_jax.state import State
from cyfa_jax.training import init, train_step

__all__ = [
    "Batch",
    "Config",
    "Decoder",
    "Encoder",
    "Outputs",
    "State",
    "calibrate",
    "cycle_loss",
    "cycle_score",
    "embed",
    "explain",
    "fit",
    "init",
    "loss",
    "prior_loss",
    "sample_batch",
    "score",
    "train_step",
]
