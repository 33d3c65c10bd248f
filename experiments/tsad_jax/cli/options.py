"""What each command is given. Typer makes a field of these classes an option or an argument.

A class's docstring is its command's help. Nothing here imports JAX, so help is instant.
"""

import csv
import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tsad_jax.defaults import DEFAULT_METHOD, MERGE_GAP, Batching, Dates, Decimal, Protocol

Data = Annotated[Path, Argument(help="A CSV, Parquet, xlsx or .npy file, or a folder of machines.")]
Model = Annotated[Path, Argument(help="A model folder.")]
Out = Annotated[Path, Option(help="The folder for the results.")]
Report = Annotated[bool, Option(help="Write report.html.")]
Encoding = Annotated[str | None, Option(help="If not UTF-8, UTF-16 or Windows-1252.")]
DateOrder = Annotated[Dates | None, Option(help="How to read a date such as 03/04/2024.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")
]


@dataclasses.dataclass(kw_only=True)
class Reading:
    """How to read files, and how to join alarms into events."""

    min_duration: Annotated[
        int | None, Option(min=1, help="Drop events of fewer rows.  [default: 1]")
    ] = None
    merge_gap: Annotated[
        int | None, Option(min=0, help=f"Join alarms this few rows apart.  [default: {MERGE_GAP}]")
    ] = None
    adapt: Annotated[
        bool | None, Option(help="Follow drift and place edges, or hold the threshold still.")
    ] = None
    time: Annotated[str | None, Option(help="The time column; or DATE,TIME; or none.")] = None
    label: Annotated[str | None, Option(help="The label column.")] = None
    channels: Annotated[str | None, Option(help="The channels, separated by commas.")] = None
    ignore: Annotated[str | None, Option(help="Columns to leave out, separated by commas.")] = None
    group: Annotated[str | None, Option(help="The column of machines: one model each.")] = None
    dates: DateOrder = None
    decimal: Annotated[Decimal | None, Option(help="How to read a number such as 1,234.")] = None
    every: Annotated[str | None, Option(help="Resample to this interval, such as 5min.")] = None
    means: Annotated[bool, Option("--means", help="Resample by means, not by readings.")] = False
    max_gap: Annotated[
        float | None, Option(help="Seconds without a row that end a run.  [default: ten steps]")
    ] = None
    encoding: Encoding = None


@dataclasses.dataclass(kw_only=True)
class Configuring:
    """A method's settings, and the rule for its threshold."""

    preset: Annotated[str, Option(help="default, or paper for the published method.")] = "default"
    settings: Settings = None
    false_alarm_rate: Annotated[
        float | None, Option(help="The share of normal rows that may raise an alarm.")
    ] = None
    sigmas: Annotated[float | None, Option(help="Alarm above the normal mean + this many sd.")] = (
        None
    )


@dataclasses.dataclass(kw_only=True)
class Fitting(Reading, Configuring):
    """What to fit, and on which rows."""

    method: Annotated[
        str, Option(help="auto, vace, oraclead, cyfa, gdn, kda, knn, pca or random.")
    ] = DEFAULT_METHOD
    seed: Annotated[int, Option(help="The same seed and data give the same result.")] = 0
    train_rows: Annotated[
        int | None, Option(min=1, help="Train on the first N rows. A name like *_tr_500_* gives N.")
    ] = None
    train_until: Annotated[
        str | None, Option(metavar="TIME", help="Train on the rows before this time.")
    ] = None
    exclude: Annotated[
        list[str] | None, Option(metavar="FROM..TO", help="Do not learn this period; repeatable.")
    ] = None
    running: Annotated[str | None, Option(help="The column that says when the machine runs.")] = (
        None
    )
    validation: Annotated[
        Path | None, Option(help="Labelled rows with two events or more, to set the threshold by.")
    ] = None


@dataclasses.dataclass(kw_only=True)
class Running:
    """Which series to run, and where."""

    out: Out
    files: Annotated[Path | None, Option(help="A CSV list of the series to run, by name.")] = None
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None
    batching: Annotated[Batching, Option(help="How to run seeds.")] = "auto"
    memory: Annotated[
        float | None, Option(min=0, help="GB of each device for vmapped seeds.  [default: half]")
    ] = None


@dataclasses.dataclass(kw_only=True)
class Demo:
    """Find three faults in a synthetic pump, and draw them."""

    out: Out = Path("tsad-demo")


@dataclasses.dataclass(kw_only=True)
class Detect(Fitting):
    """Learn from normal rows, then find the events in DATA. Without any, search DATA itself."""

    data: Data
    out: Out
    train: Annotated[list[Path] | None, Option(help="Normal rows; repeat for several runs.")] = None
    report: Report = True


@dataclasses.dataclass(kw_only=True)
class Fit(Fitting):
    """Learn from the normal rows in TRAIN, and save the model."""

    train: Annotated[list[Path], Argument(help="Files of normal rows, or a folder of machines.")]
    out: Annotated[Path, Option(help="The folder for the model.")]


@dataclasses.dataclass(kw_only=True)
class Score(Reading):
    """Find the events in DATA with a saved model."""

    model: Model
    data: Data
    out: Out
    report: Report = True


@dataclasses.dataclass(kw_only=True)
class Watch(Reading):
    """Score rows from standard input as they come; write JSON lines."""

    model: Model
    state: Annotated[Path | None, Option(help="A file to keep the stream in and go on from.")] = (
        None
    )


@dataclasses.dataclass(kw_only=True)
class Accept(Reading):
    """Tell a saved model that rows which raised an alarm were normal."""

    model: Model
    data: Data
    rows: Annotated[
        list[str] | None, Option(metavar="FROM..TO", help="Only these times or rows; repeatable.")
    ] = None


@dataclasses.dataclass(kw_only=True)
class Threshold:
    """Show a saved model's threshold, or set it."""

    model: Model
    value: Annotated[float | None, Argument(help="The new threshold.")] = None


@dataclasses.dataclass(kw_only=True)
class Export:
    """Write a model as a jax.export artefact that runs without this package."""

    model: Model
    out: Annotated[Path, Option(help="The file to write.")]


@dataclasses.dataclass(kw_only=True)
class Evaluate:
    """Measure scores against labels."""

    scores: Annotated[Path, Argument(help="A scores.csv, or one column of scores.")]
    labels: Annotated[Path, Option(help="A file with a label column, labels alone, or ranges.")]
    label: Annotated[str | None, Option(help="The label column.")] = None
    dates: DateOrder = None
    window: Annotated[
        int | None, Option(min=0, help="The VUS window. By default, the first channel's period.")
    ] = None
    threshold: Annotated[
        float | None, Option(help="Judge alarms above this, not those of the alarm column.")
    ] = None
    encoding: Encoding = None


@dataclasses.dataclass(kw_only=True)
class Bench(Running, Configuring):
    """Measure methods on labelled data. Run it again to resume."""

    data_dir: Annotated[Path, Argument(help="A folder of TSB-AD, SMD, SKAB, PSM or SWaT data.")]
    method: Annotated[str, Option(help="Methods, separated by commas.")] = DEFAULT_METHOD
    seeds: Annotated[int, Option(min=1, help="Run seeds 0 to N - 1.")] = 1
    protocol: Annotated[Protocol, Option(help="Which rows to score and evaluate.")] = "all-rows"


@dataclasses.dataclass(kw_only=True)
class Study(Running):
    """Run a study and write its tables and plots. Run it again to resume."""

    file: Annotated[Path, Argument(help="A TOML file of settings to cross.")]
    data: Annotated[list[Path], Option(help="A folder of labelled data; repeatable.")]
    seeds: Annotated[int | None, Option(min=1, help="In place of the study's own.")] = None
    settings: Settings = None
    published: Annotated[
        Path | None, Option(help="A CSV file of others' figures per file, for the first metric.")
    ] = None


@dataclasses.dataclass(kw_only=True)
class Get:
    """Download a data set from its publishers."""

    name: Annotated[str, Argument(help="tsb-ad-m, smd, psm, skab, swat or synthetic.")]
    out: Annotated[Path, Option(help="The data set gets a folder in this one.")] = Path("data")


@dataclasses.dataclass(kw_only=True)
class Devices:
    """Show the devices that JAX found. Fits and scores run on the first."""


COMMANDS = (
    Demo,
    Detect,
    Fit,
    Score,
    Watch,
    Accept,
    Threshold,
    Export,
    Evaluate,
    Bench,
    Study,
    Devices,
)


def split(names: str) -> tuple[str, ...]:
    """Names separated by commas; one that holds a comma is put in double quotes."""
    return tuple(name.strip() for name in next(csv.reader([names], skipinitialspace=True)))


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    """The settings given as KEY=VALUE."""
    from tsad_common.errors import InputError

    if bad := [pair for pair in pairs or [] if "=" not in pair]:
        raise InputError(f"--set takes KEY=VALUE, such as --set steps=40, not {bad[0]!r}.")
    return {key.strip(): value.strip() for key, value in (x.split("=", 1) for x in pairs or [])}
