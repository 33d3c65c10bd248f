"""Knowing results by their content, where a folder has no record of them.

Version 0.1.0 kept no record, and a copy of a folder may have left it behind. A name or a header is
not enough: a file must have our exact form, which a spreadsheet does not keep, and must agree with
the files beside it.
"""

import contextlib
import functools
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd

from tsad_common.checkpoint import MANIFEST
from tsad_common.files import checksum

_BLOCK_BYTES = 1 << 22
_ROWS_TO_A_READ = 1 << 20
_DEMO_SENSORS = "79143a443c94003d2ec928c21777f8933acb2662237c319778e84bdc42c6780d"
_NUMBER = rb"(?:-?\d+(?:\.\d+)?(?:e[+-]?\d+)?|-?inf|nan)?"
_SCORES_HEADER = re.compile(rb"(?:time|row),score,alarm(,threshold)?\n")
_SCORE = rb'(?:[^",\r\n]*|"(?:[^"\r\n]|"")*"),' + _NUMBER + rb",[01]"
_EVENTS_HEADER = r"(machine,)?start,end,peak,severity,channels(,kind)?(,reason)?"
_SUMMARY_HEADER = "metric,family,variant,files,mean,sd,missing,difference,low,high"
_PAGE = (
    r'<!doctype html>\n.*?<link rel="icon" href="data:,">\n<title>.*'
    r"showSendToCloud: false};\nfor \(const \[id, figure\] .*</script>\n</body>\n</html>"
)
_MARKDOWN = r"# .*\n\nMean ± sd over seeds\.\n(\n## .*\n\n(\| .* \|\n)+)+"
_LATEX = r"\\begin\{table\}\n\\centering\n\\caption\{[^\n]*\. All files\}\n.*\\end\{table\}\n"


def looks_like_ours(path: Path) -> bool:
    """Whether the file `path` holds what tsad writes under that name."""
    try:
        return path.name in _CHECKS and _CHECKS[path.name](path)
    except ValueError, KeyError, FileNotFoundError, IsADirectoryError:
        return False


def machine_folders(out: Path) -> list[str]:
    """The folders in `out` that surely hold the results of its machines.

    Another run's folder with no events would agree with any list, so those need a model too.
    """
    listed = {n for n in _agreeing(out) if len(_table(out / n / "events.csv", _EVENTS_HEADER))}
    fitted = {manifest.parent.name for manifest in out.glob(f"model/*/{MANIFEST}")}
    return sorted(listed | {name for name in fitted if not (out / name / "model").exists()})


def _agreeing(out: Path) -> list[str]:
    """The folders in `out` whose events make up its `events.csv`, if that lists machines."""
    events = out / "events.csv"
    try:
        table = _table(events, _EVENTS_HEADER)
        rows = {name.removeprefix("'"): own.iloc[:, 1:] for name, own in table.groupby("machine")}
    except ValueError, KeyError, OSError:
        return []
    found = []
    for inner in sorted(out.glob("*/events.csv")):
        own = rows.pop(unquote(inner.parent.name), table.iloc[:0, 1:])
        if looks_like_ours(inner) and not (inner.parent / "model").exists():
            if _table(inner, _EVENTS_HEADER).to_numpy().tolist() == own.to_numpy().tolist():
                found.append(inner.parent.name)
            elif len(own):
                return []
    return found


def _table(path: Path, header: str) -> pd.DataFrame:
    """The cells of a CSV file as text. Raises `ValueError` unless it has our form."""
    with path.open("rb") as file:
        if not re.fullmatch(header + "\n", file.readline(_BLOCK_BYTES).decode()):
            raise ValueError("another header")
    text = path.read_bytes().decode()
    table = pd.read_csv(io.StringIO(text), dtype=str, na_filter=False)
    if table.to_csv(index=False, lineterminator="\n") != text:
        raise ValueError("other quotes or line ends")
    return table


def _is_scores(path: Path) -> bool:
    """Another program may write these columns too, so something else of ours must lie beside."""
    beside = (looks_like_ours(path.with_name(name)) for name in ("report.html", "events.csv"))
    return _has_form_of_scores(path) and (
        (path.parent / "model" / MANIFEST).exists() or any(beside)
    )


def _has_form_of_scores(path: Path) -> bool:
    with path.open("rb") as file:
        if not (header := _SCORES_HEADER.fullmatch(file.readline(_BLOCK_BYTES))):
            return False
        lines = re.compile(b"(?:" + _SCORE + (b"," + _NUMBER if header[1] else b"") + b"\n)*+")
        while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
            if not lines.fullmatch(block):
                return False
    return True


def _is_events(path: Path) -> bool:
    events, scores = _table(path, _EVENTS_HEADER), path.with_name("scores.csv")
    if "machine" in events:
        return bool(_agreeing(path.parent))
    if not _has_form_of_scores(scores):
        return False
    if "kind" in events:  # other kinds need not have rows in alarm
        return True
    with pd.read_csv(scores, dtype=str, na_filter=False, chunksize=_ROWS_TO_A_READ) as pieces:
        alarms = pd.concat(piece.iloc[:, 0][piece["alarm"] == "1"] for piece in pieces)
    written_in_full = all(repr(float(text)) == text for text in events["severity"])
    return written_in_full and _agree(events, pd.Index(alarms.unique()))


def _agree(events: pd.DataFrame, alarms: pd.Index) -> bool:
    """Whether the events begin, peak and end at `alarms`, and leave none of them out."""
    stamps = pd.Index(events[["start", "peak", "end"]].to_numpy().ravel())
    # The two files write one number, or one time, in different ways.
    for parse in (pd.to_numeric, functools.partial(pd.to_datetime, format="ISO8601", utc=True)):
        with contextlib.suppress(ValueError):
            alarms, stamps = parse(alarms).unique(), parse(stamps)
            break
    places = alarms.get_indexer(stamps).reshape(-1, 3)
    if (places < 0).any():
        return False
    if not alarms.is_monotonic_increasing or (np.diff(places.ravel()) < 0).any():
        return bool(len(events))  # rows out of order do not show which event an alarm is of
    return bool((places[:, 2] - places[:, 0] + 1).sum() >= len(alarms))


def _is_jobs(path: Path) -> bool:
    """Whether each row repeats the record of a job."""
    table = _table(path, "file,method,preset,seed,status,.*")
    filled = {"file", "family", "job", "variant", "preset"}
    for row in table.to_dict("records"):
        job = json.loads((path.parent / "jobs" / f"{row['job']}.json").read_bytes())
        cells = {name: text for name, text in row.items() if text and name not in filled}
        if row["status"] != "failed" and not all(_same(job[n], text) for n, text in cells.items()):
            return False
    return not table.empty


def _same(value: object, text: str) -> bool:
    return float(text) == value if type(value) in (int, float) else text.endswith(str(value))


def _text(pattern: str, flags: int = 0) -> Callable[[Path], bool]:
    return lambda path: bool(re.fullmatch(pattern, path.read_text(encoding="utf-8"), flags))


def _of_a_study(header: str) -> Callable[[Path], bool]:
    return lambda path: not _table(path, header).empty and (path.parent / "jobs").is_dir()


_CHECKS: dict[str, Callable[[Path], bool]] = {
    "scores.csv": _is_scores,
    "events.csv": _is_events,
    "report.html": _text(_PAGE, re.DOTALL),
    "sensors.csv": lambda path: checksum(path) == _DEMO_SENSORS,
    "results.csv": _is_jobs,
    "tuning.csv": _is_jobs,
    "summary.csv": _of_a_study(_SUMMARY_HEADER),
    "per_file.csv": _of_a_study("family,file(,.*)?"),
    "families.csv": _of_a_study("method,family,VUS-PR,.*,jobs,without alarms"),
    "summary.md": _text(_MARKDOWN),
    "summary.tex": _text(_LATEX, re.DOTALL),
    "summary.html": _text(_PAGE, re.DOTALL),
}
