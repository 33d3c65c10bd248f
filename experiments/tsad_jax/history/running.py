"""The column that says when a machine runs. Whatever means stopped is 0 in it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.errors import InputError, listed
from tsad_jax.history.stretches import Mask
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.states import learnt_codes
from tsad_jax.reading.table import channel_names
from tsad_jax.runtime.cleaning import centred, filled

_STOPPED = ("0", "false", "off", "no", "closed", "stop", "stopped", "idle", "standby", "down")
_RUNNING = ("1", "true", "on", "yes", "open", "run", "running", "active", "up")


def running_codes(words: set[str]) -> dict[str, float]:
    """Codes for the running column, whose training rows need not show a stop."""
    if words.isdisjoint((*_STOPPED, *_RUNNING)):
        raise InputError(
            f"The running column holds {listed(sorted(words))}, and none is known to mean running "
            "or stopped. Write ON and OFF, or 1 and 0."
        )
    return learnt_codes(words - set(_STOPPED)) | dict.fromkeys(_STOPPED, 0.0)


def stopped_rows(values: NDArray[Any], columns: Columns, centre: Any = None) -> Mask:
    """Which rows of `values` [T, C], in a model's codes, are those of a stopped machine.

    An empty cell repeats the one above it. Give the `centre` [C] if the rows have been centred.
    """
    if columns.running is None:
        return np.zeros(len(values), bool)
    place = channel_names(list(columns.channels or ()), values.shape[1]).index(columns.running)
    zero = 0 if centre is None else centred(np.zeros(1), centre[place])[0]
    return filled(values[:, [place]], np.full(1, np.nan))[:, 0] == zero
