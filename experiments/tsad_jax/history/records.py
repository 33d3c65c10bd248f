"""Telling the user what was not learnt."""

import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd

from tsad_common.errors import listed
from tsad_jax.history.stretches import Stretch

Record = dict[str, Any]

_COLUMNS = ["start", "end", "channels", "why"]
_SHOWN = 5


def records_of(
    stretches: list[Stretch], names: list[str], ends: Callable[[Stretch], list[Any]]
) -> list[Record]:
    """Plain records in order of time. `ends` gives the first and the last time of a stretch."""
    return [
        dict(zip(_COLUMNS, (*ends(x), [names[i] for i in x.channels], x.why), strict=True))
        for x in sorted(stretches)
    ]


def left_out_table(records: list[Record]) -> pd.DataFrame:
    """One row per record: `start`, `end`, `channels` and `why`."""
    return pd.DataFrame(records, columns=_COLUMNS)


def warn_of(records: list[Record]) -> None:
    """One warning for each reason."""
    places: dict[str, list[str]] = {}
    for start, end, channels, why in (record.values() for record in records):
        rows = f"{start}" if start == end else f"{start} to {end}"
        named = f"{listed([repr(name) for name in channels])} at " if channels else ""
        places.setdefault(why, []).append(named + rows)
    for why, own in places.items():
        warnings.warn(f"Left out of training ({why}): {listed(own, _SHOWN)}.", stacklevel=2)
