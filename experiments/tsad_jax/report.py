"""`report.html`: the score, the events and their channels, in one file that works offline."""

import json
from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np
import plotly.graph_objects as go
import plotly.offline

from tsad_jax.findings import Findings
from tsad_jax.plots import deviation_heatmap, event_plot, score_plot

_EVENTS_LISTED, _EVENTS_DRAWN = 500, 25
_CHANNELS_IN_A_MATRIX = 40
_ROWS_IN_A_MATRIX = 500


def render(title: str, found: Findings) -> str:
    """The report: one page that works offline, with the score, the events and their channels.

    Args:
        title: The page's heading.
        found: From `Detector.examine`.

    Returns:
        The page, as HTML.
    """
    model, drawn = found.model, found.worst(_EVENTS_DRAWN)
    figures = {"score": score_plot(found)}
    for number in drawn:
        figures[f"channels-{number}"] = event_plot(found, number)
        if "deviation_matrix" in model.config.extras and found.events[number].severity:
            figures[f"matrix-{number}"] = _matrix(found, number)
    events = {i: found.events[i].record(model.names) for i in sorted(found.worst(_EVENTS_LISTED))}
    values = {"title": title, "found": found, "events": events, "drawn": sorted(drawn)}
    return page("report.html", figures, unjudged=int(np.isnan(found.scores).sum()), **values)


def page(template: str, figures: Mapping[str, go.Figure], **values: Any) -> str:
    """A page that holds Plotly, and draws each figure in the element of its id."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("tsad_jax"), autoescape=True)
    return environment.get_template(template).render(
        figures={name: json.loads(figure.to_json()) for name, figure in figures.items()},
        plotly=plotly.offline.get_plotlyjs(),
        **values,
    )


def _matrix(found: Findings, number: int) -> go.Figure:
    """The deviation matrix around the event's peak, for the channels that deviate most."""
    event = found.events[number]
    peak = event.first + int(np.nanargmax(found.scores[event.first : event.stop]))
    start = max(event.first, peak - _ROWS_IN_A_MATRIX // 2)
    stop = min(event.stop, start + _ROWS_IN_A_MATRIX)
    matrix = found.model.deviation_matrix(found.table, start, stop)
    shown = matrix.index.isin(matrix.sum().nlargest(_CHANNELS_IN_A_MATRIX).index)
    return deviation_heatmap(matrix.loc[shown, shown])
