"""Taking rows for normal after all."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tsad_common.alarms.accepted import Accepted, kinds_of
from tsad_common.alarms.cells import Cells
from tsad_common.alarms.filters import Flags
from tsad_common.alarms.judging import Verdict
from tsad_common.alarms.monitor import Monitor, Series
from tsad_common.alarms.views import Rows
from tsad_common.errors import InputError
from tsad_jax.alarming import AlarmMemory
from tsad_jax.history.periods import Period, rows_in
from tsad_jax.model import FittedModel

_PASSES, _MOST_KINDS, _DRIFT = 5, 500, -1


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
        if not (found := _left(model, model.series(rows, grid), scores, chosen, kinds)):
            break
        kinds = kinds + found
    if len(kinds) > _MOST_KINDS:
        raise InputError(
            f"A model keeps at most {_MOST_KINDS} kinds of accepted row, not {len(kinds)}. "
            "Fit again, with these rows among the training rows."
        )
    if len(kinds) == len(model.memory.accepted):
        warnings.warn("These rows raise no alarm, so there is nothing to accept.", stacklevel=3)
    return dataclasses.replace(model.memory, accepted=kinds)


def _left(
    model: FittedModel, series: Series, scores: Rows, chosen: Flags, kinds: list[Accepted]
) -> list[Accepted]:
    """The kinds of `chosen` row that still raise an alarm or drift, when `kinds` are accepted."""
    groups: dict[int, list[tuple[Any, ...]]] = {}

    def look(at: slice, verdict: Verdict, cells: Cells) -> None:
        drifts = (np.abs(cells.drift) > 1).any(axis=1)
        own = np.flatnonzero((verdict.alarms | drifts) & chosen[at] & ~np.isnan(scores[at]))
        numbers = np.where(verdict.alarms, kinds_of(cells.views), _DRIFT)[own]
        for number in np.unique(numbers).tolist():
            alike = own[numbers == number]
            groups.setdefault(number, []).append(
                (cells.views[alike], cells.stuck[alike], scores[at][alike])
            )

    setup = model.setup._replace(accepted=kinds)
    Monitor.fresh(setup).feed(scores, series, 0, setup, look=look)
    if max(groups, default=0) > 0:  # rows that show nothing may be in alarm only for the others
        groups.pop(0, None)
    joined = {
        number: map(np.concatenate, zip(*parts, strict=True)) for number, parts in groups.items()
    }
    return [
        Accepted.of(views, stuck, own, n == _DRIFT) for n, (views, stuck, own) in joined.items()
    ]
