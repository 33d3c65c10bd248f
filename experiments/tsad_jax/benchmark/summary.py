"""From one row per job to the tables of a paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_jax.reading.file_names import plain_name

ALL = "All"
_UPPER_QUANTILE = 0.975  # of a 95% interval


def summarise(results: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """One row per metric, family and variant.

    `mean` is over files, of each file's mean over seeds, and `sd` is that of the seeds' own means.
    `difference` is from the first variant, over the files that both have; `low` and `high` bound
    its paired 95% interval. Failed and undefined jobs count in `missing` and in nothing else.
    """
    variants, rows = list(results["variant"].unique()), []
    families = list(results.groupby("family"))
    for metric in metrics:
        for family, part in [(ALL, results), *(families if len(families) > 1 else [])]:
            values = part[metric].where(part["status"] == "ok")
            cells = values.groupby([part["variant"], part["file"], part["seed"]]).mean().unstack()
            for variant in (name for name in variants if name in cells.index):
                own = cells.loc[variant].dropna(how="all").dropna(axis=1, how="all")
                row = {"metric": metric, "family": family, "variant": variant, "files": len(own)}
                row |= {"mean": own.mean(axis=1).mean(), "sd": own.dropna().mean().std()}
                row["missing"] = ((part["status"] != "ok") & (part["variant"] == variant)).sum()
                if variant != variants[0]:
                    row |= _paired(own.mean(axis=1) - cells.loc[variants[0]].mean(axis=1))
                rows.append(row)
    return pd.DataFrame(rows, columns=[*rows[0], "difference", "low", "high"])


def read_published(path: Path) -> pd.DataFrame:
    """A CSV file with a file name and then one figure per published method on each line."""
    try:
        table = pd.read_csv(path, index_col=0).apply(pd.to_numeric, errors="coerce")
        table = table.dropna(axis=1, how="all")
    except ValueError as error:
        raise InputError(f"{path} must be UTF-8 CSV with a header: {error}") from error
    if table.empty or table.index.has_duplicates:
        raise InputError(f"{path} must have one line per file: its name, then figures.")
    return table.rename(index=lambda name: plain_name(str(name).strip()))


def with_published(results: pd.DataFrame, published: pd.DataFrame, metric: str) -> pd.DataFrame:
    """`results` for the files that have `published` figures of `metric`, and those as variants."""
    results = results[results["file"].isin(published.index)]
    if results.empty:
        raise InputError("The table of published figures names none of these files.")
    files = results[["file", "family"]].drop_duplicates().set_index("file")
    theirs = files.join(published.add_suffix(" (published)")).reset_index()
    theirs = theirs.melt(["file", "family"], var_name="variant", value_name=metric)
    return pd.concat([results, theirs.assign(seed=0, status="ok")], ignore_index=True)


def tables(
    summary: pd.DataFrame, published: Mapping[str, Mapping[str, float]], prefix: str = ""
) -> dict[str, pd.DataFrame]:
    """Tables of text by their captions: all files together, then each metric by family."""
    spread = summary["sd"].map(lambda sd: f" ± {sd:.3f}" if np.isfinite(sd) else "")
    text = summary["mean"].map("{:.3f}".format) + spread
    text = text.where(summary["mean"].notna(), "undefined")
    summary, metrics = summary.assign(text=text), summary["metric"].unique()
    overall = summary[summary["family"] == ALL].set_index("variant")
    lead = overall[overall["metric"] == metrics[0]]
    main = pd.DataFrame({"files": lead["files"].astype(str)})
    for metric in metrics:
        main[metric] = overall["text"][overall["metric"] == metric]
        figures = {name: f"{own[metric]:.3f}" for name, own in published.items() if metric in own}
        if figures:
            main[f"{metric}, published"] = pd.Series(figures)
    if len(main) > 1:
        main[f"{metrics[0]} less the first row's [95% interval]"] = [
            "" if np.isnan(d) else f"{d:+.3f}" + f" [{low:+.3f}, {high:+.3f}]" * bool(low <= high)
            for d, low, high in lead[["difference", "low", "high"]].to_numpy()
        ]
    if lead["missing"].any():
        main["jobs left out"] = lead["missing"].astype(str)
    found = {f"{prefix}All files": main.fillna("")}
    for metric, part in summary[summary["family"] != ALL].groupby("metric", sort=False):
        gaps = part["missing"].map(lambda count: f" ({count} left out)" if count else "")
        cells = part.assign(text=part["text"] + gaps)
        by_family = cells.pivot(index="variant", columns="family", values="text")
        found[f"{prefix}{metric} by family"] = by_family.reindex(main.index).fillna("")
    return {name: table.rename_axis(columns=None).reset_index() for name, table in found.items()}


def _paired(differences: pd.Series) -> dict[str, float]:
    from scipy.special import stdtrit  # Student's t; slow to import

    known = differences.dropna()
    reach = stdtrit(len(known) - 1, _UPPER_QUANTILE) * known.sem() if len(known) > 1 else np.nan
    return {"difference": known.mean(), "low": known.mean() - reach, "high": known.mean() + reach}
