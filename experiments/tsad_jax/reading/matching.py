"""Giving a table the channels of a model: in its order, in its units, with its codes for words."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsad_common.errors import InputError, listed
from tsad_jax.reading import states
from tsad_jax.reading.cell_values import warn_of_words
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.roles import positions, warn_of_left_out
from tsad_jax.reading.spilled_rows import changed
from tsad_jax.reading.table import Table, channel_names

_CELLS_TO_A_PIECE = 1 << 20


def matched(table: Table, fitted: Columns) -> Table:
    """`table` with the channels that a model was `fitted` on. Its words keep their own codes."""
    wanted = list(fitted.channels or ())
    if wanted and table.names is not None and table.names != wanted:
        places, known = positions(wanted, table.names), {*wanted, *fitted.ignore}
        warn_of_left_out({name: "not in the model" for name in table.names if name not in known})
        values = changed(table.values, lambda rows: rows[:, places])
        table = dataclasses.replace(table, values=values, names=wanted)
    for name, unit in table.columns.units.items():
        if fitted.units.get(name, unit) != unit:
            raise InputError(
                f"Channel {name!r} is in {unit!r}, but the model was fitted on "
                f"{fitted.units[name]!r}. Give it in the unit of training."
            )
    return table


def words_in(table: Table) -> dict[int, set[str]]:
    """For the place of each channel of words, those that the rows of `table` hold."""
    own = _codes(table)
    found: dict[int, set[str]] = {place: set() for place in own}
    step = max(_CELLS_TO_A_PIECE // table.values.shape[1], 1)
    for start in range(0, len(table) if own else 0, step):
        rows = table.values[start : start + step]
        for place, codes in own.items():
            held = set(np.unique(rows[:, place]).tolist())
            found[place] |= {word for word, code in codes.items() if code in held}
    return found


def coded_values(table: Table, fitted: Columns, told: set[tuple[str, str]]) -> Any:
    """The values of `table`, with a model's codes for its words.

    A warning names the words that the model does not know, unless they are among those `told`.
    """
    if not (own := _codes(table)):
        return table.values
    names = channel_names(list(fitted.channels or ()), table.values.shape[1])
    new = {i: states.translation(codes, fitted.states.get(names[i])) for i, codes in own.items()}
    for place, words in words_in(table).items():
        name, codes = names[place], new[place]
        words = {word for word in words if (name, word) not in told}
        told.update((name, word) for word in words)
        warn_of_words(name, {word for word in words if np.isnan(codes[word])})
        if unseen := sorted(repr(word) for word in words if codes[word] == states.UNSEEN):
            message = f"{name!r} has states that training never saw, and that count as anomalies"
            warnings.warn(f"{message}: {listed(unseen)}.", stacklevel=2)

    def recode(rows: NDArray[Any]) -> NDArray[np.float64]:
        rows = rows.astype(np.float64)
        for place, codes in own.items():
            rows[:, place] = states.recoded(rows[:, place], codes, new[place])
        return rows

    return changed(table.values, recode)


def _codes(table: Table) -> dict[int, states.Codes]:
    if not (known := table.columns.states):
        return {}
    names = channel_names(table.names, table.values.shape[1])
    return {place: known[name] for place, name in enumerate(names) if name in known}
