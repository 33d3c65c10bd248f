"""OracleAD (arXiv 2510.16511): a fault breaks a channel's dynamics, then its usual relations."""

from oraclead_jax.config import Config
from oraclead_jax.fit import Batch, fit, init, train_step
from oraclead_jax.losses import pairwise_distances, sls_deviation_loss
from oraclead_jax.network import Decoder, Encoder
from oraclead_jax.scoring import (
    deviation_matrix,
    deviation_score,
    explain,
    root_cause_scores,
    score,
)
from oraclead_jax.state import State

__all__ = [
    "Batch",
    "Config",
    "Decoder",
    "Encoder",
    "State",
    "deviation_matrix",
    "deviation_score",
    "explain",
    "fit",
    "init",
    "pairwise_distances",
    "root_cause_scores",
    "score",
    "sls_deviation_loss",
    "train_step",
]
