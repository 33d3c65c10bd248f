"""The files of a run's results."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tsad_common.errors import InputError
from tsad_jax.findings import Findings
from tsad_jax.outputs.changes import Change

FILES = ("scores.csv", "events.csv", "report.html")
_ROWS_TO_A_WRITE = 1 << 20


def check_writable(out: Path) -> None:
    """Refuse, before any long work, a folder in which no file can be made."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        message = f"Cannot write to {out}: {error.strerror}. Choose another --out."
        raise InputError(message) from error


def write_results(change: Change, folder: Path, found: Findings, title: str | None) -> None:
    """Add `scores.csv` and `events.csv` to the `change`, and `report.html` if it has a `title`."""
    change.write(folder / "scores.csv", partial(_write_scores, found))
    change.write(folder / "events.csv", partial(write_events, found.event_table()))
    if title is not None:
        from tsad_jax.report import render  # Plotly is slow to import

        change.write(folder / "report.html", partial(write_text, render(title, found)))


def write_text(text: str, path: Path) -> None:
    """Write `text` as UTF-8, with the same line ends on every system."""
    path.write_bytes(text.encode(errors="replace"))  # a file's name need not be valid Unicode


def write_events(events: pd.DataFrame, path: Path) -> None:
    """Write a table of events, with semicolons between the channels."""
    write_csv(events.assign(channels=["; ".join(names) for names in events["channels"]]), path)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame`, with a quote before any text that a spreadsheet would run as a formula."""
    text = frame.select_dtypes(include=["object", "string"])
    safe = frame.assign(**{name: _inert(column) for name, column in text.items()})
    header = list(_inert(frame.columns))
    write_text(safe.to_csv(index=False, header=header, lineterminator="\n"), path)


def _write_scores(found: Findings, path: Path) -> None:
    """One line per row, in the source's order. Arrow writes ten times as fast as pandas."""
    table, alarms = found.table, found.alarms.view(np.int8)
    order = None if table.order is None else np.argsort(table.order)
    with path.open("wb") as file:
        file.write((b"time" if table.columns.time else b"row") + b",score,alarm,threshold\n")
        for start in range(0, len(table), _ROWS_TO_A_WRITE):
            cut = slice(start, start + _ROWS_TO_A_WRITE)
            rows = cut if order is None else order[cut]
            stamps, quoting = table.index[rows], "none"
            if stamps.dtype.kind not in "iuf":
                stamps = _inert(stamps)
                quoting = "needed" if stamps.str.contains('[",\r\n]', na=False).any() else "none"
            scores = pa.array(found.scores[rows], from_pandas=True)  # NaN leaves an empty cell
            columns = [pa.array(stamps), scores, alarms[rows], found.thresholds[rows]]
            piece = pa.table(columns, list("tsah"))
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
            pyarrow.csv.write_csv(piece, file, options)


def _inert(text: Any) -> Any:
    return text.astype("string").str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
