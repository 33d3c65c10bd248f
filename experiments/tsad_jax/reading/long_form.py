"""Tables that hold one reading to a row, as historians export them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import tsad_jax.reading.roles as roles
from tsad_common.errors import InputError
from tsad_jax.reading.cell_values import as_labels, as_numbers, is_text
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.times import as_seconds

_TAG = re.compile(
    r"(tag|sensor|variable|metric|channel|parameter|signal|item|field|point)(id)?(name)?|name"
)
_VALUES = ("value", "reading", "val", "pv")
_FEW_VALUES, _MOST_COLUMNS = 8, 20
_REPEATS_ALLOWED = 0.1
_BURSTS_TO_A_STEP = 4


def find_long_form(
    frame: pd.DataFrame, times: Sequence[str], given: Columns
) -> tuple[str, str] | None:
    """The tag and the value column, if `frame` is such a table."""
    if not times:
        return None
    others = (*times, *given.ignore, given.group, given.label or roles.label_name(frame))
    rest = [name for name in frame if name not in others and not roles.is_time(frame[name])]
    if not 2 <= len(rest) <= _MOST_COLUMNS:
        return None
    plain = {name: roles.plain(name).replace(" ", "") for name in rest}
    tags = [name for name in rest if _TAG.fullmatch(plain[name])]
    values = [name for name in rest if plain[name] in _VALUES]
    text = [name for name in rest if is_text(frame[name])]
    # Beside the value may stand a unit or a quality code, but not another sensor.
    varied = [n for n in rest if n not in (*text, *tags) and frame[n].nunique() > _FEW_VALUES]
    if tags and values and all(plain[n].endswith(_VALUES) or not n for n in varied):
        return tags[0], values[0]
    numbers = varied or [name for name in rest if name not in text]
    keys = [*times, *filter(None, [given.group])]
    if text and len(numbers) == 1 and len(rest) <= len(text) + 2 and roles.repeats(frame, keys):
        tag = max(text, key=lambda name: frame[name].nunique())
        repeated = frame.duplicated([*keys, tag]).mean() > _REPEATS_ALLOWED
        return None if repeated else (tag, numbers[0])
    return None


def widened(
    pieces: Iterable[pd.DataFrame], times: Sequence[str], tag: str, value: str, given: Columns
) -> pd.DataFrame:
    """The readings as one column per tag."""
    long, group = pd.concat(pieces, ignore_index=True), [*filter(None, [given.group])]
    long = long[long[tag].notna()]
    columns, tags = pd.factorize(long[tag].astype(str).str.strip().str.removesuffix(".0"))
    roles.check_count(len(tags))
    moments = times if roles.repeats(long, times) else [_scans(long, times, columns, given)]
    scans = [*group, *moments]
    if roles.repeats(long, [*group, *times, tag]):
        raise InputError(
            f"Each {tag!r} has several readings at one time, as if the table held several "
            "machines. Name the column that tells them apart with --group."
        )
    # A time that comes twice for one tag, as in a clock change, makes two rows.
    again = long.groupby([*scans, columns], dropna=False).cumcount().to_numpy()
    rows = long.groupby([*scans, again], sort=False, dropna=False).ngroup().to_numpy()
    values = np.full((rows.max() + 1, len(tags)), np.nan)
    values[rows, columns] = as_numbers(long[value])
    firsts = np.unique(rows, return_index=True)[1]
    heads = long[[*group, *times]].iloc[firsts].reset_index(drop=True)
    if (label := given.label or roles.label_name(long)) in long:
        heads[label] = pd.Series(as_labels(long[label])).groupby(rows).max()
    return pd.concat([heads, pd.DataFrame(values, columns=tags)], axis=1)


def _scans(
    long: pd.DataFrame, times: Sequence[str], tags: NDArray[np.intp], given: Columns
) -> NDArray[np.intp]:
    """A number for each burst of readings, where sensors are read a moment apart."""
    seconds = as_seconds(roles.stamps(long, times), given.dates, "month-first")[0]
    if seconds is None:
        return long.groupby(list(times)).ngroup().to_numpy()
    moments, which = np.unique(seconds, return_inverse=True)
    usual = pd.Series(seconds).groupby(tags).diff().abs().groupby(tags).median().min()
    return np.cumsum(~(np.diff(moments, prepend=-np.inf) < usual / _BURSTS_TO_A_STEP))[which]
