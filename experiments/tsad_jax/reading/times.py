"""Reading times, and putting rows in their order."""

import contextlib
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from tsad_common.errors import InputError
from tsad_jax.defaults import Dates

Floats = NDArray[np.float64]
Alike = Callable[[NDArray[np.intp], NDArray[np.intp]], NDArray[np.bool_]]

EARLIEST_EPOCH, _LATEST_EPOCH = 3e8, 5e9
"""Numbers in this range are taken for seconds since 1970: the years 1979 to 2128."""

_FIRST_YEAR, _LAST_YEAR = 1990, 2100
HOUR, DAY = 3600.0, 86400.0
_LONG_WEEKEND = 72 * HOUR
_SKIPPED_STEPS, _SKIPPED_SECONDS = 10, 600
_OFTEN_REPEATED, _MOSTLY_READ, _TIMES_SAMPLED = 0.3, 0.99, 1000
_TIMES_TO_A_PIECE = 1 << 20
_DAY_AND_MONTH = re.compile(r"\d{1,2}([/.-])\d{1,2}\1(\d{4}|\d{2})\b")
# A change of a named zone shows as that of the clock, or in the offset beside it.
_PLAINER = {
    r"(\d|[AP]M)( [A-Z]{3,4}|\[\w+/\w+\])$": r"\1",
    r"(\d)_(\d\d)[-:](\d\d)[-:](\d\d)$": r"\1 \2:\3:\4",
    r"^(\d{4})年(\d+)月(\d+)日": r"\1-\2-\3",
}
_OFFSET = re.compile(r"(?<=:\d\d)([.,]\d+)?( ?[AP]M)?( ?(?:UTC|GMT)?)(Z|[-+]\d\d(:?\d\d)?)$", re.I)
_ELAPSED = re.compile(r"(?:(\d+)(?: days?,? |\.))?(\d+):(\d\d)(?::(\d\d))?([.,]\d+)?")
_PAST_A_DAY = r"(2[4-9]|[3-9]\d|\d{3,}):\d\d|\d+( day|\.\d+:)"
_SPREADSHEET_DAYS, _DAYS_BEFORE_1970 = (29_000, 73_000), 25_569  # the years 1979 to 2099
_USUAL_STEPS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 300, 360, 600, 900, 1200, 1800, 3600, 7200)
_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?", re.IGNORECASE)


def as_seconds(
    stamps: pd.Index, given: Dates | None, usual: Dates | None = None, dated: bool = False
) -> tuple[Floats | None, Dates | None]:
    """`stamps` as numbers, NaN where one cannot be read; and the order of day and month, if any.

    Unless that order is `given`, the dates decide it. Failing that, it is the `usual` one. Numbers
    that are `dated` come from a column whose name speaks of dates.
    """
    if stamps.dtype.kind == "m":
        return pd.TimedeltaIndex(stamps).total_seconds().to_numpy(), given
    if stamps.dtype.kind == "M":
        return _since_epoch(stamps), given
    if stamps.dtype.kind in "iuf":
        numbers = stamps.to_numpy(np.float64, na_value=np.nan)
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        if given == "serial" or _counts_days(numbers[:_TIMES_SAMPLED], dated or usual == "serial"):
            return np.round((numbers - _DAYS_BEFORE_1970) * DAY, 3), "serial"
        return _from_numbers(numbers), given
    if stamps.dtype != object:
        with contextlib.suppress(pa.ArrowException):  # ISO times, without copying their text
            return _from_iso(pa.array(stamps)), given
    text = pd.Series(stamps.astype("string")).str.strip()
    first = text.dropna().iloc[0] if text.notna().any() else ""
    for form, plain in _PLAINER.items():
        if re.search(form, first):
            return as_seconds(pd.Index(text.str.replace(form, plain, regex=True)), given, usual)
    if _ELAPSED.fullmatch(first) and text.str.match(_PAST_A_DAY).any():
        return _from_elapsed(text), given
    if _TIME_OF_DAY.fullmatch(first):
        seconds = _parsed("2000-01-01 " + text, False) % DAY
        return seconds + DAY * _midnights(seconds), given
    if not _DAY_AND_MONTH.match(first):
        if re.fullmatch(r"[-+]?\d+([.,]\d+)?", first):
            numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
            return as_seconds(pd.Index(numbers), given, usual, dated)
        seconds = _parsed(text, False)
        return (seconds if np.isfinite(seconds).any() else None), given
    return _in_some_order(text, first, given, None if usual == "serial" else usual)


def _in_some_order(
    text: pd.Series, first: str, given: Dates | None, usual: Dates | None
) -> tuple[Floats, Dates | None]:
    """Dates such as 03/04/24, in the order that leaves their steps most even."""

    def read(order: Dates) -> Floats:
        if order == "year-first":
            return _parsed(
                "20" + text.str.replace(r"^(\d\d)\W(\d+)\W", r"\1-\2-", regex=True), False
            )
        return _parsed(text, order == "day-first")

    if given:
        return read(given), given
    orders: list[Dates] = ["day-first", "month-first"]
    if re.match(r"\d\d([/.-])\d\d\1\d\d\b", first):
        orders.append("year-first")
    readings = {order: read(order) for order in orders}
    doubts = {order: _unevenness(seconds) for order, seconds in readings.items()}
    best = [order for order in orders if doubts[order] == min(doubts.values())]
    if "day-first" in best and re.match(r"\d+\.", first):  # few write the month first with points
        best = [order for order in best if order != "month-first"]
    if usual in best:
        return readings[usual], usual
    best = [order for order in best if order != "year-first"] or best  # it is rare
    if len(best) == 1 or usual:
        return readings[best[-1]], best[-1]
    if np.array_equal(readings[best[0]], readings[best[1]], equal_nan=True):
        return readings[best[0]], None
    raise InputError(
        f"Dates such as {first!r} read equally well with the day or the month first. "
        "Say which, with --dates day-first or --dates month-first (in Python, Columns(dates=...))."
    )


def in_order(seconds: Floats, alike: Alike) -> tuple[Floats, NDArray[np.intp] | None]:
    """The times in order, and the row that each came from; None if no row has to move.

    An hour that a clock change repeats stays where it is, and so does a row without a time.
    `alike` says which pairs of rows hold the same readings, as those of overlapping exports do.
    """
    if np.isnan(seconds).any():
        seconds = pd.Series(seconds).ffill().bfill().to_numpy()
    if (seconds[1:] >= seconds[:-1]).all():
        return seconds, None
    order = np.arange(len(seconds))
    if np.sum(seconds[1:] < seconds[:-1]) > np.sum(seconds[1:] > seconds[:-1]):
        order, seconds = order[::-1], seconds[::-1]
    steps = np.diff(seconds)
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0.0
    back = np.flatnonzero(steps < 0)
    # Swapped rows step back too, but between two long steps forward.
    around = np.maximum(steps[np.maximum(back - 1, 0)], steps[np.minimum(back + 1, len(steps) - 1)])
    slack = max(usual / 2 + 1, min(_SKIPPED_STEPS * usual, _SKIPPED_SECONDS))
    turned = back[(np.abs(steps[back] + HOUR - usual) <= slack) & (around < usual + slack)]
    earlier = np.maximum.accumulate(seconds).searchsorted(seconds[turned + 1])
    turned = turned[~alike(order[earlier], order[turned + 1])]
    seconds = seconds + HOUR * np.searchsorted(turned, np.arange(len(seconds)))
    if len(back) > len(turned):
        moved = np.argsort(seconds, kind="stable")
        order, seconds = order[moved], seconds[moved]
        again = np.flatnonzero(seconds[1:] == seconds[:-1])
        some = again[:: len(again) // _TIMES_SAMPLED + 1]
        differing = len(again) * np.mean(~alike(order[some], order[some + 1])) if len(some) else 0
        if differing > _OFTEN_REPEATED * len(seconds):
            raise InputError(
                "The times start again and repeat, as if the file held several machines or runs. "
                "Name the column that tells them apart with --group, or use --time none."
            )
    return seconds, None if (order[1:] > order[:-1]).all() else order


def _parsed(text: pd.Series, day_first: bool) -> Floats:
    """Seconds since 1970, by the format of the first time, and cell by cell where that fails."""
    try:
        return _from_iso(pa.array(text))
    except pa.ArrowInvalid:
        first = text.dropna().iloc[0]
    seconds, ordered = np.full(len(text), np.nan), _DAY_AND_MONTH.match(first)
    with warnings.catch_warnings(action="ignore"):
        form = guess_datetime_format(first, dayfirst=day_first)
        if ordered:
            # The guess quietly swaps day and month to fit, and gives up on some hours and years.
            parts = ("%d", "%m") if day_first else ("%m", "%d")
            date = ordered[1].join([*parts, "%Y" if len(ordered[2]) == 4 else "%y"])
            clock = first[ordered.end() :]
            zone = _OFFSET.search(clock)
            clock = clock[: zone.start(3)] if zone else clock
            half = re.search(r"[AP]M$", clock, re.IGNORECASE)
            fields = iter(["%I" if half else "%H", "%M", "%S"])
            form = date + re.sub(r"\d+", lambda _: next(fields, "%f"), clock)
            form = (form[:-2] + "%p" if half else form) + (zone[3] + "%z" if zone else "")
            form = form if form.count("%f") < 2 else None
        if form and "%f" not in form and "%z" not in form:  # several times faster than pandas
            times = pc.strptime(pa.array(text), form, "s", error_is_null=True)
            seconds = _since_epoch(pd.Index(times.to_pandas()))
        elif form:
            seconds = _since_epoch(pd.to_datetime(text, format=form, errors="coerce", utc=True))
        left = np.isnan(seconds) & text.str.contains(r"\d").to_numpy(bool, na_value=False)
        if ordered:
            left &= text.str.extract(r"(\d+)\D(\d+)")[int(day_first)].astype(float).to_numpy() <= 12
        if (midnight := left & text.str.contains("[ T]24:00").to_numpy(bool, na_value=False)).any():
            earlier = text[midnight].str.replace(r"([ T])24:00", r"\g<1>00:00", regex=True)
            seconds[midnight], left = _parsed(earlier, day_first) + DAY, left & ~midnight
        if left.any():
            options = {"format": "mixed", "dayfirst": day_first, "errors": "coerce", "utc": True}
            seconds[left] = _since_epoch(pd.to_datetime(text[left], **options))
    return seconds


def _from_iso(text: Any) -> Floats:
    seconds = np.empty(len(text))
    for start in range(0, len(text), _TIMES_TO_A_PIECE):
        piece = text[start : start + _TIMES_TO_A_PIECE].cast(pa.timestamp("us")).cast(pa.int64())
        seconds[start : start + len(piece)] = piece.to_numpy(zero_copy_only=False) / 1e6
    return seconds


def _since_epoch(times: pd.Index | pd.Series) -> Floats:
    index = pd.DatetimeIndex(times)
    moments = (index if index.tz is None else index.tz_convert(None)).to_numpy()
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _from_elapsed(text: pd.Series) -> Floats:
    """Hours and minutes that go on past a day, perhaps after a number of days."""
    parts = text.str.replace(",", ".").str.extract(f"^{_ELAPSED.pattern}$").astype(float)
    seconds = parts.fillna(0).to_numpy() @ [DAY, HOUR, 60, 1, 1]
    return np.where(parts[1].isna(), np.nan, seconds)


def _from_numbers(values: Floats) -> Floats:
    """Dates such as 20240301, and fractions of a second since 1970, become seconds."""
    first = values[:_TIMES_SAMPLED]
    size = np.nanmedian(first) if np.isfinite(first).any() else 0
    for digits, form in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if _FIRST_YEAR < size / 10 ** (digits - 4) < _LAST_YEAR:
            text = pd.Series(values).round().astype("Int64").astype("string")
            seconds = _since_epoch(pd.to_datetime(text, format=form, errors="coerce"))
            if np.isfinite(seconds).mean() > _MOSTLY_READ:
                return seconds
    units = (unit for unit in (1e3, 1e6, 1e9) if EARLIEST_EPOCH < size / unit < _LATEST_EPOCH)
    return values / next(units, 1)


def _counts_days(values: Floats, dated: bool) -> bool:
    """Whether numbers are a spreadsheet's dates. If not `dated`, their steps must show it."""
    moments = np.unique(values[np.isfinite(values)])
    if not len(moments) or not _SPREADSHEET_DAYS[0] < np.median(moments) < _SPREADSHEET_DAYS[1]:
        return False
    if dated or len(moments) < 2 or np.allclose(moments, moments.round(3), rtol=0, atol=1e-6):
        return dated
    seconds = np.median(np.diff(moments)) * DAY
    return any(abs(seconds - step) < min(0.5 + step / 1000, step / 4) for step in _USUAL_STEPS)


def _midnights(seconds: Floats) -> Floats:
    """How often a time of day has passed midnight, forwards or backwards."""
    steps = np.nan_to_num(np.diff(seconds, prepend=seconds[:1]))
    return np.cumsum(-np.round(steps / DAY))


def _unevenness(seconds: Floats) -> tuple[int, int]:
    """The times that cannot be read, then the steps that are far from the usual one."""
    steps = np.diff(seconds[np.isfinite(seconds)])
    usual = np.median(steps) if len(steps) else 0
    far = np.abs(steps - usual) > max(abs(usual), _LONG_WEEKEND)
    return int(np.isnan(seconds).sum()), int(far.sum())
