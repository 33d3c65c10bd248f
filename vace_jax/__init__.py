"""VACE (arXiv 2605.23504): normal data traces a smooth path through an embedding space."""

from tsad_common.gaussian import fit_gaussian, mahalanobis_score
from tsad_common.kmeans import spherical_kmeans
from vace_jax.batches import Batch, sample_batch
from vace_jax.calibration import calibrate
from vace_jax.config import Config
from vace_jax.fit import fit
from vace_jax.geometry import geometry
from vace_jax.losses import Outputs, loss, velocity_loss
from vace_jax.network import Encoder
from vace_jax.reference import direction_score
from vace_jax.scoring import embed, explain, score
from vace_jax.state import State
from vace_jax.training import init, train_step

__all__ = [
    "Batch",
    "Config",
    "Encoder",
    "Outputs",
    "State",
    "calibrate",
    "direction_score",
    "embed",
    "explain",
    "fit",
    "fit_gaussian",
    "geometry",
    "init",
    "loss",
    "mahalanobis_score",
    "sample_batch",
    "score",
    "spherical_kmeans",
    "train_step",
    "velocity_loss",
]
