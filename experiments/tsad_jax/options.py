"""Options that several commands share. Heavy modules are imported only once a command runs."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tsad_jax import DEFAULT_METHOD

Data = Annotated[Path, Argument(help="A CSV, Parquet, xlsx or .npy file, or a folder of machines.")]
Model = Annotated[Path, Argument(help="A model folder.")]
Out = Annotated[Path, Option(help="The folder for the results.")]
Preset = Annotated[str, Option(help="default, or paper for the method as published.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")
]
TrainRows = Annotated[
    int | None,
    Option(min=1, help="Train on the first N rows. A name like *_tr_500_* gives N by itself."),
]
Validation = Annotated[
    Path | None, Option(help="Labelled rows with two events or more, to set the threshold by.")
]
Rate = Annotated[float | None, Option(help="The share of normal rows that may raise an alarm.")]
Sigmas = Annotated[float | None, Option(help="A threshold of the normal mean plus this many sd.")]
Duration = Annotated[int | None, Option(min=1, help="Drop events of fewer rows.  [default: 1]")]
Gap = Annotated[int | None, Option(min=0, help="Join alarms this few rows apart.  [default: 20]")]
Report = Annotated[bool, Option(help="Write report.html.")]
Encoding = Annotated[str | None, Option(help="If not UTF-8, UTF-16 or Windows-1252.")]
Files = Annotated[
    Path | None, Option(help="A CSV file whose first column names the series to run.")
]


def sharing(**groups: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options of each function in `groups`, and that function's result."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        wanted = {name: inspect.signature(group).parameters for name, group in groups.items()}

        def run(**given: Any) -> None:
            for name, group in groups.items():
                given[name] = group(**{option: given.pop(option) for option in wanted[name]})
            command(**given)

        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        every = [*own, *(p for parameters in wanted.values() for p in parameters.values())]
        functools.update_wrapper(run, command, ("__name__", "__doc__"))
        run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in every])  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in every}
        return run

    return decorate


def fitting(
    method: Annotated[
        str, Option(help="auto, vace, oraclead, cyfa, gdn, kda, knn, pca or random.")
    ] = DEFAULT_METHOD,
    preset: Preset = "default",
    seed: Annotated[int, Option(help="The same seed and data give the same result.")] = 0,
    settings: Settings = None,
    false_alarm_rate: Rate = None,
    sigmas: Sigmas = None,
    min_duration: Duration = None,
    merge_gap: Gap = None,
) -> Any:
    """A `Detector`."""
    from tsad_jax.detector import Detector

    rules = alarm_rules(min_duration, merge_gap)
    rules |= {"false_alarm_rate": false_alarm_rate, "sigmas": sigmas}
    return Detector(method, preset, seed, parse_settings(settings), **rules)


def alarm_rules(min_duration: Duration = None, merge_gap: Gap = None) -> dict[str, Any]:
    """Those that were given, as arguments of `Detector`."""
    rules = {"min_duration": min_duration, "merge_gap": merge_gap}
    return {name: value for name, value in rules.items() if value is not None}


def reading(
    time: Annotated[str | None, Option(help="The time column; or DATE,TIME; or none.")] = None,
    label: Annotated[str | None, Option(help="The label column.")] = None,
    channels: Annotated[str | None, Option(help="The channels, separated by commas.")] = None,
    ignore: Annotated[str | None, Option(help="Columns to leave out, separated by commas.")] = None,
    group: Annotated[str | None, Option(help="The column of machines: one model each.")] = None,
    dates: Annotated[str | None, Option(help="day-first or month-first.")] = None,
    max_gap: Annotated[
        float | None, Option(help="Seconds without a row that end a run.  [default: ten steps]")
    ] = None,
    encoding: Encoding = None,
) -> Any:
    """A `Reader`."""
    from tsad_jax.machines import Reader
    from tsad_jax.table import Columns

    times = None if time is None else () if time.lower() == "none" else split(time)
    names = None if channels is None else split(channels)
    order: Any = dates
    return Reader(
        Columns(times, label, names, split(ignore or ""), group, order, max_gap), encoding
    )


def running(
    out: Out,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    batching: Annotated[str, Option(help="How to run seeds: auto, loop, vmap or shard.")] = "auto",
    memory: Annotated[
        float | None, Option(min=0, help="GB of each device for vmapped seeds.  [default: half]")
    ] = None,
) -> Any:
    """A function from a protocol to a `Runner`."""
    from tsad_jax.bench import Runner

    own: Any = {"batching": batching, "memory": memory and memory * 1e9, "scheduler": scheduler}
    return functools.partial(Runner, out, **own)


def split(names: str) -> tuple[str, ...]:
    """Names separated by commas; one that holds a comma is put in double quotes."""
    import csv

    return tuple(name.strip() for name in next(csv.reader([names], skipinitialspace=True)))


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    """The settings given as KEY=VALUE."""
    from tsad_common.errors import InputError

    settings = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as --set steps=40, not {pair!r}.")
        settings[key.strip()] = value.strip()
    return settings
