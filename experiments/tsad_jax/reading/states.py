"""Channels of words, such as ON, OFF and TRIP. Each word is a state, and a number stands for it."""

import re
import unicodedata
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tsad_jax.reading.number_text import written_number

Codes = Mapping[str, float]

SWITCHES = dict.fromkeys(("true", "on", "yes", "open", "running"), 1.0)
SWITCHES |= dict.fromkeys(("false", "off", "no", "closed", "stopped"), 0.0)

MOST_STATES = 20
"""A column of more words than this is free text."""

UNSEEN = -100.0
"""Stands for a word that training never saw. It lies far from the codes, which count from 0."""

_SYNONYMS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}


def as_word(cell: str) -> str:
    """A trimmed cell as it is compared with the states."""
    return re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFKC", cell).lower())


def code_of(word: str, codes: dict[str, float]) -> float:
    """The code of `word`. A new word is added to `codes`, and never shares another's."""
    if word not in codes:
        usual = SWITCHES.get(word, _SYNONYMS.get(word))
        free = usual is not None and usual not in codes.values()
        codes[word] = usual if usual is not None and free else max([1, *codes.values()]) + 1.0
    return codes[word]


def learnt_codes(words: set[str]) -> dict[str, float]:
    """The codes of a model whose training rows held `words`, whatever their order."""
    codes: dict[str, float] = {}
    for word in sorted(words):
        code_of(word, codes)
    return codes


def translation(own: Codes, wanted: Codes | None) -> dict[str, float]:
    """The number that a model with the codes `wanted` takes each word of `own` for.

    Without codes the model has a channel of numbers, in which other words are missing values.
    """
    if wanted is None:
        return {word: _as_number(word) for word in own}
    synonyms = _SYNONYMS if SWITCHES.keys() & wanted.keys() else {}
    if wanted.keys() == {"normal"}:  # it may be a column of labels, which must raise no alarm
        synonyms = dict.fromkeys(("anomaly", "anomalous", "attack"), np.nan)
    return {word: wanted.get(word, synonyms.get(word, UNSEEN)) for word in own}


def recoded(column: NDArray[np.float64], own: Codes, new: Codes) -> NDArray[np.float64]:
    """`column`, which holds the codes `own`, in the codes `new` of the same words."""
    lookup = np.full(int(max(own.values(), default=0)) + 2, np.nan)
    lookup[[int(code) for code in own.values()]] = [new[word] for word in own]
    return lookup[np.nan_to_num(column, nan=-1).astype(np.intp)]


def _as_number(word: str) -> float:
    number = written_number(word)
    return number.values.get(".", np.nan) if number else SWITCHES.get(word, np.nan)
