"""From one row per job to the tables of a paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tsad_common.errors import InputError
from tsad_common.metrics import alarm_measures
from tsad_jax.reading.file_names import plain_name

ALL, OVER_FAMILIES = "All", "Mean over families"
BY_FAMILY = ("VUS-PR", *alarm_measures.NAMES)
_UPPER_QUANTILE = 0.975  # of a 95% interval


def summarise(results: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """One row per metric, family and variant.

    `mean` is over files, of each file's mean over seeds, and `sd` is that of the seeds' own means.
    `difference` is from the first variant, over the files that both have; `low` and `high` bound
    its paired 95% interval. Failed and undefined jobs count in `missing` and in nothing else, as
    do jobs without alarm measures in those. In the rows of `OVER_FAMILIES`, families take the place
    of files.
    """
    variants, rows = list(results["variant"].unique()), []
    families = [*results.groupby("family"), (OVER_FAMILIES, results)]
    for metric in metrics:
        for family, part in [(ALL, results), *(families if len(families) > 2 else [])]:
            absent = part["status"] != "ok"
            if metric in alarm_measures.NAMES:
                absent |= lacks_alarms(part)
            values, unit = (
                part[metric].mask(absent),
                "family" if family == OVER_FAMILIES else "file",
            )
            cells = values.groupby([part["variant"], part[unit], part["seed"]]).mean().unstack()
            for variant in (name for name in variants if name in cells.index):
                own = cells.loc[variant].dropna(how="all").dropna(axis=1, how="all")
                row = {"metric": metric, "family": family, "variant": variant, "files": len(own)}
                row |= {"mean": own.mean(axis=1).mean(), "sd": own.dropna().mean().std()}
                row["missing"] = (absent & (part["variant"] == variant)).sum()
                if variant != variants[0]:
                    row |= _paired(own.mean(axis=1) - cells.loc[variants[0]].mean(axis=1))
                rows.append(row)
    return pd.DataFrame(rows, columns=[*rows[0], "difference", "low", "high"])


def lacks_alarms(results: pd.DataFrame) -> pd.Series:
    """Which jobs ended well but have no alarm measures, as those that version 0.1.0 ran."""
    measures = results.reindex(columns=list(alarm_measures.NAMES))
    return (results["status"] == "ok") & measures.isna().all(axis=1)


def by_family(results: pd.DataFrame) -> pd.DataFrame:
    """Each variant's means of `BY_FAMILY`: in each family, and with each family counting once.

    A mean is over files, of each file's mean over seeds. `jobs` counts those that ended well, and
    `without alarms` those of them that count in VUS-PR alone.
    """
    sound = results[results["status"] == "ok"]
    keys = [sound[name] for name in ("variant", "family", "file")]
    files = sound.reindex(columns=list(BY_FAMILY)).groupby(keys, sort=False).mean()
    counts = pd.DataFrame({"jobs": 1, "without alarms": lacks_alarms(sound)})
    counts = counts.groupby(keys[:2], sort=False).sum()
    parts = []
    for variant, own in files.groupby("variant", sort=False):
        means, jobs = own.groupby("family").mean(), counts.loc[variant].copy()
        means.loc[OVER_FAMILIES], jobs.loc[OVER_FAMILIES] = means.mean(), jobs.sum()
        parts.append(means.join(jobs).reset_index().assign(method=variant))
    table = pd.concat(parts, ignore_index=True)
    return table[["method", *table.columns[:-1]]]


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
        own = overall[overall["metric"] == metric]
        main[metric] = own["text"] + _left_out(own["missing"] * (own["missing"] != lead["missing"]))
        figures = {name: f"{x[metric]:.3f}" for name, x in published.items() if metric in x}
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
        cells = part.assign(text=part["text"] + _left_out(part["missing"]))
        wide = cells.pivot(index="variant", columns="family", values="text")
        wide = wide.reindex(index=main.index, columns=part["family"].unique())
        found[f"{prefix}{metric} by family"] = wide.fillna("")
    return {name: table.rename_axis(columns=None).reset_index() for name, table in found.items()}


def _left_out(counts: pd.Series) -> pd.Series:
    return counts.map(lambda count: f" ({count} left out)" if count else "")


def _paired(differences: pd.Series) -> dict[str, float]:
    from scipy.special import stdtrit  # Student's t; slow to import

    known = differences.dropna()
    reach = stdtrit(len(known) - 1, _UPPER_QUANTILE) * known.sem() if len(known) > 1 else np.nan
    return {"difference": known.mean(), "low": known.mean() - reach, "high": known.mean() + reach}
