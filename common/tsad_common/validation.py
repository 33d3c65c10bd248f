"""The one validator of settings and study files. A field's annotation states its rule.

msgspec applies the rules. This module adds text from a command line, and messages in plain words.
"""

import dataclasses
import difflib
import functools
import math
import typing
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta
from msgspec import inspect as kinds

from tsad_common.errors import InputError

Count = Annotated[int, Meta(ge=1)]
CountOrZero = Annotated[int, Meta(ge=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]


@dataclasses.dataclass(frozen=True)
class Validated:
    """A frozen dataclass whose fields are checked, and converted so that equal ones hash alike.

    A field with `hash=False` may hold any object, such as a Flax module, and is left as it is.
    """

    def __post_init__(self) -> None:
        hints = _hints(type(self), include_extras=True)
        for name in (field.name for field in dataclasses.fields(self) if field.hash is None):
            object.__setattr__(self, name, checked(name, getattr(self, name), hints[name]))

    def replace(self, /, **settings: Any) -> Self:
        """A copy with some settings changed. Values may be text, as on a command line."""
        refuse_unknown("setting", settings, [field.name for field in dataclasses.fields(self)])
        return dataclasses.replace(self, **settings)


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as the annotated type `kind`, or an `InputError` that says what `name` must be."""
    if isinstance(value, Validated) and kind in type(value).__mro__:
        return value
    info = _type_info(kind)
    try:
        return msgspec.convert(_builtin(value, info), kind, strict=False)
    except TypeError, ValueError, msgspec.ValidationError:
        raise InputError(f"The setting {name} must be {_wanted(info)}, not {value!r}.") from None


def refuse_unknown(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise an error that offers the `known` names if `given` holds any other."""
    for name in given:
        if name not in list(known):
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


_type_info = functools.cache(kinds.type_info)
_hints: Any = functools.cache(typing.get_type_hints)


def _builtin(value: Any, info: kinds.Type) -> Any:
    """Arrays, and text such as ".5" or "1,2", as the Python values that msgspec takes."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(info, kinds.UnionType) and info.includes_none and len(info.types) == 2:
        (inner,) = (kind for kind in info.types if not isinstance(kind, kinds.NoneType))
        as_text = isinstance(value, str) and not isinstance(
            inner, kinds.StrType | kinds.LiteralType
        )
        return (
            None
            if value is None or (as_text and value.lower() == "none")
            else _builtin(value, inner)
        )
    if isinstance(info, kinds.VarTupleType):
        parts = value.strip("()[]").split(",") if isinstance(value, str) else value
        return [_builtin(part, info.item_type) for part in parts]
    if isinstance(value, str) and isinstance(info, kinds.IntType | kinds.FloatType):
        value = float(value)
    # msgspec would also make a nested config of a dictionary, and ignore its misspelt keys.
    if isinstance(info, kinds.DataclassType) or (
        isinstance(value, float) and not math.isfinite(value)
    ):
        raise ValueError
    return value


def _wanted(info: kinds.Type) -> str:
    match info:
        case kinds.IntType(ge=low, le=high) | kinds.FloatType(ge=low, le=high):
            noun = "a whole number" if isinstance(info, kinds.IntType) else "a finite number"
            limits = f" of at least {low}" if high is None else f" from {low} to {high}"
            return noun if low is None else noun + limits
        case kinds.LiteralType(values=choices):
            return "one of " + ", ".join(map(str, choices))
        case kinds.CollectionType(item_type=item, min_length=low, max_length=high):
            values = f"{high} values" if high else "values, at least one" if low else "values"
            return f"a list of {values}{_each(item)}"
        case kinds.DictType(value_type=item):
            return f"a table{_each(item)}"
        case kinds.UnionType(types=options):
            return _wanted(options[0])
        case kinds.DataclassType(cls=cls):
            return f"a {cls.__module__}.{cls.__name__}"
    return {kinds.BoolType: "true or false", kinds.StrType: "text"}.get(type(info), str(info))


def _each(item: kinds.Type) -> str:
    return "" if isinstance(item, kinds.AnyType) else f", with each entry {_wanted(item)}"
