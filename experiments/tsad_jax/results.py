"""Writing a run's results. Nothing in the folder changes until all of them are ready."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsad_common.errors import InputError
from tsad_common.files import replacing
from tsad_jax.columns import Table
from tsad_jax.detector import Detector

FILES = ("scores.csv", "events.csv", "report.html")


def check_writable(out: Path, inputs: tuple[Path | None, ...] = ()) -> None:
    """Refuse, before any long work, a folder that cannot take results or whose results are read."""
    for path in filter(None, inputs):
        if path.resolve() in [(out / name).resolve() for name in FILES]:
            raise InputError(f"The results would overwrite {path}. Choose another --out.")
    for name in FILES:
        if (out / name).is_dir():
            raise InputError(f"{out / name} is a folder. Move it, or choose another --out.")
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from error


def write_results(
    out: Path,
    detector: Detector,
    table: Table,
    scores: NDArray[np.float32],
    events: pd.DataFrame,
    *,
    title: str | None,
    model: bool,
) -> None:
    """Write `scores.csv` and `events.csv`; `report.html` if it has a `title`; and the `model`."""
    where = "time" if table.index.name == "time" else "row"
    alarms = (scores > detector.threshold_).astype(np.int8)
    blamed = ["; ".join(names) for names in events["channels"]]
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:

        def staged(name: str) -> Path:
            return stack.enter_context(replacing(out / name))

        rows = pd.DataFrame({where: table.index, "score": scores, "alarm": alarms})
        write_csv(rows, staged("scores.csv"))
        write_csv(events.assign(channels=blamed), staged("events.csv"))
        if title is not None:
            from tsad_jax.report import render  # Plotly is slow to import

            page = render(title, detector, table, scores, events)
            staged("report.html").write_text(page, encoding="utf-8")
        if model:
            detector.save(out / "model")
    if title is None:  # an earlier run's report would not match these scores
        (out / "report.html").unlink(missing_ok=True)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame`, with a quote before any text that a spreadsheet would run as a formula."""
    text = frame.select_dtypes(include=["object", "string"])
    safe = {
        name: column.astype("string").str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
        for name, column in text.items()
    }
    frame.assign(**safe).to_csv(path, index=False, lineterminator="\n")
