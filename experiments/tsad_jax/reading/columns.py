"""`Columns`: which column of a table is what."""

import dataclasses
from numbers import Real

from tsad_common.errors import InputError
from tsad_common.validation import checked
from tsad_jax.defaults import Dates


@dataclasses.dataclass(frozen=True)
class Columns:
    """The roles of a table's columns. Those left as None are recognised.

    Attributes:
        time: The column of times, or a date column and a time column; () if there is none.
        label: The column of labels, which is never a channel.
        channels: The channels, in order.
        ignore: Columns to leave out.
        group: The column that names each row's machine; the command line fits one model each.
        dates: How to read a date such as 03/04/2024.
        max_gap: A longer step in time starts a new run: seconds, or the unit of numeric times.
            By default it is ten usual steps of the training data.
    """

    time: tuple[str, ...] | None = None
    label: str | None = None
    channels: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    group: str | None = None
    dates: Dates | None = None
    max_gap: float | None = None

    def __post_init__(self) -> None:
        for field in ("time", "channels", "ignore"):
            if (names := getattr(self, field)) is not None:
                names = [names] if isinstance(names, str | int) else names
                object.__setattr__(self, field, tuple(str(name).strip() for name in names))
        checked("dates", self.dates, Dates | None)
        if self.max_gap is not None and not (isinstance(self.max_gap, Real) and self.max_gap > 0):
            raise InputError(f"The longest gap must be a number above 0, not {self.max_gap!r}.")
