"""What every method's `Config` offers to the code that runs it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array
from msgspec import Meta

from tsad_common.backend import quick_compiling
from tsad_common.chunks import Context
from tsad_common.validation import Validated

MAX_WINDOW = 4096
Length = Annotated[int, Meta(ge=1, le=MAX_WINDOW)]
Holdout = Annotated[float, Meta(ge=0.05, le=0.5)]


@dataclasses.dataclass(frozen=True)
class MethodConfig(Validated, ABC):
    """Frozen, hashable settings. `Config()` is the tuned default, `Config.paper()` as published.

    A subclass is a frozen dataclass. Its fields are the settings, and are checked against their
    annotations. Its other members tell `Detector` how to run the method.

    Attributes:
        traced: The settings that `fit` also takes in `hyper`. They do not affect scoring.
        extras: The functions beyond the contract that `Detector` may call.
        diagnostics: The names in `FitInfo.diagnostics`, which a study may take as metrics.
        trains: Whether `fit` takes `start`, `validation` and `callback`.
        takes_skip: Whether `score` takes `skip`, a number of first rows that are only context.
        compile_bound: Whether the method runs no faster for the compiler's costlier optimisations.
    """

    traced: ClassVar[tuple[str, ...]] = ()
    extras: ClassVar[tuple[str, ...]] = ()
    diagnostics: ClassVar[tuple[str, ...]] = ()
    trains: ClassVar[bool] = False
    takes_skip: ClassVar[bool] = False
    compile_bound: ClassVar[bool] = False

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The published method. Where a method has only one form, this is its default.

        Args:
            **settings: Settings to change from that preset.
        """
        return cls().replace(**settings)

    @property
    @abstractmethod
    def context(self) -> Context:
        """The rows before and after a row that its score depends on."""

    @property
    @abstractmethod
    def min_rows(self) -> int:
        """The length of the shortest run that can be scored."""

    @property
    def full_rows(self) -> int:
        """A shorter run is judged by shorter windows than usual, and is not trained on."""
        return self.min_rows

    @property
    @abstractmethod
    def min_train_rows(self) -> int:
        """Training needs one run at least this long."""

    @property
    def min_validation_rows(self) -> int:
        """A validation curve needs one run at least this long."""
        return self.full_rows

    @property
    def slow_fit(self) -> bool:
        """Whether training takes long enough to be worth showing and checkpointing."""
        return False

    @property
    def phase(self) -> int:
        """Windows start every this many rows of a run, so a run may be cut only there."""
        return 1

    def settings(self) -> dict[str, Any]:
        """The form in which models and jobs store these settings, and which `replace` takes."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def parts(self) -> dict[str, Any]:
        """The settings that are the user's own code. `settings` leaves them out."""
        return {}

    def probe(self, state: Any) -> Array:
        """What the user's encoder makes of a made-up window, by which to know it again."""
        return jnp.zeros(0)

    def compiler_options(self) -> dict[str, Any]:
        """What to tell XLA when the host compiles this method for the default device."""
        return quick_compiling() if self.compile_bound and not self.parts() else {}

    def hyper(self) -> dict[str, float]:
        """The values of the `traced` settings."""
        return {name: getattr(self, name) for name in self.traced}

    def static(self) -> Self:
        """These settings with the `traced` ones at their defaults, which share one program."""
        default = type(self)()
        return self.replace(**{name: getattr(default, name) for name in self.hyper()})

    def suited_to(self, run_lengths: Sequence[int]) -> Self:
        """These settings, with windows shortened where the training runs call for it.

        Args:
            run_lengths: The number of rows in each run of the training data.
        """
        return self

    def fitted_as(self, learned: Mapping[str, Any]) -> Self:
        """These settings as `suited_to` left them for a state, or for a run's statistics."""
        return self

    def frozen(self) -> Self:
        """These settings, using no statistics of the scored series."""
        return self


@dataclasses.dataclass(frozen=True)
class RowConfig(MethodConfig):
    """For a method that judges each row by itself."""

    context = Context(0, 0)
    min_rows = 1
    min_train_rows = 30
