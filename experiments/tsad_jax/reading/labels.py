"""Giving each scored row its label, from a column of labels or from ranges of time."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.errors import InputError
from tsad_common.validation import refuse_unknown
from tsad_jax.defaults import Dates
from tsad_jax.reading import roles
from tsad_jax.reading.cell_values import as_labels
from tsad_jax.reading.columns import Columns, plain
from tsad_jax.reading.frames import as_table, has_names, with_names
from tsad_jax.reading.time_columns import is_time, stamps, time_columns
from tsad_jax.reading.times import DAY, EARLIEST_EPOCH, Floats, as_seconds

_EDGES = [
    re.compile(rf"(\w+ )?({words})( ?(time(stamp)?|date(time)?|row|index|at))?")
    for words in ("start|from|begin|first", "end|to|until|stop|last")
]


def labels_for(
    scored: pd.DataFrame, labelled: pd.DataFrame, label: str | None, dates: Dates | None
) -> tuple[Floats, Any]:
    """The label of each row of `scored`, NaN if unknown; and the channels of `labelled`, if any."""
    named = has_names(labelled)
    labelled = with_names(labelled, named)
    if label is not None:
        refuse_unknown("column", [label], list(labelled))
    label = label or roles.label_name(labelled)
    edges = [next((n for n in labelled if x.fullmatch(plain(n))), None) for x in _EDGES]
    if not named and labelled.shape[1] == 2 and all(is_time(x) for _, x in labelled.items()):
        edges = list(labelled)
    if all(edges) and len(labelled) != len(scored):
        ranges = labelled if label is None else labelled[as_labels(labelled[label]) != 0]
        return _in_ranges(scored, ranges[edges[0]], ranges[edges[1]], dates), None
    if (label := label or (labelled.columns[0] if labelled.shape[1] == 1 else None)) is None:
        raise InputError(
            "There is no label column. Name it with --label, or give ranges in columns named start "
            "and end."
        )
    others = labelled.drop(columns=label)
    return _paired(scored, others, as_labels(labelled[label]), dates), _channels(others)


def _paired(
    scored: pd.DataFrame, others: pd.DataFrame, marks: Floats, dates: Dates | None
) -> Floats:
    """Labels go with scores by time where both have times, and otherwise by place."""
    if "time" in scored and (times := time_columns(others, True, Columns(), None)):
        ours, theirs = pd.Index(scored["time"]), stamps(others, times)
        if ours.astype(str).str.strip().equals(theirs.astype(str).str.strip()):
            return marks
        seconds = [as_seconds(own, dates, "month-first")[0] for own in (ours, theirs)]
        if seconds[0] is not None and seconds[1] is not None:
            found = pd.Series(marks).groupby(seconds[1].round(3)).max()
            if np.isin(seconds[0].round(3), found.index).any():
                return found.reindex(seconds[0].round(3)).to_numpy()
    if len(marks) != len(scored):
        raise InputError(f"There are {len(marks):,} labels for {len(scored):,} scores.")
    return marks


def _in_ranges(
    scored: pd.DataFrame, starts: pd.Series, ends: pd.Series, dates: Dates | None
) -> Floats:
    """1 from each start to its end, both included."""
    rows, firsts, lasts = placed_ranges(scored, starts, ends, dates)
    begun: NDArray[np.intp] = np.sort(firsts).searchsorted(rows, "right")
    marks = begun > np.sort(lasts).searchsorted(rows, "left")
    if len(firsts) and not marks.any():
        raise InputError("No range holds a scored row. Give them in the times of the scores.")
    return marks.astype(float)


def placed_ranges(
    scored: pd.DataFrame, starts: pd.Series, ends: pd.Series, dates: Dates | None
) -> tuple[Floats, Floats, Floats]:
    """The rows, starts and ends as numbers on one scale. An end that is a date includes its day."""
    rows, order = np.arange(len(scored), dtype=float), None
    if "time" in scored:
        seconds, order = as_seconds(pd.Index(scored["time"]), dates)
        rows = rows if seconds is None else seconds
    edges = as_seconds(pd.Index(pd.concat([starts, ends])), dates or order, order)[0]
    if edges is not None:  # a range without an end is still going on
        edges = np.where(np.r_[np.zeros(len(starts), bool), ends.isna()], np.nanmax(rows), edges)
    if edges is None or np.isnan(edges).any():
        raise InputError("Each range needs a start and an end: two times, or two row numbers.")
    numbered = starts.dtype.kind in "iuf" and edges[: len(starts)].max(initial=0) < EARLIEST_EPOCH
    if (
        numbered
        and "time" in scored
        and (scored["time"].dtype.kind not in "iuf" or rows[0] > EARLIEST_EPOCH)
    ):
        rows = np.arange(len(scored), dtype=float)
    firsts, lasts = np.split(edges, 2)
    if ends.dtype.kind not in "iufM" and lasts.max(initial=0) > EARLIEST_EPOCH:
        lasts = lasts + (DAY - 1e-3) * (ends.astype(str).str.strip().str.len() <= 10).to_numpy()
    if (backwards := firsts > lasts).any():
        raise InputError(f"The range from {starts.iloc[backwards.argmax()]} ends before it starts.")
    return rows, firsts, lasts


def _channels(frame: pd.DataFrame) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # only a period is taken from them
            return as_table(frame, Columns(time=())).values if frame.shape[1] else None
    except InputError:
        return None
