"""What `fit` keeps."""

from typing import TypedDict

from jax import Array

from tsad_common import contract
from tsad_common.evidence import Parts


class Bank(TypedDict):
    """The training windows of one length.

    Attributes:
        members: Their `level` statistics and their `path`, as far as they are used, [C, D, K].
        mask: Which of them exist, [K].
        units: What each channel's level statistics are divided by, [C, D, 1].
        trust: Each channel's weight, which is less for a switch, [C].
        usable: Whether the training rows held this length often enough.
    """

    members: Parts
    mask: Array
    units: Array
    trust: Array
    usable: Array


class CalibratedBank(Bank):
    """A `Bank`, with the usual distances of held-out windows from it.

    Attributes:
        weights: For each description, one over each channel's usual squared distance, [C].
        usual: For each description, the usual distance over all channels.
    """

    weights: Parts
    usual: Parts


class State(contract.State):
    """A fitted knn, beside its `scaling` and `threshold`.

    Attributes:
        scales: The bank of each window length, under that length as text.
    """

    scales: dict[str, CalibratedBank]
