"""What every method's `Config` offers to the code that runs it."""

import dataclasses
import difflib
import math
import numbers
import typing
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from tsad_common.chunks import Context
from tsad_common.errors import InputError

MAX_WINDOW = 4096


@dataclasses.dataclass(frozen=True)
class MethodConfig(ABC):
    """Frozen, hashable settings. `Config()` is the tuned default, `Config.paper()` as published."""

    def __post_init__(self) -> None:
        for name, kind in typing.get_type_hints(type(self)).items():
            object.__setattr__(self, name, _converted(name, getattr(self, name), kind))

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The published method, with any `settings` changed. A baseline has only one form."""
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
    @abstractmethod
    def min_train_rows(self) -> int:
        """Training needs one run at least this long."""

    @property
    def compile_bound(self) -> bool:
        """Whether the method runs no faster for the compiler's costlier optimisations."""
        return False

    @property
    def slow_fit(self) -> bool:
        """Whether training takes long enough to be worth showing and checkpointing."""
        return False

    @property
    def phase(self) -> int:
        """Windows start every this many rows of a run, so a run may be cut only there."""
        return 1

    @property
    def traced(self) -> tuple[str, ...]:
        """The settings that `fit` also takes in `hyper`. They do not affect scoring."""
        return ()

    def split_traced(self) -> tuple[Self, dict[str, float]]:
        """A config and a `hyper`, such that changing only `traced` settings compiles nothing."""
        usual = {field.name: field.default for field in dataclasses.fields(self)}
        hyper = {name: getattr(self, name) for name in self.traced}
        return self.replace(**{name: usual[name] for name in hyper}), hyper

    def suited_to(self, run_lengths: Sequence[int]) -> Self:
        """These settings, with windows shortened where the training runs call for it."""
        return self

    def frozen(self) -> Self:
        """These settings, using no statistics of the scored series."""
        return self

    def replace(self, **settings: Any) -> Self:
        """A copy with some settings changed. Values may be text, as on a command line."""
        refuse_unknown("setting", settings, [field.name for field in dataclasses.fields(self)])
        return dataclasses.replace(self, **settings)

    def require(self, names: str, low: float, high: float = math.inf) -> None:
        """Refuse values outside `low` to `high` in the settings `names`, separated by spaces."""
        for name in names.split():
            value = getattr(self, name)
            if not all(low <= v <= high for v in (value if isinstance(value, tuple) else [value])):
                allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise InputError(f"The setting {name} must be {allowed}, not {value}.")


@dataclasses.dataclass(frozen=True)
class RowConfig(MethodConfig):
    """For a method that judges each row by itself."""

    @property
    def context(self) -> Context:
        return Context(0, 0)

    @property
    def min_rows(self) -> int:
        return 1

    @property
    def min_train_rows(self) -> int:
        return 30


def refuse_unknown(kind: str, given: Mapping[str, Any] | Sequence[str], known: list[str]) -> None:
    """Raise an error that offers the `known` names if `given` holds any other."""
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def _converted(name: str, value: Any, kind: Any) -> Any:
    """`value` as the declared type, so that equal settings hash alike."""
    if typing.get_origin(kind) is tuple:
        parts = value.strip("()[]").split(",") if isinstance(value, str) else value
        if isinstance(parts, Sequence):
            return tuple(_converted(name, part, typing.get_args(kind)[0]) for part in parts)
        wanted = "numbers separated by commas"
    elif typing.get_origin(kind) is Literal:
        if value in typing.get_args(kind):
            return value
        wanted = "one of " + ", ".join(typing.get_args(kind))
    elif kind is bool:
        if (word := str(value).lower()) in ("true", "false", "1", "0"):
            return word in ("true", "1")
        wanted = "true or false"
    else:
        wanted = "a whole number" if kind is int else "a finite number"
        try:
            number = float(value) if isinstance(value, str | numbers.Real) else math.nan
        except ValueError:
            number = math.nan
        if math.isfinite(number) and kind(number) == number:
            return kind(number)
    raise InputError(f"The setting {name} must be {wanted}, not {value!r}.")
