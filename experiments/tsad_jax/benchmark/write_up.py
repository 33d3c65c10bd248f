"""A study's results as CSV, Markdown, LaTeX and a page of plots."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tsad_jax.benchmark import summary
from tsad_jax.outputs.changes import Change
from tsad_jax.plots import as_text
from tsad_jax.report import page
from tsad_jax.result_files import write_csv, write_text

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}"}


def write_up(
    out: Path,
    title: str,
    results: pd.DataFrame,
    metrics: Sequence[str],
    claimed: Mapping[str, Mapping[str, float]],
    published: pd.DataFrame | None,
) -> str:
    """Write the `results` and their summaries, as one change; return the Markdown.

    `claimed` holds published means by variant; `published`, the first metric for each file.
    """
    frames = {"results.csv": results}
    results = results.assign(**{name: np.nan for name in metrics if name not in results})
    numbers, compared = summary.summarise(results, metrics), results
    tables = summary.tables(numbers, claimed)
    if published is not None:
        compared = summary.with_published(results, published, metrics[0])
        beside = summary.summarise(compared, metrics[:1])
        tables |= summary.tables(beside, {}, "Beside published figures: ")
        theirs = compared.iloc[results["file"].isin(published.index).sum() :]
        compared = pd.concat([results, theirs])
    per_file = compared.pivot_table(metrics[0], ["family", "file"], "variant", sort=False)
    figures = {f"bars-{i}": _bars(numbers, metric) for i, metric in enumerate(metrics)}
    ours = per_file.columns.intersection(results["variant"])
    figures["files"] = _dots(per_file[ours], metrics[0])
    markdown = "\n".join(f"## {caption}\n\n{_markdown(t)}" for caption, t in tables.items())
    texts = {
        "summary.md": f"# {title}\n\nMean ± sd over seeds.\n\n{markdown}",
        "summary.tex": "\n".join(_latex(f"{title}. {c}", t) for c, t in tables.items()),
        "summary.html": page("study.html", figures, title=title, tables=tables),
    }
    frames |= {"summary.csv": numbers, "per_file.csv": per_file.reset_index()}
    with Change(out) as change:
        for name, text in texts.items():
            change.write(out / name, partial(write_text, text))
        for name, frame in frames.items():
            change.write(out / name, partial(write_csv, frame))
        change.commit()
    return markdown


def _markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    cells = [[re.sub(r"([|<*\\])", r"\\\1", cell) for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def _latex(caption: str, table: pd.DataFrame) -> str:
    """A table for the package booktabs."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\~^±<>|\[&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), text)

    head, *body = (" & ".join(map(escaped, x)) + r" \\" for x in [table.columns, *table.to_numpy()])
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{escaped(caption)}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}", r"\toprule", head]
    lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _bars(numbers: pd.DataFrame, metric: str) -> go.Figure:
    bars = []
    for name, part in numbers[numbers["metric"] == metric].groupby("variant", sort=False):
        families, spread = part["family"].map(as_text), {"array": part["sd"]}
        bars.append(go.Bar(name=as_text(name), x=families, y=part["mean"], error_y=spread))
    return _titled(bars, f"{metric}: mean and sd over seeds")


def _dots(per_file: pd.DataFrame, metric: str) -> go.Figure:
    ranked = per_file.iloc[per_file.mean(axis=1).argsort().to_numpy()]
    files = [as_text(name) for name in ranked.index.get_level_values("file")]
    dots = [go.Scatter(name=as_text(n), x=files, y=ranked[n], mode="markers") for n in ranked]
    return _titled(dots, f"{metric} of each file").update_xaxes(showticklabels=False)


def _titled(traces: list[go.Bar] | list[go.Scatter], title: str) -> go.Figure:
    figure = go.Figure(traces).update_xaxes(type="category")
    return figure.update_layout(title=as_text(title), template="none", height=420)
