"""Figures, for the report and for notebooks."""

import html

import pandas as pd
import plotly.graph_objects as go


def deviation_heatmap(matrix: pd.DataFrame) -> go.Figure:
    """A heat map of `Detector.deviation_matrix`. A bright cross marks a channel that broke away."""
    # Plotly reads tags in its text, so users' names are escaped for it.
    names = [html.escape(str(name), quote=False) for name in matrix.columns]
    cells = go.Heatmap(
        z=matrix.to_numpy(),
        x=names,
        y=names,
        zmin=0,
        colorscale="Magma",
        colorbar={"title": "|D - SLS|"},
        hovertemplate="%{y} and %{x}: %{z:.3g}<extra></extra>",
    )
    figure = go.Figure(cells).update_layout(width=640, height=560, margin={"t": 20})
    return figure.update_xaxes(type="category").update_yaxes(type="category", autorange="reversed")
