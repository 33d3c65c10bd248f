"""`Columns`: which column of a table is what, and how its cells and times are read."""

import contextlib
import dataclasses
import datetime
import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_common.validation import checked
from tsad_jax.defaults import Dates, Decimal

_ALWAYS_STORED = "time", "label", "channels", "ignore", "group", "dates", "max_gap"


def _by_channel() -> Any:
    return dataclasses.field(default_factory=dict, hash=False)


@dataclasses.dataclass(frozen=True)
class Columns:
    """The roles of a table's columns. Those left as None are recognised.

    A fit fills in the rest, and adds what it learnt as `states`, `units` and `held`.

    Attributes:
        time: The column of times, or a date column and a time column; () if there is none.
        label: The column of labels, which is never a channel.
        channels: The channels, in order.
        ignore: Columns to leave out.
        group: The column that names each row's machine; the command line fits one model each.
        dates: How to read a date such as 03/04/2024; "serial" for a spreadsheet's count of days.
        max_gap: A longer step in time starts a new run: seconds, or the unit of numeric times.
            By default it is ten usual steps of the training data.
        every: Resample to this interval: a text such as "5min", a `Timedelta`, or a number in the
            unit of `max_gap`.
        means: Whether resampling takes the mean of each interval, and not one reading of it.
        decimal: The decimal mark, "." or ",", for numbers such as 1,234 that do not show it.
        states: For each channel of words, the number that stands for each word.
        units: For each channel that has one, the unit that is written in its cells.
        held: For each channel that is logged seldom, for how many rows a reading holds.
        running: The channel that says when the machine runs. Stopped rows are not learnt.
    """

    time: tuple[str, ...] | None = None
    label: str | None = None
    channels: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    group: str | None = None
    dates: Dates | None = None
    max_gap: float | None = None
    every: Any = None
    means: bool = False
    decimal: Decimal | None = None
    states: Mapping[str, Mapping[str, float]] = _by_channel()
    units: Mapping[str, str] = _by_channel()
    held: Mapping[str, int] = _by_channel()
    running: str | None = None

    def __post_init__(self) -> None:
        for field in ("time", "channels", "ignore"):
            if (names := getattr(self, field)) is not None:
                names = [names] if isinstance(names, str | int) else names
                object.__setattr__(self, field, tuple(str(name).strip() for name in names))
        for field in ("label", "group", "running"):
            if (name := getattr(self, field)) is not None:
                object.__setattr__(self, field, str(name).strip())
        for field, kind in (("dates", Dates), ("decimal", Decimal)):
            if (value := getattr(self, field)) is not None:
                checked(field, value, kind)
        if self.max_gap is not None and not (isinstance(self.max_gap, Real) and self.max_gap > 0):
            raise InputError(f"The longest gap must be a number above 0, not {self.max_gap!r}.")
        if self.every is not None:
            object.__setattr__(self, "every", _as_interval(self.every))

    @property
    def named(self) -> list[str]:
        """The columns that were given a role."""
        names = *(self.time or ()), self.label, *(self.channels or ()), *self.ignore, self.group
        return [name for name in names if name is not None]

    def stored(self) -> dict[str, Any]:
        """The fields that a saved model keeps."""
        return {name: x for name, x in vars(self).items() if x or name in _ALWAYS_STORED}


def plain(name: Any) -> str:
    """A column's name as it is compared with those of the roles."""
    return str(name).replace("_", " ").strip().lower()


def _as_interval(every: Any) -> float:
    seconds = math.nan
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if isinstance(every, str) and re.search(r"[a-zA-Z:]\D*$|:", every):
            seconds = pd.Timedelta(re.sub(r"(?<=\d)d$", "D", every.strip())).total_seconds()
        elif isinstance(every, datetime.timedelta | np.timedelta64):
            seconds = pd.Timedelta(every).total_seconds()
        else:
            seconds = float(every)
    if not 0 < seconds < math.inf:
        raise InputError(f"--every takes an interval such as 30s, 5min or 1h, not {every!r}.")
    return seconds
