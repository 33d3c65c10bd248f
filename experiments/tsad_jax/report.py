"""`report.html`: the channels, the score and the events, in one file that works offline."""

import html
import itertools
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray
from plotly.subplots import make_subplots

from tsad_common.events import find_events
from tsad_jax.columns import Table
from tsad_jax.detector import Detector, channel_names
from tsad_jax.plots import deviation_heatmap
from tsad_jax.registry import method_module

_BUCKETS = 3000
_CHANNELS_SHOWN = 6
_EVENTS_SHOWN = 200
_ALARM = "#c0392b"


def render(
    title: str, detector: Detector, table: Table, scores: NDArray[np.float32], events: pd.DataFrame
) -> str:
    """The page for `events`, as `Detector.detect` gives them for `table` and its `scores`."""
    worst = events.nlargest(_EVENTS_SHOWN, "severity")
    names = channel_names(detector.channels_, table.values.shape[1])
    ranked = itertools.chain(*itertools.zip_longest(*worst["channels"]), names)
    shown = sorted(map(names.index, list(dict.fromkeys(filter(None, ranked)))[:_CHANNELS_SHOWN]))
    spans = find_events(scores > detector.threshold_)[worst.index]

    # Plotly reads tags in its text, so users' names are escaped for it as well.
    titles = ["Anomaly score", *(html.escape(names[i], quote=False) for i in shown)]
    figure = make_subplots(len(titles), 1, shared_xaxes=True, subplot_titles=titles)
    for row, values in enumerate([scores, *(table.values[:, i] for i in shown)], start=1):
        figure.add_trace(_line(values, table.index, "#1f4e79" if row == 1 else "#555"), row, 1)
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "line_width": 0, "layer": "below"}
    figure.update_layout(
        shapes=[
            band | {"x0": start - 0.5, "x1": stop - 0.5, "fillcolor": _ALARM, "opacity": 0.15}
            for start, stop in spans
        ],
        height=60 + 130 * len(titles),
        margin={"l": 50, "r": 20, "t": 30, "b": 40},
        showlegend=False,
        template="plotly_white",
    )
    figure.add_hline(detector.threshold_, line={"color": _ALARM, "dash": "dash"}, row=1, col=1)
    figure.update_annotations(font_size=13, x=0, xanchor="left")
    figure.update_xaxes(title_text="row", row=len(titles), col=1)

    heatmap = None
    if len(spans) and hasattr(method_module(detector.method), "deviation_matrix"):
        matrix = detector.deviation_matrix(table, *spans[0].tolist())
        heatmap = deviation_heatmap(matrix).to_html(full_html=False, include_plotlyjs=False)

    environment = jinja2.Environment(loader=jinja2.PackageLoader("tsad_jax"), autoescape=True)
    return environment.get_template("report.html").render(
        title=title,
        detector=detector,
        heatmap=heatmap,
        rows=len(table),
        count=len(events),
        events=worst.sort_index().to_dict("records"),
        plot=figure.to_html(full_html=False, config={"displaylogo": False}),
    )


def _line(values: NDArray[Any], index: pd.Index, colour: str) -> go.Scatter:
    """A line through the lowest and highest row of each bucket, so that no spike is lost."""
    size = -(-len(values) // _BUCKETS)
    buckets = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    missing = np.isnan(buckets)
    low, high = np.where(missing, np.inf, buckets), np.where(missing, -np.inf, buckets)
    extremes = np.stack([low.argmin(axis=1), high.argmax(axis=1)]) + size * np.arange(len(buckets))
    rows = np.unique(extremes)
    return go.Scatter(
        x=rows,
        y=values[rows],
        text=[html.escape(str(stamp), quote=False) for stamp in index[rows]],
        hovertemplate="%{text}<br>%{y:.5g}<extra></extra>",
        mode="lines",
        line={"color": colour, "width": 1},
    )
