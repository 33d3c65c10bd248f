"""What the methods share: windows, scaling, training, thresholds, events, metrics, checkpoints."""

from tsad_common import metrics
from tsad_common.checkpoint import Checkpoints, load, save
from tsad_common.errors import FitError, InputError

__all__ = ["Checkpoints", "FitError", "InputError", "load", "metrics", "save"]
