"""The settings that VACE, OracleAD and CyFA share: the parts that a user may replace."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import optax
from jax import Array

from tsad_common.config import MethodConfig
from tsad_common.errors import InputError
from tsad_common.nn.encoders import apply_encoder
from tsad_common.validation import NonNegative

OF_THE_OPTIMISER = "learning_rate", "weight_decay"


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(MethodConfig):
    """The settings of a method whose parts can be replaced.

    Attributes:
        encoder: A `flax.linen` module in place of the method's `Encoder`.
        optimizer: An Optax transformation in place of the method's optimiser and its schedule.
        extra_loss: A function from the method's `Outputs` to a scalar, which is added to the loss.
        extra_weight: Its weight there.
        own_encoders: The values of `encoder` that choose one of the method's own.
    """

    encoder: Any = dataclasses.field(default=None, hash=False)
    optimizer: optax.GradientTransformation | None = dataclasses.field(default=None, hash=False)
    extra_loss: Callable[[Any], Array] | None = dataclasses.field(default=None, hash=False)
    extra_weight: NonNegative = 1.0

    own_encoders: ClassVar[tuple[str | None, ...]] = (None,)
    trains = True

    def __init_subclass__(cls) -> None:
        cls.__eq__ = _same  # type: ignore[assignment]  # before `dataclass` writes its own

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.encoder, nn.Module) and self.encoder not in self.own_encoders:
            choices = " or ".join(map(str, self.own_encoders))
            self._refuse("encoder", f"{choices}, or a flax.linen module such as MyEncoder()")
        transforms = all(hasattr(self.optimizer, name) for name in ("init", "update"))
        if self.optimizer is not None and (isinstance(self.optimizer, type) or not transforms):
            self._refuse("optimizer", "an Optax transformation, such as optax.lion(3e-4)")
        if self.extra_loss is not None and not callable(self.extra_loss):
            self._refuse("extra_loss", "a function")

    @abstractmethod
    def encoder_input(self, channels: int) -> Array:
        """Two made-up windows, as the encoder takes them of this many `channels`."""

    def probe(self, state: Any) -> Array:
        if "encoder" not in self.parts():
            return super().probe(state)
        windows = self.fitted_as(state).encoder_input(len(state["scaling"]["mean"]))
        variables = state["params"]["encoder"], state["collections"]
        with jax.default_matmul_precision("highest"):
            return apply_encoder(self.encoder, *variables, windows, None)[0][0].ravel()

    def parts(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in ("encoder", "optimizer", "extra_loss")}
        return {name: part for name, part in given.items() if not isinstance(part, str | None)}

    def settings(self) -> dict[str, Any]:
        left_out = {*self.parts(), "optimizer", "extra_loss"}
        left_out |= {"encoder"} if self.encoder is None else set()
        left_out |= {"extra_weight"} if self.extra_loss is None else set()
        return {name: x for name, x in super().settings().items() if name not in left_out}

    def hyper(self) -> dict[str, float]:
        unused = OF_THE_OPTIMISER if self.optimizer else ()
        return {name: x for name, x in super().hyper().items() if name not in unused}

    def _refuse(self, name: str, wanted: str) -> None:
        raise InputError(f"The setting {name} must be {wanted}, not {getattr(self, name)!r}.")


def _same(config: NetworkConfig, other: object) -> bool:
    try:
        return type(config) is type(other) and vars(config) == vars(other)
    except ValueError:  # two modules hold arrays, which do not compare to one truth
        return False
