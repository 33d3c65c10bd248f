"""OracleAD (arXiv 2510.16511): a fault breaks a channel's dynamics, then its usual relations."""

from oraclead_jax.batches import Batch, sample_batch
from oraclead_jax.calibration import calibrate
from oraclead_jax.config import Config
from oraclead_jax.fit import fit
from oraclead_jax.losses import Outputs, loss, pairwise_distances, sls_deviation_loss
from oraclead_jax.network import Decoder, Encoder
from oraclead_jax.scoring import (
    deviation_matrix,
    deviation_score,
    explain,
    root_cause_scores,
    score,
)
from oraclead_jax.state import State
from oraclead_jax.training import init, train_step

__all__ = [
    "Batch",
    "Config",
    "Decoder",
    "Encoder",
    "Outputs",
    "State",
    "calibrate",
    "deviation_matrix",
    "deviation_score",
    "explain",
    "fit",
    "init",
    "loss",
    "pairwise_distances",
    "root_cause_scores",
    "sample_batch",
    "score",
    "sls_deviation_loss",
    "train_step",
]
