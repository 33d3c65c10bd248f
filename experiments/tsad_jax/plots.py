"""Figures, for the report and for notebooks. Plotly reads tags in text, so names are escaped."""

import html
import warnings
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import ArrayLike, NDArray
from plotly.subplots import make_subplots

from tsad_jax.findings import Findings
from tsad_jax.reading.wall_clock import wall_clock

_OVERVIEW_BUCKETS, _EVENT_BUCKETS = 20_000, 250
_EVENTS_SHADED, _CODES_DRAWN, _CHANNELS_DRAWN, _ROWS_AROUND = 300, 5000, 3, 100
_LOG_SCALE_FROM = 20  # thresholds; one huge event would flatten all the others
_CELLS_TO_A_READ = 1 << 22
_SCORE, _ALARM, _NORMAL, _CHANNEL = "#1f4e79", "#c0392b", "#2e8b57", "#444"
_OVERVIEW_HEIGHT, _PANEL, _EDGES = 320, 130, 70  # pixels
_STYLE = {"template": "none", "showlegend": False, "margin": {"l": 60, "r": 20, "t": 30, "b": 45}}


def score_plot(found: Findings) -> go.Figure:
    """Draw the score and the threshold over time, with the 300 most severe events shaded.

    A long series is thinned in a way that keeps its peaks. The scale is logarithmic if all scores
    are positive and one exceeds 20 times the threshold.

    Args:
        found: From `Detector.examine`.

    Returns:
        A Plotly figure.
    """
    figure = make_subplots(1, 1, subplot_titles=["Anomaly score"])
    rows = _extremes(found.scores, _OVERVIEW_BUCKETS)
    figure.add_trace(_line(_axis(found, rows)[0], found.scores[rows], _SCORE))
    if found.model.rules.adapt:
        rows = _extremes(found.thresholds, _EVENT_BUCKETS)
        followed = _line(_axis(found, rows)[0], found.thresholds[rows], _ALARM)
        figure.add_trace(followed.update(line_dash="dot", line_shape="hv"))
    spans = [(found.events[i].first, found.events[i].stop) for i in found.worst(_EVENTS_SHADED)]
    towering = np.nanmax(found.scores) > _LOG_SCALE_FROM * found.model.rules.threshold
    if towering and np.nanmin(found.scores) > 0:
        figure.update_yaxes(type="log")
    return _finished(figure, found, spans, _OVERVIEW_HEIGHT)


def event_plot(found: Findings, number: int) -> go.Figure:
    """Draw one event: its score, and up to three channels to blame against their normal ranges.

    A counter is drawn as its rise per row.

    Args:
        found: From `Detector.examine`.
        number: The event's place in `found.events`, counting from 0.

    Returns:
        A Plotly figure.
    """
    event, model = found.events[number], found.model
    margin = max(event.stop - event.first, _ROWS_AROUND)
    channels = event.suspects()[:_CHANNELS_DRAWN]
    low, high = max(event.first - margin, 0), min(event.stop + margin, len(found.scores))
    step = max(_CELLS_TO_A_READ // len(model.names), 1)
    cuts = (slice(start, min(start + step, high)) for start in range(low, high, step))
    values = np.concatenate([_readings(found, cut)[:, channels] for cut in cuts], dtype=float)
    names = (model.names[i] + ", rise per row" * (i in model.counters.places) for i in channels)
    titles = ["Anomaly score", *map(as_text, names)]
    figure = make_subplots(len(titles), 1, shared_xaxes=True, subplot_titles=titles)
    for row, line in enumerate([found.scores[low:high], *values.T], start=1):
        rows = _extremes(line, _EVENT_BUCKETS)
        x = _axis(found, low + rows)[0]
        figure.add_trace(_line(x, line[rows], _SCORE if row == 1 else _CHANNEL), row, 1)
    band = {"type": "rect", "x0": 0, "x1": 1, "fillcolor": _NORMAL, "opacity": 0.18}
    band |= {"line": {"color": _NORMAL, "width": 1}, "layer": "below"}
    figure.layout.shapes = [
        band | {"xref": "paper", "yref": f"y{row}", "y0": bottom, "y1": top}
        for row, (bottom, top) in enumerate(model.normal_range.T[channels].tolist(), start=2)
    ]
    return _finished(figure, found, [(event.first, event.stop)], _EDGES + _PANEL * len(titles))


def deviation_heatmap(matrix: pd.DataFrame) -> go.Figure:
    """Draw which relations broke. A bright cross marks a channel that left all the others.

    Args:
        matrix: From `Detector.deviation_matrix`, [C, C].

    Returns:
        A Plotly figure.
    """
    names = [as_text(name) for name in matrix.columns]
    cells = go.Heatmap(
        z=matrix.to_numpy(),
        x=names,
        y=names,
        zmin=0,
        colorscale="Magma",
        colorbar={"title": "|D - SLS|"},
        hovertemplate="%{y} and %{x}: %{z:.3g}<extra></extra>",
    )
    figure = go.Figure(cells).update_layout(_STYLE, width=640, height=520)
    figure.update_xaxes(type="category", automargin=True)
    return figure.update_yaxes(type="category", autorange="reversed", automargin=True)


def latent_plot(codes: ArrayLike, scores: ArrayLike | None = None) -> go.Figure:
    """Draw codes on their two leading principal components. Collapsed codes make a single dot.

    Args:
        codes: From `Detector.embed`, [T, D]. At most 5,000 are drawn, evenly spaced.
        scores: Values by which to colour them, [T].

    Returns:
        A Plotly figure.
    """
    z = np.asarray(codes, np.float64)
    z, every = z - z.mean(axis=0), -(-len(z) // _CODES_DRAWN)
    axes = np.linalg.eigh(z.T @ z)[1][:, ::-1]
    turned = z @ axes
    x, y = np.pad(turned, ((0, 0), (0, 1)))[::every, :2].T
    marker: dict[str, Any] = {"size": 4, "color": _SCORE}
    if scores is not None:
        marker |= {"color": np.asarray(scores)[::every], "colorbar": {"title": "score"}}
    figure = go.Figure(go.Scatter(x=x, y=y, mode="markers", marker=marker))
    # On axes that fitted the points, rounding noise would look like a healthy cloud.
    reach = 1.05 * max(np.abs([x, y]).max(), 1)
    figure.update_xaxes(range=[-reach, reach], title="first component")
    figure.update_yaxes(range=[-reach, reach], title="second component")
    return figure.update_layout(_STYLE, width=600, height=540)


def _readings(found: Findings, rows: slice) -> NDArray[Any]:
    """Some rows of the table, with counters as the rates that the model judged."""
    values, places = found.table.values[rows], found.model.counters.places
    if places:
        values, first = values.astype(float), max(rows.start - _ROWS_AROUND, 0)
        with warnings.catch_warnings(action="ignore"):  # of cells that scoring has reported
            grid = found.model.clean(found.table.rows(first, rows.stop), checked=True)[1]
        values[:, places] = grid.places.on_rows(grid.values[:][:, places])[rows.start - first :]
    return values


def _finished(
    figure: go.Figure, found: Findings, spans: list[tuple[int, int]], height: int
) -> go.Figure:
    ends = np.minimum(np.array([(0, 0), *spans]).ravel(), len(found.scores) - 1)
    x, kind = _axis(found, ends)
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "opacity": 0.2}
    band |= {"fillcolor": _ALARM, "line": {"color": _ALARM, "width": 1}}
    level = found.model.rules.threshold
    threshold = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": level, "y1": level}
    figure.layout.shapes = [
        *figure.layout.shapes,
        *(band | {"x0": a, "x1": b} for a, b in x[2:].reshape(-1, 2).tolist()),
        threshold | {"line": {"color": _ALARM, "dash": "dash", "width": 1.5}},
    ]
    figure.update_annotations(font_size=13, x=0, xanchor="left").update_xaxes(type=kind)
    return figure.update_yaxes(zeroline=False).update_layout(_STYLE, height=height)


def _axis(found: Findings, rows: NDArray[np.intp]) -> tuple[NDArray[np.float64], str]:
    """Where `rows` lie: in milliseconds on the user's own clock, or else as numbers."""
    table = found.table
    if table.seconds is None or table.seconds[-1] < 0 or table.index.dtype.kind == "m":
        return rows.astype(np.float64), "linear"
    if (local := wall_clock(table, rows)) is not None:
        return 1000 * local, "date"
    seconds = table.seconds[rows]
    return (seconds, "linear") if table.index.dtype.kind in "iuf" else (1000 * seconds, "date")


def _extremes(values: NDArray[Any], buckets: int) -> NDArray[np.intp]:
    """The rows of the lowest and highest value of each bucket, so that no spike is lost."""
    size = -(-len(values) // buckets)
    parts = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    low, high = np.fmin(parts, np.inf).argmin(axis=1), np.fmax(parts, -np.inf).argmax(axis=1)
    return np.unique(np.stack([low, high]) + size * np.arange(len(parts))[None])


def _line(x: NDArray[np.float64], y: NDArray[Any], colour: str) -> go.Scatter:
    hover, line = "%{x}<br>%{y:.6g}<extra></extra>", {"color": colour, "width": 1}
    return go.Scatter(x=x, y=y, hovertemplate=hover, mode="lines", line=line)


def as_text(name: Any) -> str:
    """A name, escaped for Plotly."""
    return html.escape(str(name), quote=False)
