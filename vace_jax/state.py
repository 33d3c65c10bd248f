"""What `fit` learns."""

from typing import NotRequired, TypedDict

from jax import Array

from tsad_common.evidence import Relation
from tsad_common.gaussian import Gaussian
from tsad_common.nn.weights import Params
from tsad_common.scaling import Scaling


class Bank(TypedDict):
    """Typical directions of the training data, in an array of fixed capacity.

    Attributes:
        members: Vectors of length 1, [K, D].
        mask: Which of them exist, [K].
    """

    members: Array
    mask: Array


class Reference(TypedDict):
    """What normal patches look like.

    Attributes:
        embedding: The Gaussian of their embeddings, unless `position` is "bank".
        core_set: Some of their embeddings, if it is.
        velocity: The prototypes of the directions in which they move.
        level: Each channel's Gaussian of its long and its short features; the means are [2, C, E].
        relation: How the channels move together.
    """

    embedding: NotRequired[Gaussian]
    core_set: NotRequired[Bank]
    velocity: Bank
    level: Gaussian
    relation: Relation


class Spread(TypedDict):
    """How a part of the score is distributed over patches. All three are scalars.

    Attributes:
        mean: Its mean, which stands in where a patch has no value.
        origin: What normalising subtracts, as the setting `fusion` decides.
        unit: What normalising then divides by.
    """

    mean: Array
    origin: Array
    unit: Array


class Trained(TypedDict):
    """The trained encoder, with all that it takes to embed a series.

    Attributes:
        scaling: The statistics of each channel in training.
        params: The parameters of the `encoder`.
        collections: Its other Flax variables, such as `batch_stats`.
        level_filters: What makes features of each channel's level, [7, C, E]: the depthwise layer's
            filters, or random ones if the encoder has no such layer.
        patch_rows: As many entries as a patch has rows after any shortening. Scoring must know that
            number while it is traced, so it is kept as a shape.
    """

    scaling: Scaling
    params: Params
    collections: Params
    level_filters: Array
    patch_rows: Array


class State(Trained):
    """A fitted VACE: the fields of `Trained`, and those that turn embeddings into scores.

    Attributes:
        reference: What normal patches look like.
        channel_weights: The weight of each channel's long, short and relation evidence, [3, C].
        outlier_weights: Scales each channel's surprise in a single row to 1 at its limit, [C].
        calibration: The held-out `Spread` of the `position` and of the `direction`.
        threshold: A row raises an alarm when its score is above this scalar.
    """

    reference: Reference
    channel_weights: Array
    outlier_weights: Array
    calibration: dict[str, Spread]
    threshold: Array
