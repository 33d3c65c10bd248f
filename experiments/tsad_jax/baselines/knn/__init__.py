"""knn: how far each channel's windows lie from their nearest training windows."""

from tsad_jax.baselines.knn.config import Config
from tsad_jax.baselines.knn.fit import fit
from tsad_jax.baselines.knn.scoring import explain, score
from tsad_jax.baselines.knn.state import State

__all__ = ["Config", "State", "explain", "fit", "score"]
