"""Tables that hold one reading to a row, as historians export them."""

import re
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import tsad_jax.reading.roles as roles
from tsad_common.errors import InputError
from tsad_jax.reading.cell_values import as_labels, kind_of
from tsad_jax.reading.columns import Columns, plain
from tsad_jax.reading.intervals import is_even, quiet_phase, usual_step
from tsad_jax.reading.machines import repeats, taking_turns
from tsad_jax.reading.time_columns import is_time, stamps
from tsad_jax.reading.times import as_seconds

_TAG = re.compile(
    r"(tag|sensor|variable|metric|channel|parameter|signal|item|field|point|entity|topic|series"
    r"|register|metadata)(id|index|no|number)?(name)?|name|key|id|measurement"
)
_VALUES = ("value", "reading", "val", "pv")
_BESIDE = re.compile(r"|table|.*(value|reading|val|pv|id)|min(imum)?|max(imum)?|count|std(dev)?")
_QUALITY = re.compile(r"quality|status|flag|table|result|type")
_FEW_VALUES, _MOST_COLUMNS, _MOST_CELLS = 8, 20, 1 << 27
_REPEATS_ALLOWED, _A_SERIES_SHARE = 0.1, 0.1
_READINGS_TO_SHOW_A_CLOCK, _AS_FAST = 8, 1.1


def find_long_form(
    frame: pd.DataFrame, times: Sequence[str], given: Columns
) -> tuple[str, str] | None:
    """The tag and the value column, if `frame` is such a table."""
    if not times or frame.shape[1] > _MOST_COLUMNS:
        return None
    others = (*times, *given.ignore, given.group, given.label or roles.label_name(frame))
    rest = [n for n in frame if n not in others and not roles.no_channel(frame[n], first=False)]
    if len(rest) < 2 or set(given.channels or ()) & set(rest):
        return None
    names, keys = {n: _squeezed(n) for n in rest}, [*times, *filter(None, [given.group])]
    text = [name for name in rest if kind_of(frame[name]) != "numbers"]
    repeating = repeats(frame, keys)

    def tells_apart(tag: str) -> bool:
        if repeating:
            return (
                frame.drop_duplicates([*keys, *rest]).duplicated([*keys, tag]).mean()
                <= _REPEATS_ALLOWED
            )
        return not given.group and bool(taking_turns(frame, times, [tag]))

    tags = sorted(
        (n for n in rest if _TAG.fullmatch(names[n])), key=lambda n: "measure" in names[n]
    )
    tags = [n for n in tags if n in text or (_is_whole(frame[n]) and (repeating or tells_apart(n)))]
    values = [name for name in rest if names[name] in _VALUES]
    values += [name for name in rest if names[name] == "state"]
    # Beside the value may stand a unit, a quality code or its extremes, but not another sensor.
    varied = [n for n in rest if n not in (*text, *tags) and frame[n].nunique() > _FEW_VALUES]
    if tags and values and all(n in values or _BESIDE.fullmatch(names[n]) for n in varied):
        return tags[0], values[0]
    numbers = varied or [name for name in rest if name not in text]
    if not (text and len(numbers) == 1 and len(rest) <= len(text) + 2):
        return None
    tag = max(text, key=lambda name: frame[name].nunique())
    if not tells_apart(tag):
        return None
    if not repeating:
        message = (
            f"Each value of {tag!r} is taken for a sensor with its readings in {numbers[0]!r}."
        )
        warnings.warn(f"{message} If that is wrong, list the --channels.", stacklevel=2)
    return tag, numbers[0]


def widened(
    pieces: Iterable[pd.DataFrame], times: Sequence[str], tag: str, value: str, given: Columns
) -> pd.DataFrame:
    """The readings as one column per tag, and one row per scan of the tags."""
    long, group = pd.concat(pieces, ignore_index=True), [*filter(None, [given.group])]
    label = given.label or roles.label_name(long)
    spoken_for = {*group, *times, tag, value, label, *given.ignore}
    others = [name for name in long if name not in spoken_for]
    long = long[long[tag].notna()]
    if long.empty:
        raise InputError(f"The column {tag!r}, which should name each reading's tag, is empty.")
    long = long.assign(**{tag: _names(long, tag, others, group)})
    long = long.drop_duplicates([*group, *times, tag, value])  # exports may overlap
    columns, tags = pd.factorize(long[tag])
    roles.check_count(len(tags))
    roles.warn_of_left_out({name: "neither tag nor value" for name in others if name})
    if repeats(long, [*group, *times, tag]):
        raise _several_machines(tag, "the column that tells them apart with --group")
    scans, fast = _scans(long, times, columns, given)
    keys = [*(long[name] for name in group), scans]
    # A second reading of one tag in a scan, as in a clock change, makes a second row.
    again = long.groupby([*keys, columns], dropna=False).cumcount().to_numpy()
    rows = long.groupby([*keys, again], sort=False, dropna=False).ngroup().to_numpy()
    if (count := rows.max() + 1) * len(tags) > max(_MOST_CELLS, 8 * len(long)):
        raise InputError(f"{len(tags)} tags at {count:,} times are too many. Export fewer tags.")
    source = np.full((len(tags), count), -1)
    source[columns, rows] = np.arange(len(long))
    # A row has the time of the fastest tag's reading, or else that of its first.
    firsts = np.unique(rows, return_index=True)[1]
    if len(fast):
        firsts = np.where(source[fast[0]] >= 0, source[fast[0]], firsts)
        first, second = np.argsort(scans[firsts], kind="stable")[:2]
        late = fast[source[fast, first] < 0]  # the export began in the middle of a scan
        source[late, first] = -1 if group else source[late, second]
    wide = long[[*group, *times]].iloc[firsts].reset_index(drop=True)
    if label in long:
        wide[label] = pd.Series(as_labels(long[label])).groupby(rows).max()
    readings = long[value].array
    cells = {name: readings.take(source[i], allow_fill=True) for i, name in enumerate(tags)}
    return pd.concat([wide, pd.DataFrame(cells)], axis=1)


def _squeezed(name: str) -> str:
    return plain(name).replace(" ", "")


def _is_whole(column: pd.Series) -> bool:
    return column.dtype.kind in "iu" or (column.dtype.kind == "f" and not (column % 1 > 0).any())


def _names(long: pd.DataFrame, tag: str, others: list[str], group: list[str]) -> pd.Series:
    """Each reading's channel. No other column may split a tag into several series."""
    names = long[tag].astype(str).str.strip().str.removesuffix(".0")
    for other in others:
        if _QUALITY.search(plain(other)) or is_time(long[other]):
            continue
        if (
            not 1 < long[other].nunique() <= _A_SERIES_SHARE * len(long)
            or long[other].dtype == float
        ):
            continue
        shares = long.groupby([*group, names])[other].value_counts(normalize=True)
        if shares.groupby(level=list(range(len(group) + 1))).max().min() > 1 - _A_SERIES_SHARE:
            continue
        if not _TAG.fullmatch(_squeezed(other)):
            raise _several_machines(tag, f"--group {other!r}, or --ignore it if they are one")
        names = long[other].astype(str).str.strip() + "." + names
        return _names(long.assign(**{tag: names}), tag, [n for n in others if n != other], group)
    return names


def _several_machines(tag: str, cure: str) -> InputError:
    return InputError(
        f"Each {tag!r} has several series of readings, as if the table held several machines. "
        f"Name {cure}."
    )


def _scans(
    long: pd.DataFrame, times: Sequence[str], tags: NDArray[np.intp], given: Columns
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """A number for each reading's scan; and the fastest tags, if they run on clocks of their own.

    Such tags share a scan for as long as the fastest takes to come again.
    """
    moments = long.groupby(list(times), dropna=False).ngroup().to_numpy(np.float64)
    seconds = as_seconds(stamps(long, times), given.dates, "month-first")[0]
    if seconds is None or repeats(long, [*times, *filter(None, [given.group])]):
        return moments, np.zeros(0, np.intp)
    own = {tag: np.unique(x.dropna()) for tag, x in pd.Series(seconds).groupby(tags)}
    clocked = {tag: x for tag, x in own.items() if len(x) >= _READINGS_TO_SHOW_A_CLOCK}
    steps = {tag: usual_step(x) or 0.0 for tag, x in clocked.items() if is_even(x)}
    # Tags that are logged on change may be busier than any clock.
    if not steps or 2 * max(len(own[tag]) for tag in steps) < max(map(len, own.values())):
        return moments, np.zeros(0, np.intp)
    step = min(steps.values())
    fast = np.array([tag for tag in steps if steps[tag] < _AS_FAST * step])
    phase = quiet_phase(np.sort(seconds[np.isin(tags, fast) & np.isfinite(seconds)]), step)
    return np.floor((seconds - phase) / step), fast
