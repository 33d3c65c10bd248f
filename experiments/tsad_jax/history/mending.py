"""Standing in for cells that are not to be learnt, in rows that are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.events import find_events
from tsad_jax.history.stretches import BRIEF, Mask, in_runs_of


def mended(values: NDArray[Any], bad: Mask, usable: Mask) -> NDArray[Any]:
    """`values` [T, C], with the `bad` cells made from the channel's others in `usable` rows [T].

    A few in a row lie on a line between their neighbours. More mirror the readings beside them,
    since a line would teach the model that the channel may be smooth or still.
    """
    values = values.astype(np.result_type(values, np.float32))
    for channel in np.flatnonzero(bad.any(axis=0)):
        column, holes = values[:, channel], bad[:, channel]
        if not len(good := np.flatnonzero(usable & ~holes & np.isfinite(column))):
            continue
        readings = column[good]
        column[holes] = np.interp(np.flatnonzero(holes), good, readings)
        for start, stop in find_events(in_runs_of(holes, BRIEF - 1)):
            cut, rows = good.searchsorted(start), stop - start
            if 2 * cut >= len(good):
                column[start:stop] = np.pad(readings[:cut], (0, rows), "reflect")[cut:]
            else:
                column[start:stop] = np.pad(readings[cut:], (rows, 0), "reflect")[:rows]
    return values
