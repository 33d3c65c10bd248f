"""What the methods share: windows, scaling, training, thresholds, events, metrics, checkpoints."""

from tsad_common import metrics
from tsad_common.backend import plain_kernels
from tsad_common.checkpoint import load, save
from tsad_common.errors import FitError, InputError
from tsad_common.training.checkpoints import Checkpoints

__all__ = ["Checkpoints", "FitError", "InputError", "load", "metrics", "plain_kernels", "save"]
