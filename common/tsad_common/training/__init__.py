"""How a network is trained: its `state`, one `step`, the `loop`, and `fitting` as a whole."""

from tsad_common.training.state import Progress, TrainState

__all__ = ["Progress", "TrainState"]
