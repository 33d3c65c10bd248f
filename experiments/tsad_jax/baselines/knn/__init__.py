"""knn: how far each channel's windows lie from their nearest training windows."""

from tsad_jax.baselines.knn.config import Config
from tsad_jax.baselines.knn.fit import fit
from tsad_jax.baselines.knn.scoring import explain, score

__all__ = ["Config", "explain", "fit", "score"]
