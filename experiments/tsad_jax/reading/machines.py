"""Noticing that a table holds several series side by side: of machines, or of sensors."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_jax.reading.cell_values import kind_of
from tsad_jax.reading.columns import plain
from tsad_jax.reading.intervals import is_even
from tsad_jax.reading.states import SWITCHES
from tsad_jax.reading.time_columns import stamps
from tsad_jax.reading.times import as_seconds

_MACHINE = re.compile(r"(machine|device|host|asset|sensor|tag|entity) ?(id|name|no|index)?")
_UNEVEN = 1.3  # the usual step before one series' rows, over that before another's
_FEWEST_ROWS, _ROWS_TO_A_SERIES, _SERIES_SAMPLED = 4, 10, 5
# Shares of the rows
_OFTEN_REPEATED, _SELDOM, _OFTEN_CHANGED, _SMOOTHER = 0.4, 0.02, 0.2, 0.7


def refuse_machines(
    frame: pd.DataFrame, times: Sequence[str], names: list[str], wary: bool = True
) -> None:
    """Refuse a table in which one of the columns `names` tells several series apart.

    Unless times repeat, or the column has a machine's name, that is looked for only if `wary`.
    """
    if not times or not names or len(frame) < _FEWEST_ROWS:
        return
    # Rows that come twice as a whole are those of exports that overlap.
    if repeats(frame, times) and repeats(frame := frame.drop_duplicates([*times, *names]), times):
        most = frame.groupby(list(times)).size().max()
        few = [n for n in names if frame[n].dtype.kind != "f" and frame[n].nunique() <= 2 * most]
        found = [name for name in few if frame.duplicated([*times, name]).mean() < _SELDOM]
    else:
        found = taking_turns(
            frame, times, [n for n in names if wary or _MACHINE.fullmatch(plain(n))]
        )
    if found:
        raise InputError(
            f"The rows of each {found[0]!r} run side by side in time, as if the table held several "
            f"machines. For one model each, add --group {found[0]!r}; if it is one series, "
            "--ignore it or list the --channels. If it names sensors, call it tag, and their "
            "readings value."
        )


def repeats(frame: pd.DataFrame, times: Sequence[str]) -> bool:
    """Whether much of `frame` repeats an earlier row in the columns `times`."""
    return bool(times) and frame.duplicated(list(times)).mean() >= _OFTEN_REPEATED


def taking_turns(frame: pd.DataFrame, times: Sequence[str], names: list[str]) -> list[str]:
    """Those of the columns `names` whose values name series that interleave in time."""
    if not (names := [name for name in names if _may_name_series(frame[name])]):
        return []
    if (seconds := as_seconds(stamps(frame, times), None, "month-first")[0]) is None:
        return []
    order = np.argsort(seconds, kind="stable")
    seconds, readings = (
        seconds[order],
        frame.select_dtypes("floating").iloc[order, :_SERIES_SAMPLED],
    )

    def interleaves(name: str) -> bool:
        places = pd.factorize(frame[name])[0]
        in_blocks = np.count_nonzero(np.diff(places)) <= 2 * places.max()
        if np.mean(np.diff(places := places[order]) != 0) < _OFTEN_CHANGED:
            return False
        if in_blocks:
            return True
        # A state or a counter may change as often. But a series has a clock of its own, and either
        # leaves the rows uneven, or has readings that are smoother by themselves than together.
        named = bool(_MACHINE.fullmatch(plain(name)))
        own = (seconds[places == i] for i in range(places.max() + 1)[:_SERIES_SAMPLED])
        clocked = all(map(is_even, own))
        steps = pd.Series(np.diff(seconds)).groupby(places[1:]).median()
        uneven = not is_even(seconds) or steps.max() > _UNEVEN * steps.min()
        apart, together = readings.groupby(places).diff().abs(), readings.diff().abs()
        smoother = bool((apart.mean() < _SMOOTHER * together.mean()).any())
        return named + clocked + bool(smoother or (uneven and clocked)) >= 2

    return list(filter(interleaves, names))


def _may_name_series(column: pd.Series) -> bool:
    if column.dtype.kind in "fb" or column.isna().mean() > _SELDOM:
        return False
    values = column.dropna().unique()
    if not 1 < len(values) <= len(column) / _ROWS_TO_A_SERIES:
        return False
    if column.dtype.kind in "iu":
        return True
    return kind_of(column) != "numbers" and not {str(x).lower() for x in values} & SWITCHES.keys()
