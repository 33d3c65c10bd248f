"""Telling a table's channels from its time, label and row-number columns."""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tsad_common.errors import InputError, listed
from tsad_common.validation import refuse_unknown
from tsad_jax.reading.cell_values import holds_label_words, kind_of
from tsad_jax.reading.columns import Columns, plain
from tsad_jax.reading.machines import refuse_machines
from tsad_jax.reading.time_columns import (
    TIME_NAME,
    holds_dates,
    is_time,
    refuse_other_clocks,
    runs,
    ticks,
    time_columns,
    with_times,
)

MAX_CHANNELS = 2048

_ROW_NUMBER = re.compile(r"|row|index|id|idx|no\.?|nr\.?|#|n|sample|step|record|unnamed: \d+")
# In order of preference, for a table that has several.
_LABELS = (
    *("label", "labels", "anomaly", "is anomaly", "anomaly label"),
    *("attack", "normal/attack", "att flag", "attack flag", "anomaly flag", "is attack"),
    *("attack label", "ground truth", "changepoint"),
)
_COLUMNS_SHOWN, _MOSTLY_RISING = 30, 0.95


def find_roles(frame: pd.DataFrame, named: bool, given: Columns, fitted: Columns | None) -> Columns:
    """The role of each column: as `given`, else as when a model was `fitted`, else recognised.

    A warning names each column that is left out without the user or the model having said so.
    """
    times = time_columns(frame, named, given, fitted)
    if given.label is not None:
        refuse_unknown("column", [given.label], list(frame))
    known = fitted.channels if fitted and named and fitted.channels else given.channels
    running = [given.running] if given.running and not fitted else []
    refuse_unknown("column", running, list(frame))
    if known and running and running[0] not in known:
        known = (*known, *running)
    no_labels = [*(known or ()), *given.ignore, *running]
    label = given.label or label_name(frame.drop(columns=no_labels, errors="ignore"))
    if fitted is None:
        refuse_unknown("column", [*given.ignore, *(given.channels or ())], list(frame))
        if len(set(known or ())) < len(known or ()):
            raise InputError(f"The channels {listed(known or ())} name a column twice.")
    elif fitted.label in frame and named == (fitted.channels is not None):
        label = label or fitted.label
    ignore = given.ignore or (fitted.ignore if fitted else ())
    if fitted and not given.group and fitted.group in frame and frame[fitted.group].nunique() > 1:
        raise InputError(f"The model is one machine's, but {fitted.group!r} names several.")
    spoken_for = {*times, label, *ignore, given.group, fitted and fitted.group}
    rest = [name for name in frame if name not in spoken_for]
    if known:
        positions(known, list(frame))
        channels, chosen = known, set(rest if given.channels else known)
        why = {name: "not in the model" for name in rest if name not in chosen}
    else:
        reasons = {name: no_channel(frame[name], name == frame.columns[0]) for name in rest}
        why = {name: reason for name, reason in reasons.items() if reason}
        rest = [name for name in rest if name not in why]
        why |= {name: "text" for name in rest if kind_of(frame[name]) == "text"}
        why = {name: reason for name, reason in why.items() if name not in running}
        channels = tuple(name for name in rest if name not in why)
    unknown = [name for name in rest if name not in (*(known or ()), *running)]
    if unknown and not given.group and not given.channels and given.time != ():
        refuse_machines(*with_times(frame, times), unknown, wary=fitted is None)
    if given.time is None and not known:
        places = positions(channels, list(frame))
        between = set(frame.columns[min(places, default=0) : max(places, default=0)])
        refuse_other_clocks(frame, times, [name for name in why if name in between])
    warn_of_left_out(why)
    check_count(len(channels))
    # Unnamed columns have nothing but their places to tell them apart next time.
    roles = {*times, label, *channels, given.group}
    ignore = tuple(dict.fromkeys([*ignore, *(name for name in frame if name not in roles)]))
    return dataclasses.replace(given, time=times, label=label, channels=channels, ignore=ignore)


def warn_of_left_out(why: Mapping[str, str]) -> None:
    """Name the columns that are not read, each with its reason."""
    if named := [f"{name!r} ({reason})" for name, reason in why.items()]:
        warnings.warn(f"Columns that are left out: {listed(named, _COLUMNS_SHOWN)}.", stacklevel=3)


def label_name(frame: pd.DataFrame) -> Any:
    """The column of `frame` whose name, or else whose words, say that it holds labels; or None."""
    found = {plain(name): name for name in frame.columns}
    by_words = (name for name, column in frame.items() if holds_label_words(column))
    return next(itertools.chain((found[n] for n in _LABELS if n in found), by_words), None)


def has_role(name: str) -> bool:
    """Whether `name` is that of a time, label or row-number column."""
    return bool(TIME_NAME.fullmatch(plain(name))) or plain(name) in (*_LABELS, "row", "index")


def positions(wanted: Sequence[str], names: list[str]) -> list[int]:
    """Where each of a model's channels stands among `names`."""
    places = {name: i for i, name in enumerate(names)}
    if missing := [repr(name) for name in wanted if name not in places]:
        raise InputError(
            f"The model was fitted on {len(wanted)} channels, but the data lacks {len(missing)} of "
            f"them: {listed(missing)}. Give the same channels as in training."
        )
    return [places[name] for name in wanted]


def check_count(channels: int) -> None:
    """Refuse a channel count outside the limits."""
    if not 1 <= channels <= MAX_CHANNELS:
        raise InputError(
            f"The data has {channels} channels; from 1 to {MAX_CHANNELS} are supported. "
            "Each row must be one moment, and each channel one numeric column."
        )


def no_channel(column: pd.Series, first: bool) -> str | None:
    """Why a column is no channel, if it is none."""
    name = plain(column.name)
    if name in _LABELS:
        return "another label"
    rises = ticks if name == "t" else runs  # T may be a temperature that climbs
    if holds_dates(column) or (is_time(column) and (rises(column) or column.nunique() < 2)):
        return "another time"
    if _ROW_NUMBER.fullmatch(name) and pd.api.types.is_numeric_dtype(column):
        steps = column.astype(float).diff().iloc[1:]
        if (steps > 0).mean() > _MOSTLY_RISING or (steps < 0).all():
            return "row numbers"
    return "row numbers" if first and ticks(column) else None
