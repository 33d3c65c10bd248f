"""Dataclasses of arrays as JSON can hold them, and back. Nothing is pickled."""

import base64
from typing import Any

import msgspec
import numpy as np


def as_plain(value: Any) -> Any:
    """`value` with its dataclasses as dictionaries, and each array as one that holds its bytes."""
    if isinstance(value, np.ndarray):
        data = base64.b64encode(value.astype(value.dtype.newbyteorder("<")).tobytes()).decode()
        return {"array": data, "type": value.dtype.name, "shape": list(value.shape)}
    if hasattr(value, "__dataclass_fields__"):
        return {name: as_plain(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, list | tuple):
        return [as_plain(x) for x in value]
    return value.item() if isinstance(value, np.generic) else value


def from_plain[T](plain: Any, kind: type[T]) -> T:
    """The value of this `kind` that `as_plain` was given."""
    return msgspec.convert(_with_arrays(plain), kind, dec_hook=lambda _, x: np.asarray(x))


def _with_arrays(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_with_arrays(x) for x in plain]
    if not isinstance(plain, dict):
        return plain
    if plain.keys() == {"array", "type", "shape"}:
        kind = np.dtype(plain["type"])
        found = np.frombuffer(base64.b64decode(plain["array"]), kind.newbyteorder("<"))
        return found.astype(kind).reshape(plain["shape"])
    return {name: _with_arrays(x) for name, x in plain.items()}
