"""Taking rows for normal after all."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tsad_common.alarms.accepted import Accepted
from tsad_common.alarms.cells import UNUSUAL, Cells
from tsad_common.alarms.events import alarm_events
from tsad_common.alarms.judging import Verdict
from tsad_common.alarms.monitor import Monitor
from tsad_common.errors import InputError
from tsad_jax.alarming import AlarmMemory
from tsad_jax.history.periods import Period, rows_in
from tsad_jax.model import FittedModel

_PASSES, _MOST_KINDS = 4, 500


def with_accepted(model: FittedModel, data: Any, periods: Sequence[Period | str]) -> AlarmMemory:
    """The model's memory, with which those `periods` of `data` raise no alarm and no drift."""
    table = model.table(data)
    rows, grid = model.runs(table)
    chosen = np.full(len(rows), not periods)
    if periods:
        chosen[grid.places.on_rows(np.arange(len(rows)))[rows_in(table, periods)]] = True
    if not chosen.any():
        raise InputError(
            f"No row lies in that period. They run from {table.index[0]} to {table.index[-1]}."
        )
    scores, kinds = model.judged("score", rows, grid.starts), list(model.memory.accepted)
    # What is taken out can bring to light what it had overshadowed.
    for _ in range(_PASSES):
        found: list[Accepted] = []

        def look(at: slice, verdict: Verdict, cells: Cells, found: list[Accepted] = found) -> None:
            odd = (cells.evidence > UNUSUAL).any(axis=(1, 2)) & (scores[at] > model.rules.threshold)
            wrong = verdict.alarms | odd | (np.abs(cells.drift) > 1).any(axis=1)
            wrong &= chosen[at] & ~np.isnan(scores[at])
            for a, b in alarm_events(wrong, 1, model.rules.merge_gap):
                own = a + np.flatnonzero(wrong[a:b])
                found.append(Accepted.of(cells.views[own], cells.stuck[own], scores[at][own]))

        setup = model.setup._replace(accepted=kinds)
        Monitor.fresh(setup).feed(scores, model.series(rows, grid), 0, setup, look=look)
        if not found:
            break
        kinds = kinds + found
    if len(kinds) > _MOST_KINDS:
        raise InputError(
            f"A model keeps at most {_MOST_KINDS} accepted events, and this makes {len(kinds)}. "
            "Fit again, with these rows among the training rows."
        )
    if len(kinds) == len(model.memory.accepted):
        warnings.warn("These rows raise no alarm, so there is nothing to accept.", stacklevel=3)
    return dataclasses.replace(model.memory, accepted=kinds)
