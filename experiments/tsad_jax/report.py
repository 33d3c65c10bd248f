"""`report.html`: the score, the events and their channels, in one file that works offline."""

import json
from collections.abc import Mapping
from typing import Any

import jinja2
import plotly.graph_objects as go
import plotly.offline

from tsad_jax import plots
from tsad_jax.findings import Findings

_EVENTS_LISTED, _EVENTS_DRAWN = 500, 25
_CHANNELS_IN_A_MATRIX = 40
_ROWS_IN_A_MATRIX = 500


def render(title: str, found: Findings) -> str:
    """The report, as HTML."""
    detector, drawn = found.detector, found.worst(_EVENTS_DRAWN)
    figures = {"score": plots.score_plot(found)}
    for number in drawn:
        figures[f"channels-{number}"] = plots.event_plot(found, number)
        if detector.offers("deviation_matrix"):
            figures[f"matrix-{number}"] = _matrix(found, number)
    listed = sorted(found.worst(_EVENTS_LISTED))
    return page(
        "report.html",
        figures,
        title=title,
        detector=detector,
        rows=len(found.scores),
        count=len(found.events),
        events={i: found.events[i].record(detector.names) for i in listed},
        drawn=sorted(drawn),
    )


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
    peak = event.first + int(found.scores[event.first : event.stop].argmax())
    start = max(event.first, peak - _ROWS_IN_A_MATRIX // 2)
    stop = min(event.stop, start + _ROWS_IN_A_MATRIX)
    matrix = found.detector.deviation_matrix(found.table, start, stop)
    shown = matrix.index.isin(matrix.sum().nlargest(_CHANNELS_IN_A_MATRIX).index)
    return plots.deviation_heatmap(matrix.loc[shown, shown])
